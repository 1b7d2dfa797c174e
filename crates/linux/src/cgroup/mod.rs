//! The cgroups that Slurm has made for the step, v1 or v2. We only ever read them.

mod cpu;
mod locate;
mod memory;
mod tree;
mod version;

pub use self::cpu::CpuFile;
pub use self::locate::Cgroups;
pub use self::memory::{MemoryCgroup, MemoryFiles};
pub use self::tree::processes_under;
pub use self::version::Version;
