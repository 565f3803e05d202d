//! Values as memory holds them.

use bytemuck::{bytes_of, pod_read_unaligned as read};
use num_complex::Complex64;

use super::{Type, Value};

/// The value of one element as memory holds it.
pub fn decode(ty: Type, bytes: &[u8]) -> Value {
    match (ty, bytes.len()) {
        (Type::Real(_), 4) => Value::Real(read::<f32>(bytes).into()),
        (Type::Real(_), _) => Value::Real(read(bytes)),
        (Type::Complex(kind), _) => {
            let (re, im) = bytes.split_at(kind.into());
            let part = |bytes| decode(Type::Real(kind), bytes).as_real();
            Value::Complex(Complex64::new(part(re), part(im)))
        }
        (_, 1) => Value::Int(read::<i8>(bytes).into()).convert(ty),
        (_, 2) => Value::Int(read::<i16>(bytes).into()).convert(ty),
        (_, 4) => Value::Int(read::<i32>(bytes).into()).convert(ty),
        _ => Value::Int(read(bytes)).convert(ty),
    }
}

/// Stores a value in the bytes of one element.
pub fn encode(ty: Type, value: Value, bytes: &mut [u8]) {
    let value = value.convert(ty);
    match (ty, bytes.len()) {
        (Type::Real(_), 4) => bytes.copy_from_slice(bytes_of(&(value.as_real() as f32))),
        (Type::Real(_), _) => bytes.copy_from_slice(bytes_of(&value.as_real())),
        (Type::Complex(kind), _) => {
            let (re, im) = bytes.split_at_mut(kind.into());
            encode(Type::Real(kind), Value::Real(value.as_complex().re), re);
            encode(Type::Real(kind), Value::Real(value.as_complex().im), im);
        }
        (_, 1) => bytes.copy_from_slice(bytes_of(&(value.as_int() as i8))),
        (_, 2) => bytes.copy_from_slice(bytes_of(&(value.as_int() as i16))),
        (_, 4) => bytes.copy_from_slice(bytes_of(&(value.as_int() as i32))),
        _ => bytes.copy_from_slice(bytes_of(&value.as_int())),
    }
}

/// The element at an index into a dense array.
pub fn decode_element(ty: Type, array: &[u8], index: usize) -> Value {
    decode(ty, &array[index * ty.bytes()..][..ty.bytes()])
}
