//! A step's cgroups, v1 or v2: Slurm's, one of our own, or one that `steptally run` inherits.
//!
//! Only `own.rs` makes or removes one, and only it and `handover.rs` move a job's process.

mod alarm;
mod cpu;
mod handover;
mod inherited;
mod leave;
mod locate;
mod memory;
mod memory_files;
mod name;
mod own;
mod parent;
mod place;
mod refusal;
mod tree;
mod version;

pub use self::alarm::UsageAlarm;
pub use self::cpu::CpuFile;
pub use self::handover::Handover;
pub use self::inherited::InheritedCgroup;
pub use self::leave::leave_job_cgroups;
pub use self::locate::Cgroups;
pub use self::memory::MemoryCgroup;
pub use self::memory_files::MemoryFiles;
pub use self::own::{OwnCgroup, clear_dead};
pub use self::parent::Parent;
pub use self::place::{Place, ProcessCgroups};
pub use self::refusal::Refusal;
pub use self::tree::processes_under;
pub use self::version::Version;
