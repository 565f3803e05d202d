//! The sources of a library that a program links in place of the original Fortran.
//!
//! | part | files |
//! | --- | --- |
//! | the checks of each kernel, and the order of the parts | `builder`, `fallback` |
//! | the user's source, with calls of the device spliced in | `dispatch`, `splice`, `binding`, `glue`, `synchronize` |
//! | for each procedure, its plans and footprints for the runtime | `c_source`, `description`, `summary`, `footprint`, `inspector` |
//! | the interface of the runtime, the same for every library | `support/` |

mod artifact;
mod binding;
mod builder;
mod c_source;
mod description;
mod dispatch;
mod fallback;
mod files;
mod footprint;
mod fortran_flags;
mod glue;
mod inspector;
mod makefile;
mod memory_order;
mod procedure;
mod reallocation;
mod saved;
mod splice;
mod summary;
mod synchronize;

pub use artifact::Library;
pub use builder::{Component, LibraryBuilder};
pub use makefile::depfile;
