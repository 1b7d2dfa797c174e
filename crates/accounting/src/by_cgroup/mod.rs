//! Follows a step by its cgroups between samples, and tells when its processes are worth reading.
//!
//! A presence check stands in for a sample while the cgroup's memory stands still. It leaves the
//! estimator's interval open, so the next sample's faults and high-water marks bound the whole gap.

mod baseline;
mod state;
mod usage_band;

pub use self::baseline::{CgroupBaseline, CgroupChange};
pub use self::state::{CgroupTracking, PresenceCheckTerms};
pub use self::usage_band::Band;
