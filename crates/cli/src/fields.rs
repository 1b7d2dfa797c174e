//! The columns that `list -o` takes: sacct's, and our own.

use crate::words::bare;

/// No column is wider.
const WIDEST: i32 = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Account,
    Cluster,
    Comment,
    Cpus,
    CpuTime,
    CpuTimeRaw,
    Elapsed,
    ElapsedRaw,
    End,
    ExitCode,
    Gid,
    Group,
    JobId,
    JobIdRaw,
    Name,
    MaxRss,
    MaxRssNode,
    Nodes,
    NodeList,
    Partition,
    Qos,
    Reason,
    ReqMem,
    Restarts,
    Sluid,
    Start,
    State,
    Suspended,
    SystemCpu,
    TimeLimit,
    TimeLimitRaw,
    TotalCpu,
    Uid,
    User,
    UserCpu,
    Outcome,
    Peak,
    MemoryShare,
    CpuShare,
    IdleMemory,
    IdleCpu,
    GpuShare,
    IdleGpu,
    Rule,
    Workflow,
    /// A field of `--json`, as it stands there.
    Json(&'static str),
    /// One of sacct's that no record has.
    Unrecorded,
}

/// Those of sacct's fields that records have.
const SACCT: [(&str, Field); 37] = [
    ("Account", Field::Account),
    ("AllocCPUS", Field::Cpus),
    ("AllocNodes", Field::Nodes),
    ("Cluster", Field::Cluster),
    ("Comment", Field::Comment),
    ("CPUTime", Field::CpuTime),
    ("CPUTimeRAW", Field::CpuTimeRaw),
    ("Elapsed", Field::Elapsed),
    ("ElapsedRaw", Field::ElapsedRaw),
    ("End", Field::End),
    ("ExitCode", Field::ExitCode),
    ("GID", Field::Gid),
    ("Group", Field::Group),
    ("JobID", Field::JobId),
    ("JobIDRaw", Field::JobIdRaw),
    ("JobName", Field::Name),
    ("MaxRSS", Field::MaxRss),
    ("MaxRSSNode", Field::MaxRssNode),
    ("NCPUS", Field::Cpus),
    ("NNodes", Field::Nodes),
    ("NodeList", Field::NodeList),
    ("Partition", Field::Partition),
    ("QOS", Field::Qos),
    ("Reason", Field::Reason),
    ("ReqMem", Field::ReqMem),
    ("Restarts", Field::Restarts),
    ("SLUID", Field::Sluid),
    ("Start", Field::Start),
    ("State", Field::State),
    ("Suspended", Field::Suspended),
    ("SystemCPU", Field::SystemCpu),
    ("Timelimit", Field::TimeLimit),
    ("TimelimitRaw", Field::TimeLimitRaw),
    ("TotalCPU", Field::TotalCpu),
    ("UID", Field::Uid),
    ("User", Field::User),
    ("UserCPU", Field::UserCpu),
];

/// The rest of sacct's. They are taken, so that a format that works there works here.
const UNRECORDED: &str = "AdminComment AllocTRES AssocID AveCPU AveCPUFreq AveDiskRead AveDiskWrite \
    AvePages AveRSS AveVMSize BlockID Constraints ConsumedEnergy ConsumedEnergyRaw Container DBIndex \
    DerivedExitCode Eligible Exclusive Extra FailedNode Flags Layout Licenses MaxDiskRead \
    MaxDiskReadNode MaxDiskReadTask MaxDiskWrite MaxDiskWriteNode MaxDiskWriteTask MaxPages \
    MaxPagesNode MaxPagesTask MaxRSSTask MaxVMSize MaxVMSizeNode MaxVMSizeTask McsLabel MinCPU \
    MinCPUNode MinCPUTask NTasks OriginalSLUID OverSubscribe Planned PlannedCPU PlannedCPURAW Priority \
    QOSRAW QOSREQ ReqCPUFreq ReqCPUFreqGov ReqCPUFreqMax ReqCPUFreqMin ReqCPUS ReqNodes ReqReservation \
    ReqTRES Reservation ReservationId Reserved ResvCPU ResvCPURAW SegmentSize StdErr StdIn StdOut Submit \
    SubmitLine SystemComment TRESUsageInAve TRESUsageInMax TRESUsageInMaxNode TRESUsageInMaxTask \
    TRESUsageInMin TRESUsageInMinNode TRESUsageInMinTask TRESUsageInTot TRESUsageOutAve TRESUsageOutMax \
    TRESUsageOutMaxNode TRESUsageOutMaxTask TRESUsageOutMin TRESUsageOutMinNode TRESUsageOutMinTask \
    TRESUsageOutTot WCKey WCKeyID WorkDir";

/// As squeue and our JSON call them.
const OTHERS: [(&str, Field); 2] = [("CPUs", Field::Cpus), ("Nodes", Field::Nodes)];

const OF_WORKFLOWS: [(&str, Field); 2] = [("Rule", Field::Rule), ("Workflow", Field::Workflow)];

/// The table that `list` prints when no columns are named.
pub const USUAL: [(&str, Field); 11] = [
    ("Job", Field::JobId),
    ("User", Field::User),
    ("Name", Field::Name),
    ("Outcome", Field::Outcome),
    ("Peak", Field::Peak),
    ("Mem", Field::MemoryShare),
    ("CPU", Field::CpuShare),
    ("Idle GiB-h", Field::IdleMemory),
    ("Idle core-h", Field::IdleCpu),
    ("Elapsed", Field::Elapsed),
    ("Started", Field::Start),
];

/// That table has these too if any of its jobs has them.
pub const OF_GPUS: [(&str, Field); 2] = [("GPU", Field::GpuShare), ("Idle GPU-h", Field::IdleGpu)];

pub const BRIEF: [(&str, Field); 3] = [
    ("JobID", Field::JobId),
    ("State", Field::State),
    ("ExitCode", Field::ExitCode),
];

/// The fields of `--json` and `--csv` that no title above spells, beside [`USAGE_FIELDS`].
const JSON: [&str; 7] = [
    "job_id",
    "node_count",
    "started_ms",
    "elapsed_seconds",
    "suspended_seconds",
    "peak_bytes",
    "limit_bytes",
];

/// In the order of the columns of `--csv`.
pub const USAGE_FIELDS: [&str; 9] = [
    "memory_efficiency",
    "cpu_efficiency",
    "allocated_gib_hours",
    "wasted_gib_hours",
    "allocated_core_hours",
    "wasted_core_hours",
    "gpu_efficiency",
    "allocated_gpu_hours",
    "wasted_gpu_hours",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Column {
    pub title: &'static str,
    pub field: Field,
    /// As in sacct, a negative one aligns left.
    pub width: Option<i32>,
}

impl Column {
    pub fn of((title, field): (&'static str, Field)) -> Self {
        Self {
            title,
            field,
            width: None,
        }
    }

    /// Parses `JobName%-30` as one column, and `ALL` as each of sacct's.
    pub fn parse(text: &str) -> Result<Vec<Self>, String> {
        let (name, width) = match text.split_once('%') {
            None => (text, None),
            Some((name, width)) => {
                let width = width
                    .parse()
                    .ok()
                    .filter(|it| (-WIDEST..=WIDEST).contains(it));
                (
                    name,
                    Some(
                        width
                            .ok_or(format!("write a width of up to {WIDEST}, as in JobName%30"))?,
                    ),
                )
            }
        };
        let sized = |named| Self {
            width: width.filter(|it| *it != 0),
            ..Self::of(named)
        };
        let typed = bare(name);
        if typed == "all" {
            return Ok(SACCT.map(sized).to_vec());
        }
        let json = || {
            JSON.into_iter()
                .chain(USAGE_FIELDS)
                .map(|it| (it, Field::Json(it)))
        };
        // In sacct a name may be cut short, and the first by the alphabet is meant.
        let mut sacct = SACCT.to_vec();
        sacct.extend(UNRECORDED.split(' ').map(|it| (it, Field::Unrecorded)));
        sacct.sort_by_cached_key(|it| bare(it.0));
        let titled = || {
            sacct
                .iter()
                .copied()
                .chain(USUAL)
                .chain(OTHERS)
                .chain(json())
                .chain(OF_WORKFLOWS)
                .chain(OF_GPUS)
        };
        // `job_id` is the plain number, and `jobid` is sacct's.
        let found = (json().find(|it| it.0 == name))
            .or_else(|| titled().find(|it| bare(it.0) == typed))
            .or_else(|| titled().find(|it| !typed.is_empty() && bare(it.0).starts_with(&typed)));
        found
            .map(|it| vec![sized(it)])
            .ok_or_else(|| "there is no such field; list --helpformat names them".into())
    }
}

pub fn titles() -> impl Iterator<Item = &'static str> {
    let own = USUAL.into_iter().filter(|it| !SACCT.contains(it));
    SACCT
        .into_iter()
        .chain(own)
        .chain(OF_GPUS)
        .chain(OF_WORKFLOWS)
        .map(|it| it.0)
        .chain(JSON)
        .chain(USAGE_FIELDS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_named_as_in_sacct_or_as_we_print_them() {
        let read = |text| Column::parse(text).map(|it| (it[0].title, it[0].width));
        for title in titles() {
            assert_eq!(read(title), Ok((title, None)));
        }
        for (text, title, width) in [
            ("jobid%20", "JobID", Some(20)),
            ("JOBNAME%-5", "JobName", Some(-5)),
            ("elap%0", "Elapsed", None),
            ("alloc", "AllocCPUS", None),
            ("sub", "Submit", None),
            ("ncpu", "NCPUS", None),
            ("node", "NodeList", None),
            ("node_list", "NodeList", None),
            ("idle-gib-h", "Idle GiB-h", None),
        ] {
            assert_eq!(read(text), Ok((title, width)));
        }
        for bad in ["", "%5", "Colour", "State%", "State%x", "State%99999"] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }
}
