//! Scalar types and their values.

use std::fmt::{self, Display, Formatter};
use std::hash::{Hash, Hasher};

use num_complex::Complex64;
use serde::{Deserialize, Serialize};

/// A scalar type. The number is Fortran's kind: bytes, or bytes of each part of a complex number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Type {
    Logical(u8),
    /// An exact integer for loops, subscripts and sizes. Generated code uses 32 bits where the sizes allow.
    Index,
    Int(u8),
    UInt(u8),
    Real(u8),
    Complex(u8),
}

impl Type {
    pub const BOOL: Type = Type::Logical(4);
    pub const I32: Type = Type::Int(4);
    pub const I64: Type = Type::Int(8);
    pub const F32: Type = Type::Real(4);
    pub const F64: Type = Type::Real(8);

    /// Bytes of one element in memory.
    pub fn bytes(self) -> usize {
        match self {
            Type::Index => 8,
            Type::Complex(kind) => 2 * kind as usize,
            Type::Logical(kind) | Type::Int(kind) | Type::UInt(kind) | Type::Real(kind) => kind as usize,
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Type::Index | Type::Int(_) | Type::UInt(_))
    }

    /// True for real and complex types.
    pub fn is_floating(self) -> bool {
        matches!(self, Type::Real(_) | Type::Complex(_))
    }

    /// The type in which Fortran combines operands of these two types.
    pub fn promote(self, other: Type) -> Type {
        match (self.min(other), self.max(other)) {
            (Type::Index, Type::Int(kind)) if kind < 8 => Type::Index,
            (Type::Real(a), Type::Complex(b)) => Type::Complex(a.max(b)),
            (Type::Int(a), Type::UInt(b)) if a > b => Type::Int(a),
            (_, wider) => wider,
        }
    }
}

/// A constant of any type. Unsigned values keep their bits in `Int`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "ValueBits", into = "ValueBits")]
pub enum Value {
    Bool(bool),
    Int(i64),
    Real(f64),
    Complex(Complex64),
}

impl Value {
    pub fn as_int(self) -> i64 {
        match self {
            Value::Bool(value) => value.into(),
            Value::Int(value) => value,
            _ => self.as_real() as i64,
        }
    }

    pub fn as_real(self) -> f64 {
        self.as_complex().re
    }

    pub fn as_complex(self) -> Complex64 {
        match self {
            Value::Bool(_) | Value::Int(_) => (self.as_int() as f64).into(),
            Value::Real(value) => value.into(),
            Value::Complex(value) => value,
        }
    }

    pub fn as_bool(self) -> bool {
        self.as_complex() != Complex64::ZERO
    }

    /// Converts as an assignment does: reals truncate towards zero, and the result is rounded to the kind.
    pub fn convert(self, ty: Type) -> Value {
        let round = |part: f64, kind| if kind == 4 { part as f32 as f64 } else { part };
        let spare_bits = 64 - 8 * ty.bytes().min(8);
        match (ty, self) {
            (Type::Logical(_), _) => Value::Bool(self.as_bool()),
            (Type::Index | Type::Int(_), _) => Value::Int(self.as_int() << spare_bits >> spare_bits),
            (Type::UInt(_), _) => Value::Int(((self.as_int() as u64) << spare_bits >> spare_bits) as i64),
            (Type::Real(4), Value::Int(value)) => Value::Real((value as f32).into()),
            (Type::Real(kind), _) => Value::Real(round(self.as_real(), kind)),
            (Type::Complex(kind), _) => {
                let value = self.as_complex();
                Value::Complex(Complex64::new(round(value.re, kind), round(value.im, kind)))
            }
        }
    }
}

/// The index of a variant of `Value`, and the bits of its parts. Unlike a number in JSON, it holds NaN and infinities.
#[derive(PartialEq, Hash, Serialize, Deserialize)]
struct ValueBits(u8, u64, u64);

impl From<Value> for ValueBits {
    fn from(value: Value) -> Self {
        match value {
            Value::Bool(value) => Self(0, value.into(), 0),
            Value::Int(value) => Self(1, value as u64, 0),
            Value::Real(value) => Self(2, value.to_bits(), 0),
            Value::Complex(value) => Self(3, value.re.to_bits(), value.im.to_bits()),
        }
    }
}

impl From<ValueBits> for Value {
    fn from(ValueBits(variant, first, second): ValueBits) -> Self {
        match variant {
            0 => Value::Bool(first != 0),
            1 => Value::Int(first as i64),
            2 => Value::Real(f64::from_bits(first)),
            _ => Value::Complex(Complex64::new(f64::from_bits(first), f64::from_bits(second))),
        }
    }
}

impl From<i64> for Value {
    fn from(value: i64) -> Self {
        Value::Int(value)
    }
}

impl From<f64> for Value {
    fn from(value: f64) -> Self {
        Value::Real(value)
    }
}

/// Values are equal when their bits are, so that expressions can be keys.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        ValueBits::from(*self) == ValueBits::from(*other)
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        ValueBits::from(*self).hash(state);
    }
}

/// numpy's names.
impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let bits = 8 * self.bytes();
        match self {
            Type::Logical(_) => f.write_str("bool"),
            Type::Index => f.write_str("index"),
            Type::Int(_) => write!(f, "int{bits}"),
            Type::UInt(_) => write!(f, "uint{bits}"),
            Type::Real(_) => write!(f, "float{bits}"),
            Type::Complex(_) => write!(f, "complex{bits}"),
        }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Value::Bool(value) => f.write_str(if *value { "True" } else { "False" }),
            Value::Int(value) => write!(f, "{value}"),
            Value::Real(value) => write!(f, "{value:?}"),
            Value::Complex(value) => write!(f, "({:?}{:+?}j)", value.re, value.im),
        }
    }
}
