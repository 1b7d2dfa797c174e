//! How much is read of files in which a user can write anything. docs/records.md states the figures.

use steptally_core::units::{GIB, MIB};

/// These three have room for the 65,533 tasks that Slurm can start on a node.
pub const LINE_BYTES: u64 = 16 * MIB;
pub const LINE_OBJECTS: usize = 250_000;
pub const LINE_VALUES: usize = 1_000_000;
pub const FILE_BYTES: u64 = 256 * MIB;
pub const JOB_FILES: usize = 200_000;
/// After this many lines that are not records, the rest of a file is not parsed.
pub const BAD_LINES: usize = 1000;

/// The limits that depend on who reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// All of a job's files.
    pub job_bytes: u64,
    /// A job whose files have more is large: it is read a node at a time.
    pub small_job_bytes: u64,
    /// The parsed records of a small job, or of one node of a large one; and what is kept of a large one.
    pub memory_bytes: u64,
}

impl Limits {
    pub const COMMAND: Self = Self {
        job_bytes: 4 * GIB,
        small_job_bytes: 16 * MIB,
        memory_bytes: 512 * MIB,
    };
    /// For a summary at a job's end, which has seconds, and memory that the job may be charged for.
    pub const SUMMARY: Self = Self {
        job_bytes: 128 * MIB,
        memory_bytes: 128 * MIB,
        ..Self::COMMAND
    };
    /// A summary's limits, for a reader that needs every record and so cannot fold them.
    pub const UNFOLDED: Self = Self {
        small_job_bytes: u64::MAX,
        ..Self::SUMMARY
    };
}
