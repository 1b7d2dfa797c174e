//! One step's whole pure state. [`Tracker::step`] is the only way to change it.

mod checks;
mod limits;
mod looks;
mod proofs;
mod roll_calls;
mod state;

pub use self::state::Tracker;
