//! Adds the step's new processes to its members.

use std::collections::HashSet;

use super::collector::ProcessCollector;
use super::hidden::HiddenSearch;
use super::membership::MembershipSearch;
use super::pid_cursor::Candidates;
use crate::procfs::process::{Stat, Unread};

impl ProcessCollector {
    /// Returns those that have the step's mark, but cannot be read as they are in exec.
    pub(super) fn find_newcomers(&mut self, now_ns: u64, is_thorough: bool) -> Vec<u32> {
        let candidates = self.cursor.advance(
            now_ns,
            is_thorough && self.cursor.cgroup.is_some(),
            &mut self.reader,
        );
        if self.may_hide {
            let handed_out: HashSet<_> = candidates
                .pids
                .iter()
                .filter(|_| !candidates.is_listing)
                .collect();
            for tracked in self.members.iter_mut() {
                tracked.may_be_reused |= candidates.is_lost || handed_out.contains(&tracked.id.pid);
            }
            self.find_hidden_and_visible(&candidates);
            // Only `steptally run` meets hidden processes, and it has no such mark.
            Vec::new()
        } else {
            self.find_visible(&candidates)
        }
    }

    fn find_visible(&mut self, candidates: &Candidates) -> Vec<u32> {
        let mut search = MembershipSearch {
            subreaper_mark: self.subreaper_mark,
            may_hide: self.may_hide,
            orphans: self.orphans,
            own_pid: self.own_pid,
            members: &self.members,
            first_task: self.first_task.unwrap_or(0),
            adopts: self.cursor.adopts,
            reader: &mut self.reader,
        };
        let found = search.newcomers(candidates);
        self.members.add(found.processes);
        for pid in found.undecided {
            self.cursor.retry(pid);
        }
        found.marked_in_exec
    }

    /// Hidden and visible processes can be each other's parents, so the two searches take turns.
    fn find_hidden_and_visible(&mut self, candidates: &Candidates) {
        // The hidden are listed before and after, so that one which changes meanwhile escapes neither search.
        let (mut pids, mut shown): (Vec<u32>, Vec<u32>) = (candidates.pids.iter())
            .filter(|pid| !self.members.has(**pid))
            .partition(|pid| Stat::of(**pid, &mut self.reader) == Err(Unread::Gone));
        loop {
            self.find_visible(candidates);
            pids.extend(shown.drain(..).filter(|pid| {
                !self.members.has(*pid) && Stat::of(*pid, &mut self.reader) == Err(Unread::Gone)
            }));
            pids.retain(|pid| !self.members.has(*pid));
            let mut search = HiddenSearch {
                mark: self.subreaper_mark,
                own_pid: self.own_pid,
                members: &self.members,
                first_task: self.first_task.unwrap_or(0),
                passed_over: &self.passed_over,
                reader: &mut self.reader,
            };
            let newcomers = search.newcomers(&pids);
            if newcomers.is_empty() {
                pids.retain(|pid| search.deserves_another_look(*pid));
                break;
            }
            self.members.add(newcomers);
        }
        pids.iter().for_each(|pid| self.cursor.retry(*pid));
        self.passed_over = pids.into_iter().collect();
    }
}
