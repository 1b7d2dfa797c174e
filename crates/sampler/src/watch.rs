//! Acts on the guard's rulings: asks for confirmation, warns, signals and kills.

use std::collections::HashSet;

use rustix::process::Signal;
use steptally_accounting::guard::{Breach, Evidence, Guard, Ruling, Siblings};
use steptally_accounting::memory::Interval;
use steptally_accounting::observation::ProcessId;
use steptally_core::bounds::Bounds;
use steptally_core::limit::{Enforce, Scope};
use steptally_core::record::{Event, EventKind};
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};
use steptally_linux::board::Board;
use steptally_linux::procfs::process::handles_signal;
use steptally_linux::signal::{self, WarningSignal};

use crate::engine::Engine;

/// How soon to look again for a scan or a sibling's answer, or for survivors of a kill.
const RECHECK_NS: u64 = 5 * MILLISECOND_NS;
/// Siblings hear of our level whenever it moves by this fraction of the job's limit.
const PUBLISHED_STEPS: u64 = 50;

#[derive(Debug)]
pub struct Watch {
    pub guard: Guard,
    pub wants_thorough_sweep: bool,
    pub has_killed: bool,
    warning: Option<WarningSignal>,
    /// While a kill has survivors: how long to wait before looking for them again.
    rekill_ns: Option<u64>,
    /// How often we have asked for confirmation without getting it.
    attempts: u32,
}

impl Watch {
    pub fn new(guard: Guard, warning: Option<WarningSignal>) -> Self {
        Self {
            guard,
            wants_thorough_sweep: false,
            has_killed: false,
            warning,
            rekill_ns: None,
            attempts: 0,
        }
    }

    /// No verdict and no warning signal comes after this. A kill under way is completed.
    pub fn stand_down(&mut self) {
        self.guard.stand_down();
        self.warning = None;
    }
}

/// What the limits ask of the next sample.
#[derive(Debug, Default)]
pub struct Vigil {
    /// The most that the step may hold.
    pub allowance_bytes: Option<u64>,
    /// The room until we must signal or kill.
    pub headroom_bytes: Option<u64>,
    pub is_confirming: bool,
    pub due_ns: Option<u64>,
}

impl Engine {
    /// `fresh_sweep_ns` is when the sweep began, if it read every process.
    pub(super) fn keep_watch(
        &mut self,
        at_ns: u64,
        interval: &Interval,
        fresh_sweep_ns: Option<u64>,
    ) -> Vigil {
        let siblings = self.hear_siblings();
        let mut vigil = Vigil::default();
        let allowance_bytes = self.watch.guard.allowance_bytes(&siblings);
        let fresh_since_ns = fresh_sweep_ns.and_then(|it| self.fresh_since_ns(it, allowance_bytes));
        let level = Bounds {
            min: interval.reached.min,
            ..interval.level
        };
        let to_warning = self.warn_if_due(level.best, &siblings);

        match self.watch.guard.judge(&Evidence {
            at_ns,
            level,
            siblings,
            fresh_since_ns,
        }) {
            Ruling::Within => self.watch.attempts = 0,
            Ruling::Tolerated { until_ns } => vigil.due_ns = Some(until_ns),
            Ruling::Confirm { with_siblings } => {
                // The first confirmation is at once. A sibling that never answers slows them down.
                vigil.due_ns = Some(
                    at_ns
                        + (RECHECK_NS << (self.watch.attempts / 8).min(8))
                            * u64::from(self.watch.attempts.min(1)),
                );
                (vigil.is_confirming, self.watch.wants_thorough_sweep) = (true, true);
                self.watch.attempts += 1;
                if let Some(board) = self.board.as_mut().filter(|_| with_siblings) {
                    // While another step is dying for the job's limit, there is nothing to ask.
                    if board.try_verdict(false) {
                        board.wake_siblings();
                    }
                }
            }
            Ruling::Act(breach) => {
                let is_shared = breach.used_bytes > level.min;
                let is_ours = self
                    .board
                    .as_mut()
                    .is_none_or(|it| breach.scope != Scope::Job || it.try_verdict(true));
                if is_ours || !is_shared {
                    self.act(breach);
                } else {
                    self.watch.guard.start_over();
                }
            }
        }
        if let Some(gap_ns) = self.watch.rekill_ns {
            // The next sweep finds what was forked while we killed. A stuck process may never die.
            let longer_ns = (gap_ns + gap_ns / 4).min(SECOND_NS);
            self.watch.rekill_ns = self.kill_all().then_some(longer_ns);
            self.watch.wants_thorough_sweep = true;
            vigil.due_ns = Some(at_ns + gap_ns);
        }

        vigil.allowance_bytes = self.watch.guard.allowance_bytes(&siblings);
        let enforced = vigil
            .allowance_bytes
            .filter(|_| self.watch.guard.enforce() == Enforce::Kill);
        let to_limit = enforced.map(|it| it.saturating_sub(level.best));
        vigil.headroom_bytes = to_limit.into_iter().chain(to_warning).min();
        vigil
    }

    fn hear_siblings(&mut self) -> Siblings {
        let (interval_ns, limits) = (self.config.interval_ns(), self.watch.guard.limits);
        let watched_limit = limits
            .job_bytes
            .filter(|_| self.config.policy.enforce != Enforce::Off);
        let step_bytes = watched_limit.map_or(u64::MAX, |it| it / PUBLISHED_STEPS);
        if let Some(board) = &mut self.board
            && (board.is_due(interval_ns / 10 * 9, step_bytes) || self.watch.attempts > 0)
        {
            board.exchange();
        }
        self.board.as_ref().map(Board::siblings).unwrap_or_default()
    }

    /// Sends the user's signal when it is due. Until then, returns the room that is left.
    fn warn_if_due(&mut self, own_bytes: u64, siblings: &Siblings) -> Option<u64> {
        let WarningSignal { signal, share } = self.watch.warning?;
        let limits = self.watch.guard.limits;
        let uses = [
            (limits.step_bytes, own_bytes),
            (limits.job_bytes, own_bytes + siblings.min_bytes),
        ];
        let room = |(limit, used): (Option<u64>, u64)| {
            Some((((limit? as f64 * share) as u64).saturating_sub(used), used))
        };
        let (room_bytes, used_bytes) = uses.into_iter().filter_map(room).min()?;
        if room_bytes > 0 {
            return Some(room_bytes);
        }
        self.watch.warning = None;
        // Only to processes that expect it: it would end the others. srun would pass it on twice.
        for id in self.live_processes(|name| name != b"srun") {
            let reader = &mut self.sweeper.reader;
            let status = reader
                .read(format!("/proc/{}/status", id.pid))
                .unwrap_or_default();
            if handles_signal(status, signal.as_raw()) {
                signal::send(id, signal, reader);
            }
        }
        self.note(EventKind::Signalled {
            signal: signal.as_raw(),
            used_bytes,
        });
        None
    }

    fn act(
        &mut self,
        Breach {
            scope,
            limit_bytes,
            used_bytes,
        }: Breach,
    ) {
        let killed =
            self.watch.guard.enforce() == Enforce::Kill || self.recording.host.insists_on_kill();
        self.watch.stand_down();
        if killed {
            (self.watch.has_killed, self.watch.attempts) = (true, 0);
            self.watch.rekill_ns = Some(4 * RECHECK_NS);
            self.kill_all();
        }
        let (seconds, scene) = {
            let account = self.account.lock();
            (account.elapsed_seconds(), account.scene_now())
        };
        self.announce(Event {
            seconds,
            what: EventKind::OverLimit {
                scope,
                limit_bytes,
                used_bytes,
                killed,
                scene,
            },
        });
    }

    /// The tasks of a killed step may end before a sweep has found what they forked last.
    pub(super) fn complete_kill(&mut self) {
        const MOST_ROUNDS: usize = 20;
        for _ in 0..MOST_ROUNDS {
            let killed: HashSet<_> = self.live_processes(|_| true).into_iter().collect();
            if !(self.watch.has_killed && self.kill_all()) {
                return;
            }
            self.take_sample(true);
            if self
                .live_processes(|_| true)
                .iter()
                .all(|id| killed.contains(id))
            {
                return;
            }
        }
    }

    /// Returns whether anything was still alive.
    fn kill_all(&mut self) -> bool {
        let live = self.live_processes(|_| true);
        // Parents first, so that no script starts its next command when its child dies.
        for id in &live {
            signal::send(*id, Signal::KILL, &mut self.sweeper.reader);
        }
        !live.is_empty()
    }

    /// Oldest first.
    fn live_processes(&self, is_wanted: fn(&[u8]) -> bool) -> Vec<ProcessId> {
        let account = self.account.lock();
        // The extern step ends, and may take the job with it, when slurmstepd's own `sleep` does.
        let spared_parent = self.sweeper.window.adopts.then(std::process::id);
        let live = (account.table().iter()).filter(|it| {
            it.is_live() && Some(it.parent_pid) != spared_parent && is_wanted(it.name.as_bytes())
        });
        live.map(|it| it.id).collect()
    }
}
