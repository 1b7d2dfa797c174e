//! Decides which slow reads are worth their cost, and takes in their results.

use std::collections::BTreeMap;

use steptally_core::bounds::tolerance;

use super::Estimator;
use super::family::ForkGroup;
use super::interval::StepDelta;
use crate::observation::{ExecId, ProcessId, ScanRequest, ScanResult};
use crate::table::{Seniority, Table};

/// The request under way.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    awaited: BTreeMap<ProcessId, (ExecId, Seniority)>,
    lazily_freed_at_request: u64,
}

impl Estimator {
    /// The slow reads that could narrow the level, if any. They walk about `allowance_bytes` of
    /// pages. `may_begin` permits new page-table scans.
    pub fn wanted_scan(&self, mut allowance_bytes: u64, may_begin: bool) -> Option<ScanRequest> {
        let mut request = ScanRequest::default();
        if may_begin {
            request.groups = self.doubtful_groups(tolerance(self.edge.level.total.best));
        }
        for (exec_id, family) in &self.families {
            let begins = request.groups.contains(exec_id);
            request
                .pages
                .extend(family.next_to_survey(begins, &mut allowance_bytes));
        }
        let has_hugetlb = self.edge.level.breakdown.hugetlb_bytes > 0;
        request.shared_memory =
            (self.edge.cgroup.is_none() || has_hugetlb) && self.shared.wants_scan();
        (request != ScanRequest::default()).then_some(request)
    }

    pub fn start_scan(&mut self, request: &ScanRequest, table: &Table) {
        for exec_id in &request.groups {
            self.families
                .entry(*exec_id)
                .and_modify(ForkGroup::begin_survey);
        }
        for prec in request.pages.iter().filter_map(|id| table.get(*id)) {
            if let Some(exec_id) = prec.space().map(|it| it.exec_id)
                && let Some(family) = self.families.get_mut(&exec_id)
            {
                family.await_detail(prec.seniority);
                self.survey
                    .awaited
                    .insert(prec.id, (exec_id, prec.seniority));
            }
        }
        self.families
            .values_mut()
            .for_each(ForkGroup::finish_survey_if_done);
        if request.shared_memory {
            self.shared.begin_scan();
        }
        self.survey.lazily_freed_at_request = self.node.map_or(0, |it| it.lazily_freed_bytes);
    }

    /// The part of the level that rests on a scan, which may be out of date.
    pub fn scanned_bytes(&self) -> u64 {
        let breakdown = self.edge.level.breakdown;
        let rests_on_scan = self.shared.scanned().hugetlb_bytes > 0
            || (self.edge.cgroup.is_none() && breakdown.shared_bytes > 0);
        if rests_on_scan {
            breakdown.shared_bytes + breakdown.hugetlb_bytes
        } else {
            0
        }
    }

    pub(crate) fn proven_bytes(&self) -> u64 {
        self.reached_min_bytes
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

    /// The most doubtful families, until the others' doubt is within `acceptable`.
    fn doubtful_groups(&self, acceptable: u64) -> Vec<ExecId> {
        if self.edge.level.total.width() <= acceptable {
            return Vec::new();
        }
        let has_cgroup = self.edge.cgroup.is_some();
        let doubt = |family: &ForkGroup| {
            let figures = family.figures();
            let sharing = if has_cgroup { 0 } else { figures.anon.width() };
            sharing + figures.hugetlb.width() + figures.lazy_bytes + figures.lazy_doubt_bytes
        };
        let mut doubtful: Vec<_> = (self.families.iter())
            .filter(|(_, family)| family.may_have_changed() && !family.is_being_surveyed())
            .map(|(exec_id, family)| (doubt(family), *exec_id))
            .collect();
        doubtful.sort_unstable();
        let mut sum = 0;
        doubtful.retain(|(doubt, _)| {
            sum += doubt;
            sum > acceptable
        });
        doubtful.into_iter().map(|(_, exec_id)| exec_id).collect()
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
        let mut details: BTreeMap<_, _> = inspection.pages.iter().copied().collect();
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
