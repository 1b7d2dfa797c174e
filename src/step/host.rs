//! What the sampler's thread needs from slurmstepd.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use steptally_core::record::{Event, EventKind, Record};
use steptally_core::view;
use steptally_sampler::Host;
use steptally_slurm::rollout::Selection;

use super::delivery::RecordDelivery;
use super::gpus;
use super::identity::Identity;
use super::requested_limit::RequestedLimit;
use super::slurmctld::SlurmctldClient;
use crate::slurm::logging::tell_user;
use crate::slurm::suspension;
use crate::test_panics::panic_if_asked;

pub struct StepdHost {
    pub identity: Identity,
    pub delivery: RecordDelivery,
    pub slurmctld: SlurmctldClient,
    pub tells_user: bool,
    pub off_switch: PathBuf,
    /// Who may be killed, if only the step's own word says that it is not among them.
    pub unproven_exemption: Option<Selection>,
    /// How to find a limit, if Slurm has given none.
    pub requested_limit: Option<RequestedLimit>,
    pub has_killed: Arc<AtomicBool>,
    /// Where the job's steps on this node meet, once this one has entered it.
    pub job_folder: Option<PathBuf>,
}

impl Host for StepdHost {
    fn job_state_dir(&mut self) -> Result<Option<PathBuf>, String> {
        let folder = self.delivery.enter();
        self.job_folder = folder.as_ref().ok().cloned();
        if let Some(limit) = self.requested_limit.take() {
            limit.find(folder.as_deref().ok());
        }
        folder
            .map(Some)
            .map_err(|error| format!("cannot use the state= folder {error}"))
    }

    fn checkpoint(&mut self, record: &Record) {
        panic_if_asked("sampler");
        self.delivery.checkpoint(record);
    }

    fn announce(&mut self, record: &Record, event: &Event) {
        let is_kill = matches!(event.what, EventKind::OverLimit { killed: true, .. });
        self.has_killed.fetch_or(is_kill, Ordering::Relaxed);
        for line in view::verdict(record, event)
            .iter()
            .flat_map(|it| it.lines())
        {
            if self.tells_user {
                tell_user(line)
            } else {
                log::info!("{line}")
            }
        }
        if is_kill && self.identity.node_count > 1 && !self.identity.is_job_long() {
            self.slurmctld.kill_on_other_nodes();
        }
    }

    fn tell_idle_gpus(&mut self, line: &str) {
        gpus::tell_once(line, self.job_folder.as_deref(), self.tells_user);
    }

    fn is_switched_off(&mut self) -> bool {
        self.off_switch.exists()
    }

    fn is_suspended(&mut self) -> bool {
        suspension::is_suspended()
    }

    fn exemption_is_refuted(&mut self) -> bool {
        let killable = self.unproven_exemption.as_ref();
        killable.is_some_and(|it| self.slurmctld.membership().is_some_and(|job| it.has(&job)))
    }
}
