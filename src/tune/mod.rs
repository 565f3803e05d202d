//! Empirical tuning of the scheduler's knobs, and the profile that stores the results.

mod profile;
mod search;

pub use profile::{Entry, Key, Profile, Sizes};
pub(crate) use search::{Progress, Tuner};
