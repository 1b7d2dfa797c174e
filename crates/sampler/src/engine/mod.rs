//! The sampler's work: collect, step the accounting, carry out its actions.

mod actions;
mod gpus;
mod limits;
mod looks;
mod state;

pub use self::state::Engine;
