//! One step's whole pure state. [`Tracker::step`] is the only way to change it.

mod by_cgroup;
mod checks;
mod limits;
mod looks;
mod proofs;
mod state;

pub use self::state::Tracker;
