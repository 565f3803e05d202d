//! An interpreter for the subset of Python that transform scripts use. It has no network or process access.

mod arguments;
mod builtins;
mod call;
mod code;
mod collections;
mod compare;
mod exception;
mod expression;
mod format;
mod heap;
mod import;
mod items;
mod math;
mod operators;
mod statement;
mod strings;
mod text;
mod value;

pub use arguments::FromValue;
pub use code::Code;
pub use exception::{Exception, Outcome, raise};
pub use value::{Arguments, Extension, Heap, Interpreter, Native, Scope, Table, Value};
