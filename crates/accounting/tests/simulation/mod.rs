//! A toy Linux that knows the truth, and a sampler for each step that runs on it.
//!
//! A [`History`] says what the job does and when the samplers get a CPU. A [`Job`] plays it.

mod cgroup;
mod coincidences;
mod collector;
mod counter;
mod events;
mod exchange;
mod history;
mod job;
mod kernel;
mod pages;
mod procfs;
mod sampler;
mod scanner;
mod shmem;
mod truth;

pub use self::events::{Event, Events};
pub use self::history::{Cgroup, Feature, History, Machine, Op, Turn, histories};
pub use self::job::Job;
pub use self::kernel::Kernel;
pub use self::pages::PAGE;
pub use self::sampler::Sampler;
