//! Transform scripts: a sandboxed Python interpreter, its `lp` module, and the loading of kernels from files.

mod blocks;
mod context;
mod lp;
mod python;
mod request;
mod session;
mod unit;

pub use request::{Request, load, load_all, parse_transformed_fortran};
pub use session::{replay, steps};
