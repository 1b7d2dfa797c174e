//! Notices when the kernel has killed one of the step's processes for lack of memory.
//!
//! Only the kernel's own word counts: its counters or its log. A plain SIGKILL moves neither.

use std::collections::{BTreeMap, VecDeque};

use steptally_core::limit::Scope;
use steptally_core::record::{Event, EventKind, Process, ProcessSnapshot};
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

use crate::account::Account;
use crate::action::Action;
use crate::input::EnclosingCgroup;
use crate::observation::{OomEvidence, Sample};

/// The counter moves first; the log line and the victim's death follow.
const SETTLING_NS: u64 = 50 * MILLISECOND_NS;
/// A victim with many threads, such as a JVM, takes longer to die, and is waited for this long.
const LONGEST_WAIT_NS: u64 = SECOND_NS;
const DEPARTURES_KEPT: usize = 1024;
const VICTIMS_KEPT: usize = 8;

/// When the node's count of kills moved, and how the step stood then.
#[derive(Debug)]
struct Suspicion {
    at_ns: u64,
    /// When to look at the evidence, or `None` if it has been looked at for the last time.
    due_ns: Option<u64>,
    seconds: f64,
    snapshot: ProcessSnapshot,
}

#[derive(Debug, Default)]
pub struct OomDetector {
    cgroup: Option<EnclosingCgroup>,
    node_kills: Option<u64>,
    next_sequence: u64,
    /// The last sample at which nothing was suspected.
    quiet_ns: u64,
    departed: VecDeque<u32>,
    settling: Option<Suspicion>,
    /// With the pids that were the step's at the time, and whether each still lives.
    awaiting_evidence: Option<(Suspicion, BTreeMap<u32, bool>)>,
}

impl OomDetector {
    pub fn new(cgroup: Option<EnclosingCgroup>, now_ns: u64) -> Self {
        Self {
            cgroup,
            quiet_ns: now_ns,
            ..Self::default()
        }
    }

    /// When a suspicion needs the next sample.
    pub fn due_ns(&self) -> Option<u64> {
        self.settling.as_ref()?.due_ns
    }

    /// Asks for evidence once a suspicion has settled.
    pub fn observe(&mut self, sample: &Sample, account: &Account) -> Option<Action> {
        let node_kills = sample.node.map(|it| it.oom_kills);
        let has_moved = std::mem::replace(&mut self.node_kills, node_kills)
            .is_some_and(|it| Some(it) != node_kills);
        if has_moved || sample.is_last && self.cgroup.is_some() {
            self.settling.get_or_insert_with(|| Suspicion {
                at_ns: sample.at_ns,
                due_ns: Some(sample.at_ns + SETTLING_NS),
                seconds: account.elapsed_seconds(),
                snapshot: account.snapshot_at_top(),
            });
        } else if self.settling.is_none() {
            self.quiet_ns = sample.at_ns;
            self.departed.clear();
        }
        self.departed.extend(sample.gone.iter().map(|id| id.pid));
        self.departed
            .drain(..self.departed.len().saturating_sub(DEPARTURES_KEPT));

        let mut suspicion =
            (self.settling).take_if(|it| sample.is_last || Some(sample.at_ns) >= it.due_ns)?;
        let waited_ns = sample.at_ns.saturating_sub(suspicion.at_ns);
        let may_wait = !sample.is_last && waited_ns < LONGEST_WAIT_NS;
        suspicion.due_ns = may_wait.then_some(sample.at_ns + waited_ns);
        let in_table = account.table().iter().map(|it| (it.id.pid, it.is_live()));
        let departed = self.departed.iter().map(|pid| (*pid, false));
        let members: BTreeMap<u32, bool> = departed.chain(in_table).collect();
        let pids = members.keys().copied().collect();
        self.awaiting_evidence = Some((suspicion, members));
        Some(Action::ReadOomEvidence {
            known_kills: self.known_kills(),
            pids,
        })
    }

    /// The event, if the evidence shows a kill in this step.
    pub fn conclude(&mut self, evidence: &OomEvidence) -> Option<Event> {
        let (suspicion, members) = self.awaiting_evidence.take()?;
        let snapshot = &suspicion.snapshot;
        let new_kills = evidence
            .cgroup_kills
            .map(|it| it.saturating_sub(self.known_kills()));
        if new_kills == Some(0) {
            return None;
        }
        // The log's clock is not quite the monotonic one, so its times only rule out old lines.
        let oldest_ns = self.quiet_ns.saturating_sub(60 * SECOND_NS);
        let logged: Vec<_> = (evidence.logged.iter())
            .filter(|it| it.sequence >= self.next_sequence && it.at_ns >= oldest_ns)
            .filter(|it| members.contains_key(&it.victim.pid))
            .collect();
        let mut victims: Vec<Process> = logged.iter().map(|it| it.victim.clone()).collect();
        if victims.is_empty() {
            // With no log: the kernel picks the largest, and the victim is dead by now.
            // The largest holds at least the average, unless no sample saw it.
            let least_bytes = snapshot.breakdown.anonymous_bytes / (snapshot.process_count + 1) / 2;
            let dead = (snapshot.largest.iter())
                .filter(|it| it.size_bytes >= least_bytes && members.get(&it.pid) == Some(&false));
            victims.extend(dead.take(new_kills? as usize).cloned());
        }
        if victims.is_empty() && suspicion.due_ns.is_some() {
            self.settling = Some(suspicion);
            return None;
        }
        if let Some(cgroup) = &mut self.cgroup {
            cgroup.oom_kills = evidence.cgroup_kills.or(cgroup.oom_kills);
        }
        let is_own_cgroup = self.cgroup.is_some_and(|it| it.is_steps_own);
        if victims.is_empty() && !is_own_cgroup {
            return None;
        }
        self.next_sequence = logged
            .last()
            .map_or(self.next_sequence, |it| it.sequence + 1);

        let by_cgroup = logged.first().map(|it| it.by_cgroup);
        let (scope, limit_bytes) = match (by_cgroup, evidence.reached_limit) {
            (Some(false), _) | (None, None) => (Scope::Node, None),
            (_, Some((scope, bytes))) => (scope, Some(bytes)),
            (Some(true), None) => (Scope::Parent, None),
        };
        let kills = new_kills
            .filter(|_| is_own_cgroup)
            .unwrap_or(victims.len() as u64);
        victims.truncate(VICTIMS_KEPT);
        Some(Event {
            seconds: suspicion.seconds,
            what: EventKind::KernelOom {
                scope,
                limit_bytes,
                kills,
                victims,
                scene: suspicion.snapshot,
            },
        })
    }

    fn known_kills(&self) -> u64 {
        self.cgroup.and_then(|it| it.oom_kills).unwrap_or(0)
    }
}
