//! Which step this is. Ids and limits come from Slurm, and only labels from the user.

use steptally_core::record::{FORMAT, Job, Margins, Origin, Record, Request, Site};
use steptally_linux::cgroup::{Cgroups, Version};
use steptally_linux::clock::unix_ms;
use steptally_linux::root::Root;
use steptally_slurm::conf::SlurmConf;
use steptally_slurm::environment::Environment;
use steptally_slurm::request::{self, Inherited, SUBMITTER_VARIABLE};
use steptally_slurm::site;
use steptally_store::Owner;

use crate::client::LEAD;
use crate::slurm::Spank;
use crate::slurm::bindings::{SLURM_BATCH_SCRIPT, SLURM_EXTERN_CONT, SLURM_INTERACTIVE_STEP};
use crate::slurm::node_name::node_name;
use crate::slurm::release::Release;

#[derive(Debug, Clone, Copy)]
pub struct Identity {
    pub job_id: u32,
    pub step_id: u32,
    pub owner: Owner,
    pub task_count: u32,
    pub node_count: u32,
    pub is_first_node: bool,
    /// The step's end is the job's as far as we can tell, so its first node prints the summary.
    pub leads: bool,
    /// The job certainly ends with this step.
    pub is_whole_job: bool,
    /// It runs under the job's batch script.
    pub is_in_script: bool,
    /// Its job is a component of a heterogeneous one, and not the one with the script.
    pub is_later_component: bool,
}

impl Identity {
    /// Identifies the step, and returns the part of its record that is known from the start.
    pub fn of(spank: &Spank<'_>, conf: &SlurmConf, margins: Margins) -> Option<(Self, Record)> {
        let (job_id, step_id) = (spank.job_id()?, spank.step_id()?);
        let lead = spank.label(&LEAD.to_string_lossy());
        let is_taken = lead
            .as_ref()
            .is_some_and(|it| it == "salloc" || it == "other" || *it == job_id.to_string());
        let is_batch = step_id == SLURM_BATCH_SCRIPT;
        let identity = Self {
            job_id,
            step_id,
            owner: Owner {
                uid: spank.uid()?,
                gid: spank.gid()?,
            },
            task_count: spank.local_task_count()?,
            node_count: spank.node_count().filter(|_| !is_batch).unwrap_or(1).max(1),
            is_first_node: is_batch || spank.node_index().is_none_or(|index| index == 0),
            leads: is_batch || !is_taken && matches!(step_id, 0 | SLURM_INTERACTIVE_STEP),
            is_in_script: !is_batch && lead == Some(job_id.to_string()),
            is_later_component: spank.component(job_id.into()) > Some(0),
            is_whole_job: is_batch || step_id == 0 && lead.as_deref() == Some("srun"),
        };

        let cluster = conf.cluster().unwrap_or_else(|| "cluster".into());
        let cpus = if identity.is_job_long() {
            spank.cpus().map(u32::from)
        } else {
            (spank.cpus_per_task()).map(|it| it.saturating_mul(identity.task_count))
        };
        let job = spank.describe(cluster, job_id.into(), identity.owner.uid);
        let node = node_name();
        let inherited = match lead.as_deref() {
            _ if is_batch => Inherited::Script,
            Some("srun") => Inherited::Step,
            _ if is_taken => Inherited::Step,
            _ => Inherited::Unknown,
        };
        let partition =
            (job.partition.as_ref()).filter(|_| identity.leads && identity.is_first_node);
        let site = Site {
            partition: partition.map(|it| site::partition_rules(conf, it, &node)),
            margins,
            ..site::find(conf, spank, job_id.into(), gatherer_counts_cache)
        };
        let mut request = request::find(spank, job_id.into(), inherited);
        if let Some(request) = request
            .as_mut()
            .filter(|_| !is_batch && lead.as_deref() == Some("salloc"))
        {
            request.others.push(Request::SALLOC.into());
        }
        let enforcers = conf.enforcers(job.partition.as_deref());
        let record = Record {
            format: FORMAT,
            origin: Origin::Plugin,
            job: Job {
                gid: Some(identity.owner.gid),
                node_count: job
                    .node_count
                    .or(identity.is_extern().then_some(identity.node_count)),
                // Any in the environment is that of the job in which this one was submitted.
                sluid: None,
                submitter: (spank.label(SUBMITTER_VARIABLE))
                    .filter(|it| is_batch && !it.is_empty()),
                is_in_allocation: is_taken && !identity.is_job_long(),
                is_one_step: identity.is_whole_job && !is_batch,
                node_list: (job.node_list.clone())
                    .filter(|_| identity.leads && identity.is_first_node),
                ..job
            },
            step: identity.step_name(),
            node,
            request,
            srun_options: match identity.is_job_long() {
                true => Vec::new(),
                false => request::srun_options(spank),
            },
            site: Some(site).filter(|_| !identity.is_extern()),
            node_count: if identity.is_extern() {
                1
            } else {
                identity.node_count
            },
            cpus: cpus.filter(|it| *it > 0),
            started_ms: unix_ms(),
            enforcers,
            ..Record::default()
        };
        Some((identity, record))
    }

    pub fn is_batch(&self) -> bool {
        self.step_id == SLURM_BATCH_SCRIPT
    }

    pub fn is_extern(&self) -> bool {
        self.step_id == SLURM_EXTERN_CONT
    }

    /// Whether the step lasts as long as the job, and so can deliver records for the other steps.
    pub fn is_job_long(&self) -> bool {
        matches!(
            self.step_id,
            SLURM_BATCH_SCRIPT | SLURM_EXTERN_CONT | SLURM_INTERACTIVE_STEP
        )
    }

    fn step_name(&self) -> String {
        match self.step_id {
            SLURM_BATCH_SCRIPT => "batch".into(),
            SLURM_EXTERN_CONT => "extern".into(),
            SLURM_INTERACTIVE_STEP => "interactive".into(),
            number => number.to_string(),
        }
    }
}

/// From 23.11, jobacct_gather/cgroup reads `memory.current` on v2.
fn gatherer_counts_cache() -> bool {
    Release::running() >= Release::new(23, 11)
        && Cgroups::memory_version(&Root::SYSTEM, std::process::id()) == Some(Version::V2)
}
