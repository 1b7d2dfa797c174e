//! Memory in use: from the table's changes to a level, with bounds, at each sample.
//!
//! docs/estimator.md states the model. Each layer reads only those above it:
//!
//! | Layer | Modules | Gives |
//! |---|---|---|
//! | Lower bound | `lower` | The lower bound. It imports nothing else from here, so no guess can raise it |
//! | Movement | `process_delta`, `step_delta`, `forks`, `shared` | How far memory can have moved |
//! | Level | `from_proc` or `from_cgroup` | The best figure and the upper bound at a sample |
//! | Time | `interval`, `unseen`, `peak` | What was reached between samples, and the highest of all |
//!
//! `skew` holds the allowances for a sample's sources being read at different instants. Those for
//! a page-table scan, which spans samples, are with the scan in `forks`.

mod estimator;
mod forks;
mod from_cgroup;
mod from_proc;
mod interval;
mod level;
mod lower;
mod peak;
mod process_delta;
mod shared;
mod skew;
mod step_delta;
mod unseen;

pub use self::estimator::Estimator;
pub(crate) use self::forks::ForkGroup;
pub use self::interval::Interval;
pub use self::level::Level;
pub use self::lower::LowerBound;
pub use self::shared::{
    Activity, Attribution, Claim, Credit, Hold, MOST_CLAIMS, Origin, Reach, Rival, ScannedShared,
    Sighting,
};
pub(crate) use self::skew::FILL_BYTES_PER_NS;
