//! The public items of 0.1.0 in the modules that keep working from release to release.
//!
//! The test is that this file compiles: an item that is removed, moved or changed in type breaks it.

#![allow(deprecated, reason = "the released names must keep working")]
#![allow(
    clippy::type_complexity,
    reason = "the signatures are the released ones"
)]

use std::collections::BTreeMap;
use std::time::Duration;

use steptally_core::advice::{self, Advice, Run};
use steptally_core::bounds::{self, Bounds};
use steptally_core::limit::Scope;
use steptally_core::record::{
    self, ArrayTask, Assumption, Breakdown, Command, Constraint, Cpu, Doubt, Effort, Enforcer,
    Event, Happening, Io, Job, Memory, Now, Origin, Outcome, Point, Process, Record, RecordError,
    Scene, Sighting, Source, Task, Writer,
};
use steptally_core::report::{self, Report, Step};
use steptally_core::units::{self, UnitError};

macro_rules! fields {
    ($owner:ty { $($name:ident: $type:ty),* $(,)? }) => {
        const _: fn(&$owner) = |it| { $(let _: &$type = &it.$name;)* };
    };
}

macro_rules! variants {
    ($owner:ident: $($name:ident)*) => {
        $(const _: $owner = $owner::$name;)*
    };
}

// record
const _: fn(serde_json::Error) -> RecordError = RecordError::Malformed;
const _: fn(u32) -> RecordError = RecordError::Newer;
fields! { Record {
    format: u32, origin: Origin, job: Job, step: String, node: String, node_count: u32,
    cpus: Option<u32>, started_ms: u64, elapsed_seconds: f64, outcome: Outcome,
    writer: Option<Writer>, memory: Memory, job_memory: Memory, ranks_memory: Option<Memory>,
    rss_sum_processes: u64, rss_sum_file_bytes: u64, with_kernel_peak_bytes: u64,
    peak_seconds: f64, at_peak: Breakdown, peak_process_count: u64, peak_processes: Vec<Process>,
    doubt: Option<Doubt>, now: Option<Now>, shared_left_bytes: Option<u64>, cpu: Cpu, io: Io,
    tasks: Vec<Task>, commands: Vec<Command>, timeline: Vec<Point>, events: Vec<Event>,
    enforcers: Vec<Enforcer>, constraints: Vec<Constraint>, sources: Vec<Source>,
    assumptions: Vec<Assumption>, complete: bool, effort: Effort
} }
variants! { Origin: Plugin Run }
fields! { Job {
    cluster: String, job_id: u64, uid: u32, gid: Option<u32>, array: Option<ArrayTask>,
    restarts: Option<u32>, name: Option<String>, account: Option<String>,
    partition: Option<String>, node_count: Option<u32>, cpus: Option<u32>
} }
fields! { ArrayTask {
    job_id: u64, task_id: u32
} }
variants! { Outcome:
    Completed Failed Interrupted Cancelled Timeout KernelOom OverLimit Running
}
fields! { Writer {
    pid_space: String, pid: u32, start_ticks: u64, expires_ms: u64
} }
variants! { Doubt: BetweenSamples SharedPages SharedMemory LazilyFreed Unknown }
variants! { Source:
    Proc Perf FaultAlarm Smaps SmapsDenied Kcmp Vmstat CgroupV1 CgroupV2 CgroupPeak CgroupCpu
    CgroupProcs Mark Subreaper Unknown
}
variants! { Assumption: NoFleetingTmpfs PlainHugePages PlainFaults UnseenAreWaitedFor Unknown }
fields! { Effort {
    samples: u64, glances: u64, reads: u64, deep_reads: u64, cpu_seconds: f64,
    longest_gap_seconds: f64
} }
const _: u32 = record::FORMAT;
const _: [&str; 3] = record::JOB_LONG_STEPS;
const _: fn(Vec<Record>) -> Vec<Record> = record::latest;
const _: fn(&Record) -> String = Record::to_line;
const _: fn(&[u8]) -> Result<Record, RecordError> = Record::from_line;
const _: fn(&Record) -> (u64, &str, &str, Option<u32>, Origin) = Record::key;
const _: fn(&Record) -> u64 = Record::updated_ms;
const _: fn(&Record) -> bool = Record::has_ended;
fields! { Event {
    seconds: f64, what: Happening
} }
variants! { Happening: Unknown }
const _: fn(Scope, u64, u64, bool, Scene) -> Happening =
    |scope, limit_bytes, used_bytes, killed, scene| Happening::OverLimit {
        scope,
        limit_bytes,
        used_bytes,
        killed,
        scene,
    };
const _: fn(Scope, Option<u64>, u64, Vec<Process>, Scene) -> Happening =
    |scope, limit_bytes, kills, victims, scene| Happening::KernelOom {
        scope,
        limit_bytes,
        kills,
        victims,
        scene,
    };
const _: fn(i32, u64) -> Happening =
    |signal, used_bytes| Happening::Signalled { signal, used_bytes };
const _: fn(Option<u64>) -> Happening = |limit_bytes| Happening::LimitChanged { limit_bytes };
const _: fn(String) -> Happening = |message| Happening::Fault { message };
fields! { Scene {
    memory_bytes: u64, breakdown: Breakdown, process_count: u64, largest: Vec<Process>,
    climb_from_bytes: u64, climb_seconds: f64
} }
variants! { Enforcer: Kernel OverMemoryKill Steptally Unknown }
fields! { Constraint {
    setting: String, bytes: u64
} }
fields! { Memory {
    peak_bytes: u64, peak_min_bytes: u64, peak_max_bytes: u64, limit_bytes: Option<u64>,
    rss_sum_peak_bytes: u64
} }
fields! { Breakdown {
    anonymous_bytes: u64, shared_bytes: u64, hugetlb_bytes: u64, swap_bytes: u64,
    droppable_bytes: u64, kernel_bytes: u64
} }
fields! { Cpu {
    user_seconds: f64, system_seconds: f64
} }
fields! { Io {
    read_bytes: u64, write_bytes: u64
} }
fields! { Task {
    task: u32, count: u64, cpu: Cpu, largest_bytes: u64, peak_share_bytes: u64, io: Io,
    exit_code: Option<u8>, signal: Option<u8>
} }
fields! { Command {
    name: String, count: u64, cpu: Cpu, largest_bytes: u64, io: Io
} }
fields! { Process {
    pid: u32, parent_pid: u32, task: u32, name: String, size_bytes: u64, own_bytes: u64
} }
fields! { Point {
    seconds: f64, memory_bytes: u64, shared_bytes: u64, hugetlb_bytes: u64, swap_bytes: u64,
    rss_sum_bytes: u64, cpu_seconds: f64
} }
fields! { Now {
    memory_bytes: u64, live_processes: u64, dead_processes: u64, live: Vec<Sighting>,
    dead: Vec<Sighting>
} }
fields! { Sighting {
    process: Process, largest_bytes: u64, cpu_seconds: f64
} }
const _: fn(Bounds, Option<u64>, u64) -> Memory = Memory::new;
const _: fn(&Memory) -> Bounds = Memory::peak;
const _: fn(Memory, Memory) -> Memory = Memory::higher;
const _: fn(&Cpu) -> f64 = Cpu::total_seconds;
const _: &str = Command::OTHERS;
const _: &str = Command::UNSEEN;
const _: fn(&[u8]) -> Result<Record, RecordError> = Record::outline_from_line;

// report
fields! { Report {
    format: u32, job: Job, runs: usize, run: usize, outcome: Outcome, started_ms: u64,
    elapsed_seconds: f64, memory: Memory, peak_node: String, cpu: Cpu, io: Io, notes: Vec<String>,
    steps: Vec<Step>
} }
fields! { Step {
    step: String, outcome: Outcome, elapsed_seconds: f64, memory: Memory, cpu: Cpu, io: Io,
    node_count: u32, nodes: Vec<Record>
} }
const _: &str = report::WATCHER;
const _: fn(Vec<Record>) -> Vec<Report> = Report::of_runs;
const _: fn(&Report, &str) -> Option<Report> = Report::of_step;
const _: fn(&Report) -> Vec<&Record> = |it| it.records().collect();
const _: fn(&Report) -> Vec<&Record> = |it| it.on_peak_node().collect();
const _: fn(&Report) -> Option<&Record> = Report::heaviest;
const _: fn(&Report) -> (usize, usize) = Report::nodes_heard;
const _: fn(&Report) -> BTreeMap<&str, (Memory, Cpu)> = Report::nodes;
const _: fn(&Report) -> Option<f64> = Report::core_seconds;
const _: fn(&Step) -> bool = Step::is_watcher;

// advice
fields! { Advice {
    format: u32, runs: usize, mem_bytes: u64, need_bytes: u64, is_at_least: bool,
    cpus_per_task: u32, time_seconds: Option<u64>, reasons: Vec<String>, warnings: Vec<String>,
    admin_line: Option<String>
} }
const _: fn(&[Run]) -> Option<Advice> = Advice::of;
const _: fn(&Advice) -> Vec<String> = Advice::options;
const _: fn(&Report) -> Run = Run::of;
const _: fn(u64) -> u64 = advice::with_margin;
const _: fn(&Record) -> u64 = advice::need_on_node;

// bounds
fields! { Bounds {
    min: u64, best: u64, max: u64
} }
const _: fn(u64) -> u64 = bounds::tolerance;
const _: fn(u64, u64, u64) -> Bounds = Bounds::new;
const _: fn(u64) -> Bounds = Bounds::exact;
const _: fn(Bounds) -> u64 = Bounds::width;
const _: fn(Bounds) -> bool = Bounds::is_wide;
const _: fn(Bounds, Bounds) -> Bounds = Bounds::higher;

// units
const _: fn(String) -> UnitError = UnitError::Size;
const _: fn(String) -> UnitError = UnitError::Time;
const _: fn(String) -> UnitError = UnitError::Share;
const _: u64 = units::KIB;
const _: u64 = units::MIB;
const _: u64 = units::GIB;
const _: u64 = units::TIB;
const _: u64 = units::MILLISECOND_NS;
const _: u64 = units::SECOND_NS;
const _: fn(&str) -> Result<u64, UnitError> = units::parse_size;
const _: fn(&str) -> Result<Duration, UnitError> = units::parse_time;
const _: fn(&str) -> Result<f64, UnitError> = units::parse_share;
const _: fn(u64) -> String = units::size;
const _: fn(u64) -> u64 = units::round_request;
const _: fn(u64) -> String = units::request;
const _: fn(f64) -> String = units::time;
const _: fn(u64) -> f64 = units::seconds;

// limit, as far as records mention it
variants! { Scope: Step Job Parent Node Unknown }
