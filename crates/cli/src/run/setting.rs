//! Where `steptally run` finds itself: in a Slurm job, or on its own.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

use steptally_accounting::gpu::GpuOrder;
use steptally_core::limit::{Enforce, Limits, Policy};
use steptally_core::name::escape;
use steptally_core::record::{FORMAT, Job, Origin, Record, Site};
use steptally_core::units::{MIB, parse_size};
use steptally_gpu::may_have_gpus;
use steptally_linux::cgroup::{Cgroups, Version};
use steptally_linux::clock::unix_ms;
use steptally_linux::procfs::node::host_name;
use steptally_linux::root::Root;
use steptally_sampler::{Config, Role};
use steptally_slurm::conf::SlurmConf;
use steptally_slurm::environment::Environment;
use steptally_slurm::options::DEFAULT_INTERVAL;
use steptally_slurm::request::{self, Inherited};
use steptally_slurm::{gres, site};
use steptally_store::{Archive, Owner};

use crate::arguments::RunOptions;
use crate::places::{own_archive, own_uid};

/// The cluster of commands that run outside Slurm.
const LOCAL: &str = "local";

struct OwnEnvironment;

impl Environment for OwnEnvironment {
    fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        std::env::var_os(name).map(OsStringExt::into_vec)
    }
}

pub struct Setting {
    pub config: Config,
    /// `None` if there is no GPU to read.
    pub gpus: Option<GpuOrder>,
    pub rank: u32,
    pub is_in_job: bool,
    pub owner: Owner,
    pub archive: Option<Archive>,
}

impl Setting {
    pub fn find(options: &RunOptions) -> Self {
        let owner = Owner {
            uid: own_uid(),
            gid: rustix::process::getegid().as_raw(),
        };
        let archive = own_archive(options.dir.clone())
            .inspect_err(|it| log::warn!("no record will be kept: {it}"))
            .ok();
        // The shell that salloc starts on a login node has a job id, but is not in the job.
        let job_id = OwnEnvironment
            .number("SLURM_JOB_ID")
            .filter(|_| OwnEnvironment.bytes("SLURMD_NODENAME").is_some());
        let (record, allocation) = match job_id {
            Some(job_id) => {
                let release = site::old_release(&OwnEnvironment);
                let conf = SlurmConf::find().unwrap_or_default().on(release);
                let record = in_job(job_id, owner, &conf);
                let allocation = gres::allocation(&conf, &OwnEnvironment, &record);
                (record, allocation)
            }
            None => (alone(options, owner, archive.as_ref()), None),
        };
        let has_gpus = || allocation.is_some() || job_id.is_none() && may_have_gpus();
        let gpus = (options.gpus && has_gpus()).then_some(GpuOrder {
            allocation,
            job_id,
            uid: owner.uid,
            locks: None,
        });
        let (limits, enforce) = match options.mem {
            Some(bytes) => (
                Limits {
                    step_bytes: Some(bytes).filter(|it| *it > 0),
                    job_bytes: None,
                },
                Enforce::Kill,
            ),
            None => (
                Limits {
                    step_bytes: None,
                    job_bytes: job_id.and_then(|_| allocated_bytes()),
                },
                Enforce::Off,
            ),
        };
        Self {
            config: Config {
                record: Record {
                    format: FORMAT,
                    origin: Origin::Run,
                    started_ms: unix_ms(),
                    ..record
                },
                role: Role::Command,
                interval: options.interval.unwrap_or(DEFAULT_INTERVAL),
                is_quiet: false,
                makes_cgroup: options.cgroup,
                may_use_perf: true,
                handover: None,
                limits,
                policy: Policy {
                    enforce,
                    ..Policy::default()
                },
                warning: options.signal.as_ref().map(|it| it.0),
                gpu_idle_notice: None,
            },
            gpus,
            rank: job_id
                .and_then(|_| OwnEnvironment.number("SLURM_PROCID"))
                .unwrap_or(0),
            is_in_job: job_id.is_some(),
            owner,
            archive,
        }
    }
}

fn in_job(job_id: u64, owner: Owner, conf: &SlurmConf) -> Record {
    const INTERACTIVE: u32 = 0xffff_fffa;
    let cluster = conf
        .cluster()
        .or_else(|| OwnEnvironment.label("SLURM_CLUSTER_NAME"))
        .unwrap_or_else(|| "cluster".into());
    let step = OwnEnvironment.number::<u32>("SLURM_STEP_ID");
    let job = OwnEnvironment.describe(cluster, job_id, owner.uid);
    let node = (OwnEnvironment.label("SLURMD_NODENAME")).unwrap_or_else(host_name);
    // Slurm's release is not known here, so the larger count is assumed.
    let is_v2 = || Cgroups::memory_version(&Root::SYSTEM, std::process::id()) == Some(Version::V2);
    let inherited = step.map_or(Inherited::Script, |_| Inherited::Unknown);
    Record {
        enforcers: conf.enforcers(job.partition.as_deref()),
        request: request::find(&OwnEnvironment, job_id, inherited),
        site: Some(Site {
            partition: (job.partition.as_ref()).map(|it| site::partition_rules(conf, it, &node)),
            ..site::find(conf, &OwnEnvironment, job_id, is_v2)
        }),
        job,
        step: match step {
            None => "batch".into(),
            Some(INTERACTIVE) => "interactive".into(),
            Some(number) => number.to_string(),
        },
        node,
        node_count: step
            .and_then(|_| OwnEnvironment.number("SLURM_STEP_NUM_NODES"))
            .unwrap_or(1),
        cpus: OwnEnvironment.number("SLURM_CPUS_ON_NODE"),

        ..Record::default()
    }
}

/// The record of a command outside Slurm. Its job id is the Unix time, far above any of Slurm's.
fn alone(options: &RunOptions, owner: Owner, archive: Option<&Archive>) -> Record {
    let program = Path::new(&options.command[0])
        .file_name()
        .unwrap_or_default();
    let mut job = Job {
        cluster: LOCAL.into(),
        job_id: unix_ms() / 1000,
        uid: owner.uid,
        name: Some(escape(program.as_bytes())),
        cpus: std::thread::available_parallelism()
            .ok()
            .map(|it| it.get() as u32),
        ..Job::default()
    };
    job.job_id = archive
        .and_then(|it| it.reserve(owner, &job).ok())
        .unwrap_or(job.job_id);
    Record {
        cpus: job.cpus,
        job,
        step: "0".into(),
        node: host_name(),
        node_count: 1,
        ..Record::default()
    }
}

fn allocated_bytes() -> Option<u64> {
    let mib = |name| OwnEnvironment.number::<u64>(name)?.checked_mul(MIB);
    let (per_node, per_cpu) = match (mib("SLURM_MEM_PER_NODE"), mib("SLURM_MEM_PER_CPU")) {
        (None, None) => requested_bytes()?,
        found => found,
    };
    let by_cpu = || per_cpu?.checked_mul(OwnEnvironment.number("SLURM_CPUS_ON_NODE")?);
    per_node.or_else(by_cpu).filter(|it| *it > 0)
}

/// The job's memory request per node and per CPU. An srun that is its own job may not export it, so
/// one rank asks scontrol.
fn requested_bytes() -> Option<(Option<u64>, Option<u64>)> {
    let job_id = OwnEnvironment
        .label("SLURM_JOB_ID")
        .filter(|_| OwnEnvironment.number("SLURM_PROCID") == Some(0))?;
    let output = Command::new("scontrol")
        .args(["show", "job", &job_id])
        .output()
        .ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let size = |key| {
        text.split_whitespace()
            .find_map(|it| parse_size(it.strip_prefix(key)?).ok())
    };
    Some((size("MinMemoryNode="), size("MinMemoryCPU=")))
}
