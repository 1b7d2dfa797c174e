//! All of a step's fork groups: their total, and the scans of them that are under way.

use std::collections::{BTreeMap, BTreeSet};

use steptally_core::bounds::Bounds;

use super::group::ForkGroup;
use crate::memory::lower::ProvenPrivate;
use crate::observation::{ExecId, ProcessId, ScanRequest, ScanResult};
use crate::table::{Prec, Table};

/// The group of forks whose program the kernel hides, and whose parents are gone.
const UNKNOWN_PROGRAM: ExecId = ExecId(0);

/// The private memory of all groups together.
#[derive(Debug, Clone, Copy, Default)]
pub struct Private {
    pub proven: ProvenPrivate,
    /// With `MADV_FREE` pages still in it.
    pub anon: Bounds,
    pub hugetlb: Bounds,
}

impl Private {
    /// The pages that the best figure takes for given back. Only a program that is known to use
    /// `MADV_FREE` is assumed to have done it again.
    pub fn likely_lazy_bytes(self) -> u64 {
        match self.proven.lazy_bytes {
            0 => 0,
            known => known + self.proven.lazy_doubt_bytes,
        }
    }

    /// Takes what was counted twice off the lower bound and the best figure.
    pub fn less(mut self, lower_bytes: u64, best_bytes: u64) -> Self {
        self.anon = self.anon.lowered([lower_bytes, best_bytes]);
        self.proven.anon_bytes = self.proven.anon_bytes.saturating_sub(lower_bytes);
        self
    }
}

#[derive(Debug, Clone, Default)]
pub struct ForkGroups {
    pub by_exec_id: BTreeMap<ExecId, ForkGroup>,
    /// Those whose figures are out of date.
    pub changed: BTreeSet<ExecId>,
    /// The processes of the request under way, and the node's `MADV_FREE` count when it was made.
    awaited: Vec<ProcessId>,
    lazily_freed_at_request: u64,
}

impl ForkGroups {
    pub fn change(&mut self, exec_id: ExecId) -> &mut ForkGroup {
        self.changed.insert(exec_id);
        self.by_exec_id.entry(exec_id).or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = &ForkGroup> {
        self.by_exec_id.values()
    }

    pub fn added_bytes(&self, prec: &Prec) -> u64 {
        let group = prec.space().and_then(|it| self.by_exec_id.get(&it.exec_id));
        group.map_or(0, |it| it.lower.added_bytes(prec.seniority))
    }

    pub fn account_for_orphans(&mut self, unseen_bytes: u64) -> u64 {
        let groups = &mut self.by_exec_id;
        let of = |id| Some(groups.get_mut(id)?.account_for_orphans(unseen_bytes));
        self.changed.iter().filter_map(of).sum()
    }

    pub fn refresh(&mut self) {
        for exec_id in std::mem::take(&mut self.changed) {
            match self.by_exec_id.get_mut(&exec_id) {
                Some(group) if !group.lower.members().is_empty() => {
                    group.finish_scan_if_done();
                    group.refresh();
                }
                _ => drop(self.by_exec_id.remove(&exec_id)),
            }
        }
    }

    pub fn total(&self) -> Private {
        let mut total = Private::default();
        for group in self.iter() {
            total.proven.anon_bytes += group.lower.proven().anon_bytes;
            total.proven.lazy_bytes += group.lower.proven().lazy_bytes;
            total.proven.lazy_doubt_bytes += group.lower.proven().lazy_doubt_bytes;
            total.proven.stale_lazy_bytes += group.lower.proven().stale_lazy_bytes;
            total.anon = total.anon + group.anon();
            total.hugetlb = total.hugetlb + group.hugetlb;
        }
        // What these inherited is most likely another group's.
        let Some(strays) = self.by_exec_id.get(&UNKNOWN_PROGRAM).map(|it| &it.lower) else {
            return total;
        };
        let stray_bytes = strays.proven().anon_bytes;
        let own_bytes: u64 = strays.members().values().map(|it| it.own_bytes()).sum();
        let twice_bytes =
            (stray_bytes.saturating_sub(own_bytes)).min(total.proven.anon_bytes - stray_bytes);
        total.less(twice_bytes, twice_bytes)
    }

    pub fn start_scan(&mut self, request: &ScanRequest, lazily_freed_bytes: u64) {
        for exec_id in &request.groups {
            self.change(*exec_id).begin_scan();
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
