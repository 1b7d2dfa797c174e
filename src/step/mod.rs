//! A step's life cycle inside slurmstepd.

#![forbid(unsafe_code)]

mod admission;
mod components;
mod copier;
mod delivery;
mod ending;
mod gpus;
mod host;
mod identity;
mod requested_limit;
mod schedule;
mod shared_answer;
mod slurmctld;
mod trace_file;

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use steptally_core::limit::{Enforce, Limits, Policy};
use steptally_linux::cgroup::Handover;
use steptally_linux::mark::Mark;
use steptally_linux::sys::with_steady_identity;
use steptally_linux::worker;
use steptally_sampler::{Config, Role, Sampler};
use steptally_slurm::conf::SlurmConf;
use steptally_slurm::options::{Options, Summary};
use steptally_slurm::rollout::Membership;

use self::components::LaterComponents;
use self::copier::Copier;
use self::delivery::RecordDelivery;
use self::ending::Ending;
pub use self::ending::note_task_role;
use self::host::StepdHost;
use self::identity::Identity;
use self::requested_limit::RequestedLimit;
pub use self::requested_limit::enforcement_caveat;
use self::slurmctld::SlurmctldClient;
use crate::client::LEAD;
use crate::slurm::release::Release;
use crate::slurm::{Spank, logging};
use crate::{summary_choice, user_options};

/// A slurmstepd runs one step.
static STEP: OnceCell<Step> = OnceCell::new();

pub fn current() -> Option<&'static Step> {
    STEP.get()
}

pub fn set_limits(limits: Limits) {
    current().inspect(|step| step.sampler.set_limits(limits));
}

pub fn begin(spank: &Spank<'_>, options: Options) {
    match STEP.get_or_try_init(|| Step::new(spank, options)) {
        Ok(_) | Err(StartError::NotChosen) => {}
        Err(error) => log::error!("this step is not measured: {error}"),
    }
}

#[derive(Debug, thiserror::Error)]
enum StartError {
    #[error("Slurm did not say which step it is")]
    Unidentified,
    #[error("{} exists", .0.display())]
    SwitchedOff(PathBuf),
    #[error("it is outside the chosen partitions and accounts")]
    NotChosen,
    #[error("cannot start a thread: {0}")]
    Thread(#[from] std::io::Error),
}

pub struct Step {
    pub sampler: Sampler,
    identity: Identity,
    ending: Ending,
    mark: Option<Mark>,
    handover: Option<Arc<Handover>>,
    record_path: CString,
    has_started: AtomicBool,
    /// A fault from before the sampler could be told.
    early_fault: OnceCell<String>,
    running_tasks: AtomicU32,
}

impl Step {
    /// Starts all our threads: with `contain_spank`, later hooks run in a short-lived process.
    fn new(spank: &Spank<'_>, options: Options) -> Result<Self, StartError> {
        let off_switch = options.off_switch();
        if off_switch.exists() {
            return Err(StartError::SwitchedOff(off_switch));
        }
        // slurmstepd's own environment is the admin's, unlike the job's.
        let release = Release::running().year_and_month();
        let conf = SlurmConf::find().unwrap_or_default().on(Some(release));
        let (identity, record) =
            Identity::of(spank, &conf, options.margins).ok_or(StartError::Unidentified)?;
        if identity.is_extern() {
            // Slurm 24.11 changes its user as this step ends, and so do other releases for X11.
            worker::ignore_changes_of_user();
        }
        let slurmctld = SlurmctldClient::start(identity)?;
        // slurmstepd itself sets the batch script's partition and account.
        let (claim, is_proven) = (Membership::claimed_by(&record.job), identity.is_batch());
        let admission = admission::admit(&options, claim, is_proven, || slurmctld.membership())
            .ok_or(StartError::NotChosen)?;
        logging::start_writer()?;
        let gpus = gpus::start_helper(spank, &options, &conf, &record);
        let chosen = user_options::chosen();
        let site_summary = match options.summary_needs_terminal && !identity.is_batch() {
            true => summary_choice::for_terminal_only(options.summary, spank),
            false => options.summary,
        };
        let summary = chosen
            .summary
            .unwrap_or_else(|| summary_choice::wished(site_summary, spank));
        let components = match identity.is_batch() {
            true => LaterComponents::of(&record.job, spank, &options)?,
            false => None,
        };
        let delivery = RecordDelivery::start(&options, identity, &record)?;
        let limits = spank.limits();
        let lacks_limit = limits.tightest().is_none() && admission.enforce != Enforce::Off;
        let host = StepdHost {
            identity,
            delivery: delivery.clone(),
            slurmctld: slurmctld.clone(),
            tells_user: summary != Summary::Off,
            off_switch,
            unproven_exemption: admission.unproven_exemption,
            requested_limit: lacks_limit.then(|| RequestedLimit {
                identity,
                node: record.node.clone(),
                enforce: admission.enforce,
                apply: set_limits,
            }),
            has_killed: Arc::default(),
            job_folder: None,
        };
        let copier = user_options::copy_folder()
            .and_then(|folder| Copier::start(folder, identity.owner, spank.groups()).ok());
        let record_path = CString::new(delivery.record_path(&record).into_os_string().into_vec());
        if identity.leads
            && let Ok(job_id) = CString::new(identity.job_id.to_string())
        {
            spank.set_env(LEAD, &job_id);
        }
        let mark = Mark::new().filter(|_| !identity.is_extern());
        let handover = Handover::new().ok().map(Arc::new);
        let trace = (options.trace).map(|folder| trace_file::opener(folder, &record));
        let config = Config {
            record,
            role: Role::Step {
                mark,
                task_count: identity.task_count,
            },
            interval: options.interval,
            is_quiet: options.is_quiet,
            makes_cgroup: options.makes_cgroup,
            may_use_perf: options.may_use_perf,
            handover: handover.clone(),
            limits,
            policy: Policy {
                enforce: admission.enforce,
                ..options.policy
            },
            warning: chosen.warning,
            // A step sees all of its job's use of a GPU, so the script can speak for its steps.
            gpu_idle_notice: (options.gpu_idle)
                .filter(|_| identity.is_first_node && !identity.is_in_script),
        };
        let ending = Ending {
            identity,
            delivery,
            slurmctld,
            copier,
            components,
            summary,
            problems: options.problems,
            has_killed: host.has_killed.clone(),
            ended: Mutex::new(None),
        };
        Ok(Self {
            sampler: Sampler::spawn(config, host, trace, gpus)?,
            identity,
            ending,
            early_fault: OnceCell::new(),
            mark,
            handover,
            record_path: record_path.unwrap_or_default(),
            has_started: AtomicBool::new(false),
            running_tasks: AtomicU32::new(identity.task_count),
        })
    }

    pub fn start_task(&self, spank: &Spank<'_>) {
        let is_first = !self.has_started.swap(true, Ordering::Relaxed);
        match spank.task_rank().zip(spank.task_pid()) {
            Some((rank, pid)) if !self.identity.is_extern() => {
                self.sampler.start_task(rank, pid as u32)
            }
            _ if is_first => self.sampler.start_adopting(),
            _ => {}
        }
    }

    /// Reads only what was fixed before the fork, and takes no lock of ours.
    pub fn prepare_forked_task(&self, spank: &Spank<'_>) {
        self.handover.as_ref().inspect(|it| it.enter());
        spank.set_env(c"STEPTALLY_RECORD", &self.record_path);
        if let Some((mark, rank)) = self.mark.zip(spank.task_rank()) {
            mark.put_on_self(rank);
        }
    }

    pub fn end_task(&self, spank: &Spank<'_>) {
        self.has_started.store(true, Ordering::Relaxed);
        if let Some(fault) = self.early_fault.get() {
            self.note_fault(fault.clone());
        }
        if let Some((rank, exit)) = spank.task_rank().zip(spank.task_exit()) {
            self.sampler.end_task(rank, exit);
        }
        // Now, and not in `exit`: by then a v1 cgroup is gone and srun no longer listens.
        if self.running_tasks.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.ending.finish(&self.sampler);
        }
    }

    pub fn close(&self) {
        if self.has_started.load(Ordering::Relaxed) {
            with_steady_identity(|| {
                let running_tasks = self.running_tasks.load(Ordering::Relaxed);
                self.ending.finish_leftovers(&self.sampler, running_tasks);
                self.ending.delivery.leave();
                self.sampler.close();
            });
        }
    }

    /// Asks for a sample now, and returns whether one was taken.
    pub fn poll(&self) -> bool {
        self.has_started.load(Ordering::Relaxed) && self.sampler.poll()
    }

    pub fn was_killed(&self) -> bool {
        self.ending.was_killed()
    }

    pub fn note_fault(&self, message: String) {
        if self.has_started.load(Ordering::Relaxed) {
            self.sampler.note_fault(message);
        } else {
            let _ = self.early_fault.set(message);
        }
    }
}
