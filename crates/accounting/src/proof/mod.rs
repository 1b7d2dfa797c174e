//! The only figures that can justify a kill.
//!
//! Their fields are private, and nothing here imports the estimator. A proof comes from one reading
//! of a cgroup that holds the step alone, or from a [count](crate::count) of its pages.

mod joint;
mod single;
mod swap;

pub use self::joint::{DatedProof, Inflow, JointProof};
pub use self::single::Proof;
pub use self::swap::SettledSwap;
