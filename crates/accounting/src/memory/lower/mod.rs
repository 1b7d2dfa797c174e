//! The lower bound: the only figure that can lead to a kill.
//!
//! It takes in observations, and amounts that only ever lower it. It imports no other part of the
//! estimator, so no best figure or upper bound can feed it.

mod group;
mod total;

pub use self::group::{GroupLowerBound, ProvenPrivate};
pub use self::total::LowerBound;
