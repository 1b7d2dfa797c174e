//! All of a step's fork groups: their total, and which of them are worth a scan.

use std::collections::{BTreeMap, BTreeSet};

use steptally_core::bounds::Bounds;

use super::group::ForkGroup;
use crate::memory::lower::ProvenPrivate;
use crate::observation::{ExecId, ProcessId, ScanRequest, ScanResult};
use crate::table::{Prec, Table};

/// The private memory of all groups together.
#[derive(Debug, Clone, Copy, Default)]
pub struct Private {
    pub proven: ProvenPrivate,
    /// With `MADV_FREE` pages still in it.
    pub anon: Bounds,
    pub hugetlb: Bounds,
}

#[derive(Debug, Clone, Default)]
pub struct ForkGroups {
    groups: BTreeMap<ExecId, ForkGroup>,
    /// Those whose figures are out of date.
    changed: BTreeSet<ExecId>,
    /// The processes of the request under way, and the node's `MADV_FREE` count when it was made.
    awaited: Vec<ProcessId>,
    lazily_freed_at_request: u64,
}

impl ForkGroups {
    pub fn change(&mut self, exec_id: ExecId) -> &mut ForkGroup {
        self.changed.insert(exec_id);
        self.groups.entry(exec_id).or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = &ForkGroup> {
        self.groups.values()
    }

    pub fn being_scanned(&mut self) -> impl Iterator<Item = (&ExecId, &mut ForkGroup)> {
        self.groups
            .iter_mut()
            .filter(|(_, it)| it.is_being_scanned())
    }

    pub fn added_bytes(&self, prec: &Prec) -> u64 {
        let group = prec.space().and_then(|it| self.groups.get(&it.exec_id));
        group.map_or(0, |it| it.lower.added_bytes(prec.seniority))
    }

    pub fn account_for_orphans(&mut self, unseen_bytes: u64) -> u64 {
        let of = |id| Some(self.groups.get_mut(id)?.account_for_orphans(unseen_bytes));
        self.changed.iter().filter_map(of).sum()
    }

    pub fn refresh(&mut self) {
        for exec_id in std::mem::take(&mut self.changed) {
            match self.groups.get_mut(&exec_id) {
                Some(group) if !group.lower.members().is_empty() => {
                    group.finish_scan_if_done();
                    group.refresh();
                }
                _ => drop(self.groups.remove(&exec_id)),
            }
        }
    }

    pub fn total(&self) -> Private {
        let mut total = Private::default();
        for group in self.iter() {
            total.proven.anon_bytes += group.lower.proven().anon_bytes;
            total.proven.lazy_bytes += group.lower.proven().lazy_bytes;
            total.proven.lazy_doubt_bytes += group.lower.proven().lazy_doubt_bytes;
            (total.anon, total.hugetlb) =
                (total.anon + group.anon(), total.hugetlb + group.hugetlb());
        }
        total
    }

    /// The most doubtful groups, until the others' doubt is within `acceptable_bytes`. A cgroup
    /// counts shared pages once by itself.
    pub fn doubtful(&self, acceptable_bytes: u64, has_cgroup: bool) -> Vec<ExecId> {
        let doubt = |group: &ForkGroup| {
            let ProvenPrivate {
                lazy_bytes,
                lazy_doubt_bytes,
                ..
            } = group.lower.proven();
            let sharing = if has_cgroup { 0 } else { group.anon().width() };
            sharing + group.hugetlb().width() + lazy_bytes + lazy_doubt_bytes
        };
        let worth = self
            .groups
            .iter()
            .filter(|(_, it)| it.is_worth_a_new_scan());
        let mut doubts: Vec<_> = worth.map(|(exec_id, it)| (doubt(it), *exec_id)).collect();
        doubts.sort_unstable();
        let mut sum = 0;
        doubts.retain(|(doubt, _)| {
            sum += doubt;
            sum > acceptable_bytes
        });
        doubts.into_iter().map(|(_, exec_id)| exec_id).collect()
    }

    /// The next processes of the scans under way, and of those that begin.
    pub fn next_to_scan(&self, beginning: &[ExecId], mut allowance_bytes: u64) -> Vec<ProcessId> {
        let beginning: BTreeSet<_> = beginning.iter().collect();
        (self.groups.iter())
            .flat_map(|(id, group)| {
                group.next_to_scan(beginning.contains(id), &mut allowance_bytes)
            })
            .collect()
    }

    pub fn start_scan(&mut self, request: &ScanRequest, lazily_freed_bytes: u64) {
        for exec_id in &request.groups {
            self.groups
                .entry(*exec_id)
                .and_modify(ForkGroup::begin_scan);
        }
        (self.awaited, self.lazily_freed_at_request) = (request.pages.clone(), lazily_freed_bytes);
    }

    /// Whatever was asked for and not answered counts as refused.
    pub fn take_scan(&mut self, result: &ScanResult, table: &Table, lazily_freed_bytes: u64) {
        let lazy_since = lazily_freed_bytes.saturating_sub(self.lazily_freed_at_request);
        let details: BTreeMap<_, _> = result.pages.iter().copied().collect();
        for id in std::mem::take(&mut self.awaited) {
            if let Some(prec) = table.get(id)
                && let Some(space) = prec.space()
            {
                let detail = details.get(&id).copied().flatten();
                self.change(space.exec_id)
                    .take_detail(prec.seniority, detail, lazy_since);
            }
        }
    }
}
