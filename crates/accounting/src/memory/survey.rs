//! Decides which slow reads are worth their cost, and takes in their results.

use std::collections::HashMap;

use steptally_core::bounds::tolerance;

use super::Memory;
use super::family::ForkGroup;
use super::interval::StepDelta;
use crate::observation::{ExecId, ProcessId, ScanRequest, ScanResult};
use crate::table::Seniority;

/// The request under way.
#[derive(Debug, Default)]
pub struct Plan {
    awaited: HashMap<ProcessId, (ExecId, Seniority)>,
    lazily_freed_at_request: u64,
}

impl Memory {
    /// The slow reads that could show more than `matters_above` bytes in use, if any.
    /// They walk about `allowance_bytes` of pages. `may_begin` permits a new survey.
    pub fn request(
        &mut self,
        matters_above: u64,
        mut allowance_bytes: u64,
        may_begin: bool,
    ) -> Option<ScanRequest> {
        let total = self.edge.level.total;
        if may_begin && total.max > matters_above {
            self.begin_surveys(tolerance(total.best));
        }
        let mut request = ScanRequest::default();
        for (exec_id, family) in &mut self.families {
            for (who, id) in family.next_to_survey(&mut allowance_bytes) {
                self.survey.awaited.insert(id, (*exec_id, who));
                request.pages.push(id);
            }
        }
        let has_hugetlb = self.edge.level.breakdown.hugetlb_bytes > 0;
        request.shared_memory =
            (self.edge.cgroup.is_none() || has_hugetlb) && self.shared.wants_scan();
        if request.shared_memory {
            self.shared.begin_scan();
        }
        self.survey.lazily_freed_at_request = self.node.map_or(0, |it| it.lazily_freed_bytes);
        (request != ScanRequest::default()).then_some(request)
    }

    /// A scan of shared memory, whether or not anything seems to have changed.
    pub fn request_shared_memory(&mut self) -> ScanRequest {
        self.shared.begin_scan();
        ScanRequest {
            shared_memory: true,
            ..ScanRequest::default()
        }
    }

    /// Whether the level rests on a scan, which may be out of date.
    pub fn rests_on_scan(&self) -> bool {
        let scanned = self.shared.scanned();
        scanned.hugetlb_bytes > 0
            || (self.edge.cgroup.is_none() && self.edge.level.breakdown.shared_bytes > 0)
    }

    /// The part of the lower bound that is mapped, but may be another's until a scan has seen it.
    pub fn presumed_bytes(&self) -> u64 {
        match self.edge.cgroup {
            Some(_) => 0,
            None => self.shared.presumed_bytes(self.sums.largest_shmem_bytes),
        }
    }

    /// Whether only a scan can tell what the step leaves behind.
    pub fn may_leave_shared_memory(&self) -> bool {
        self.edge.cgroup.is_none()
            && (self.shared.wants_scan() || self.shared.scanned().bytes.max > 0)
    }

    /// What the node's shared memory has gained since the step began.
    pub fn node_shared_gain_bytes(&self) -> u64 {
        self.shared.node_gain_bytes()
    }

    /// Surveys the most doubtful families, until the others' doubt is within `acceptable`.
    fn begin_surveys(&mut self, acceptable: u64) {
        if self.edge.level.total.width() <= acceptable {
            return;
        }
        let has_cgroup = self.edge.cgroup.is_some();
        let doubt = |family: &ForkGroup| {
            let figures = family.figures();
            let sharing = if has_cgroup { 0 } else { figures.anon.width() };
            sharing + figures.hugetlb.width() + figures.lazy_bytes + figures.lazy_doubt_bytes
        };
        let mut doubtful: Vec<&mut ForkGroup> = (self.families.values_mut())
            .filter(|family| family.may_have_changed() && !family.is_being_surveyed())
            .collect();
        doubtful.sort_by_key(|family| doubt(family));
        let mut sum = 0;
        for family in doubtful {
            sum += doubt(family);
            if sum > acceptable {
                family.begin_survey();
            }
        }
    }

    /// Tells the surveys under way of sharers that they cannot read.
    pub(super) fn note_other_sharers(&mut self, movement: &StepDelta) {
        let families = self.families.iter_mut();
        for (exec_id, family) in families.filter(|(_, it)| it.is_being_surveyed()) {
            family.note_unseen_forks(|pid| movement.may_have_forked(pid));
            family.note_departed(self.departed.bytes_of(*exec_id), |pid| {
                self.departed.may_be_fork_of(pid)
            });
        }
    }

    pub(super) fn take_inspection(&mut self, inspection: &ScanResult) {
        let lazily_freed = self.node.map_or(0, |it| it.lazily_freed_bytes);
        let lazy_since = lazily_freed.saturating_sub(self.survey.lazily_freed_at_request);
        let mut details: HashMap<_, _> = inspection.pages.iter().copied().collect();
        // Whatever was asked for and not answered counts as refused.
        for (id, (exec_id, who)) in std::mem::take(&mut self.survey.awaited) {
            let detail = details.remove(&id).flatten();
            self.family(exec_id).take_detail(who, detail, lazy_since);
        }
        if let Some(scanned) = inspection.shared_memory {
            self.shared.take_scan(scanned);
        }
    }
}
