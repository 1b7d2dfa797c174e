//! Where memory is not a consumable resource Slurm gives a step no limit, so we ask slurmctld what
//! the job requested. The environment says it too, but the user can change that.

use std::ffi::CString;
use std::path::Path;
use std::time::Duration;

use steptally_core::limit::{Enforce, Limits};
use steptally_linux::worker;
use steptally_slurm::conf::SlurmConf;

use super::identity::Identity;
use super::shared_answer::SharedAnswer;
use crate::slurm::controller::Controller;
use crate::slurm::limits_from_mib;
use crate::slurm::release::Release;

/// A later step that finds no answer on its node asks only once it is this old, so that a loop of
/// short steps costs slurmctld nothing.
const SHORT_STEP: Duration = Duration::from_secs(1);
/// While slurmctld does not answer, the gaps double from the first to the longest.
const FIRST_GAP: Duration = Duration::from_secs(5);
const LONGEST_GAP: Duration = Duration::from_secs(600);

pub struct RequestedLimit {
    pub identity: Identity,
    pub node: String,
    pub enforce: Enforce,
    /// It is called at most once, and only with a limit.
    pub apply: fn(Limits),
}

impl RequestedLimit {
    /// Finds the limit on a thread of its own. `folder` is the job's on this node.
    pub fn find(self, folder: Option<&Path>) {
        let Some((controller, node)) = Controller::get().zip(CString::new(&*self.node).ok()) else {
            return self.note_none(&cannot_ask(Release::running()));
        };
        let shared = folder.and_then(|it| SharedAnswer::open(it).ok());
        let started = worker::spawn("tally-request", move || {
            let mib = self.await_answer(shared.as_ref(), || {
                let allocation = controller.allocation(self.identity.job_id, &node)?;
                let mib = allocation.requested_mib();
                if mib.is_none() {
                    self.note_none("it asked for no size with --mem or --mem-per-cpu");
                }
                Some(mib.unwrap_or(0))
            });
            // Its lock lasts until slurmstepd exits.
            std::mem::forget(shared);
            if mib > 0 {
                (self.apply)(limits_from_mib(mib, mib));
            }
        });
        if let Err(error) = started {
            log::warn!("this step has no limit: cannot start a thread: {error}");
        }
    }

    /// The limit in MiB, with 0 for none.
    fn await_answer(&self, shared: Option<&SharedAnswer>, ask: impl Fn() -> Option<u64>) -> u64 {
        if !self.identity.is_job_long() && self.identity.step_id > 0 {
            if let Some(mib) = shared.and_then(|it| it.get_or_ask(|| None)) {
                return mib;
            }
            std::thread::sleep(SHORT_STEP);
        }
        let mut gap = FIRST_GAP;
        loop {
            if let Some(mib) = shared.map_or_else(&ask, |it| it.get_or_ask(&ask)) {
                return mib;
            }
            if gap == FIRST_GAP {
                log::warn!("this step has no limit until slurmctld says what its job asked for");
            }
            std::thread::sleep(gap);
            gap = LONGEST_GAP.min(gap * 2);
        }
    }

    fn note_none(&self, cause: &str) {
        if self.enforce == Enforce::Kill {
            log::warn!(
                "enforce=kill can do nothing for job {}: Slurm gives it no limit, and {cause}",
                self.identity.job_id
            );
        }
    }
}

/// What slurmd's log should say at its start about a site that has `enforce=kill`.
pub fn enforcement_caveat() -> Option<String> {
    let release = Release::running();
    if SlurmConf::find()?.is_memory_consumable(Some(release.year_and_month()))? {
        return None;
    }
    let what = match Controller::get() {
        Some(_) => "for a job without --mem or --mem-per-cpu".to_owned(),
        None => format!("here, as {}", cannot_ask(release)),
    };
    Some(format!(
        "memory is not a consumable resource, so Slurm holds no job to its request, and enforce=kill can do nothing {what}"
    ))
}

fn cannot_ask(release: Release) -> String {
    format!("this build cannot ask Slurm {release} what a job requested")
}
