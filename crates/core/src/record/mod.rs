//! The record: one step on one node, as one line of JSON.
//!
//! Format 1 only ever gains fields. A reader ignores fields and names that it does not know,
//! and fills in those that an older writer left out. What was not measured is absent, never 0.

mod event;
mod figures;
mod gpu;
mod method;
mod outcome;
mod outline;
mod request;
mod slurm;
mod step;
mod waiting;

pub use self::event::{Constraint, Enforcer, Event, EventKind, ProcessSnapshot, Scope};
pub use self::figures::{Breakdown, Command, Cpu, Io, Memory, Now, Point, Process, Sighting, Task};
pub use self::gpu::{
    Gpu, GpuCommand, GpuDevice, GpuFigure, GpuLevel, GpuPart, GpuProcess, GpuSpan,
};
pub use self::method::{
    Acquittal, Assumption, Caveat, CgroupKind, CgroupUse, Doubt, Effort, ProofMethod, Source,
};
pub use self::outcome::Outcome;
pub use self::request::{
    Counting, Margins, MemoryRequest, MemoryUnit, PartitionRules, Request, Site,
};
pub use self::slurm::{Component, SLUID_DIGITS, SlurmView, State, Suspension};
pub use self::step::{
    ALLOCATION, ArrayTask, FORMAT, JOB_LONG_STEPS, Job, Origin, Record, RecordError, Writer, latest,
};
pub use self::waiting::{FileUse, Heaps, Parallelism, Waiting};

// Re-exports, as a type alias would not let `use Happening::OverLimit` compile.
#[deprecated(note = "renamed to `EventKind`")]
pub use self::event::EventKind as Happening;
#[deprecated(note = "renamed to `ProcessSnapshot`")]
pub use self::event::ProcessSnapshot as Scene;
