//! Lazy device arrays. An expression is translated to a sequential kernel, which is then scheduled and compiled.
//!
//! ```
//! use fortile::array::{Array, Evaluate};
//! use fortile::runtime::Device;
//!
//! let device = Device::best()?;
//! let x = Array::from_slice(&device, &[1.0f64, 2.0, 3.0])?;
//! let y = Array::full(&device, &[3], 0.5)?;
//! y.assign(5.0 * &x + 6.0 * &y)?;
//! assert_eq!(y.to_vec()?, [8.0, 13.0, 18.0]);
//!
//! // One pass over the data gives both results.
//! let (squares, distance) = (&x * &x, (&x - &y).powi(2).sum()).eval()?;
//! assert_eq!((squares.to_vec()?, distance.item()?), (vec![1.0, 4.0, 9.0], 395.0));
//! # Ok::<(), fortile::Error>(())
//! ```
//!
//! | module | contents |
//! | --- | --- |
//! | `graph`, `builder` | the DAG of pending operations, with snapshots of the arrays that they read |
//! | `execute`, `nest` | the fused loop nests of a list of assignments, with concrete extents and strides |
//! | `form` | a nest without its extents and scalar values: the key of the program cache |
//! | `emit`, `schedule`, `compiled` | the kernel of a form, its schedule, and its compiled program |

mod assignment;
mod batch;
mod builder;
mod compiled;
mod element;
mod elementwise;
mod emit;
mod error;
mod evaluate;
mod execute;
mod expr;
mod form;
mod graph;
mod host;
mod indexing;
mod nest;
mod operation;
mod philox;
mod profile;
mod random;
mod reductions;
mod routine;
mod schedule;
mod storage;
mod stored;
mod view;

pub use batch::{Batch, Evaluate};
pub use compiled::{Counts, counts};
pub use element::{Bits, Floating, Integer, Item, Magnitude, Number, Ordered, Real, Scalar};
pub use expr::Expr;
pub use indexing::multi_take_put;
pub use operation::Operation;
pub use profile::Profiles;
pub use random::Random;
pub use routine::{Routine, RoutineCall};
pub use stored::Array;
pub use view::Order;
