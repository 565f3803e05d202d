//! Scalar types, their values, and the operations on them. The compiler's IR is built from these.

mod arithmetic;
mod encoding;
mod intrinsic;
mod operators;
mod types;

pub use arithmetic::{apply_binary, apply_cast, apply_intrinsic, apply_unary};
pub use encoding::{decode, decode_element, encode};
pub use intrinsic::Intrinsic;
pub use operators::{BinaryOp, UnaryOp};
pub use types::{Type, Value};
