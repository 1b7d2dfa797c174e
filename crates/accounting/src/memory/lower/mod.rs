//! The lower bound.
//!
//! It takes in observations, and upper bounds on what was faulted in or freed. It imports no other
//! part of the estimator, and its fields are private, so no guess can raise it.

mod group;
mod total;

pub use self::group::{GroupLowerBound, ProvenPrivate};
pub use self::total::{LowerBound, by_processes};
