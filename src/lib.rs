//! Turns Fortran subroutines into fast GPU code through loop transforms that are proved to keep the result.

pub mod diag;

pub mod poly;

pub mod ir;

pub mod frontend;

pub mod analysis;

pub mod transform;

pub mod script;

pub mod lower;

pub mod codegen;

pub mod runtime;

pub mod verify;

pub mod autoschedule;

pub mod tune;

pub mod explain;

mod offload;

pub mod array;
pub mod sparse;

pub mod cli;

pub use diag::{Error, ErrorKind, Result};
pub use ir::Kernel;
pub use transform::notation::make_kernel;
