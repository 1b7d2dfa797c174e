//! Builds the step's record, and decides when it is worth a checkpoint.

use steptally_accounting::account::Exit;
use steptally_core::record::{
    Assumption, Effort, Event, EventKind, Memory, Outcome, Record, Source, Writer,
};
use steptally_core::units::{MIB, MILLISECOND_NS, SECOND_NS, seconds, time};
use steptally_linux::clock::{monotonic_ns, thread_cpu_ns, unix_ms, unix_ns};
use steptally_linux::constraints;
use steptally_linux::procfs::process::Stat;
use steptally_linux::procfs::{Reader, node};

use crate::engine::Engine;
use crate::{Host, Role};

/// A host must store a new checkpoint well within this time, or readers take the step for dead.
const CHECKPOINT_LIFE_MS: u64 = 30 * 60 * 1000;
const SHORTEST_GAP_NS: u64 = 100 * MILLISECOND_NS;
const IDLE_GAP_NS: u64 = 60 * SECOND_NS;
/// Far more than passes between our reads of two clocks.
const CLOCK_JUMP_SECONDS: f64 = 30.0;
const MOST_EVENTS: usize = 32;

pub struct Recording {
    pub record: Record,
    pub host: Box<dyn Host>,
    /// How far the wall clock is ahead of the monotonic one.
    clock_offset_seconds: f64,
    sampled_ns: Option<u64>,
    checkpoint_ns: Option<u64>,
    is_outdated: bool,
    has_constraints: bool,
}

impl Recording {
    pub fn new(record: Record, host: Box<dyn Host>) -> Self {
        let pid = std::process::id();
        let writer = Writer {
            pid_space: node::pid_space(),
            pid,
            start_ticks: Stat::of(pid, &mut Reader::default()).map_or(0, |it| it.start_ticks),
            expires_ms: 0,
        };
        Self {
            record: Record {
                writer: Some(writer),
                complete: true,
                ..record
            },
            host,
            clock_offset_seconds: clock_offset_seconds(),
            sampled_ns: None,
            checkpoint_ns: None,
            is_outdated: false,
            has_constraints: false,
        }
    }

    pub fn add_source(&mut self, source: Source) {
        if let Err(index) = self.record.sources.binary_search(&source) {
            self.record.sources.insert(index, source);
        }
    }

    pub fn count_sample(&mut self, at_ns: u64) {
        let gap = seconds(at_ns - self.sampled_ns.replace(at_ns).unwrap_or(at_ns));
        let effort = &mut self.record.effort;
        effort.samples += 1;
        effort.longest_gap_seconds = effort.longest_gap_seconds.max(gap);
    }
}

impl Engine {
    pub(super) fn note(&mut self, what: EventKind) {
        let seconds = self.account.lock().elapsed_seconds();
        if self.recording.record.events.len() < MOST_EVENTS {
            self.recording.record.events.push(Event { seconds, what });
        }
        self.recording.checkpoint_ns = None;
    }

    /// Records an event and tells the user. Of a run of the kernel's kills, only the first is told.
    pub(super) fn announce(&mut self, event: Event) {
        let events = &mut self.recording.record.events;
        let is_like = |it: &&mut Event| {
            std::mem::discriminant(&it.what) == std::mem::discriminant(&event.what)
        };
        let earlier = events.iter_mut().find(is_like).map(|it| &mut it.what);
        match (earlier, &event.what) {
            (
                Some(EventKind::KernelOom { kills, .. }),
                EventKind::KernelOom { kills: more, .. },
            ) => *kills += more,
            _ => {
                events.push(event.clone());
                self.fill_record();
                self.recording.host.announce(&self.recording.record, &event);
            }
        }
        self.recording.checkpoint_ns = None;
    }

    /// Marks the record incomplete. Only the first fault is kept: the rest tend to follow from it.
    pub fn fault(&mut self, message: String) {
        if std::mem::replace(&mut self.recording.record.complete, false) {
            log::warn!("{message}");
            self.note(EventKind::Fault { message });
        }
    }

    /// All times are monotonic, but for files' ages, which tell whose shared memory is.
    pub(super) fn check_clock(&mut self) {
        let offset = clock_offset_seconds();
        let jump = offset - std::mem::replace(&mut self.recording.clock_offset_seconds, offset);
        if jump < -CLOCK_JUMP_SECONDS {
            self.fault(format!(
                "the node's clock was set back by {}, so shared memory made since may be missing",
                time(-jump)
            ));
        } else if jump > CLOCK_JUMP_SECONDS {
            log::info!(
                "the node's clock jumped ahead by {}, which changes no figure",
                time(jump)
            );
        }
    }

    pub fn checkpoint_now(&mut self) {
        self.recording.checkpoint_ns = None;
        self.sample();
    }

    pub(super) fn checkpoint_if_due(&mut self, now_ns: u64, job_ran: bool) {
        self.find_constraints();
        let recording = &mut self.recording;
        recording.is_outdated |= job_ran;
        let (level, peak, rss_sum, elapsed) = {
            let account = self.account.lock();
            (
                account.memory().level().total.best,
                account.memory().peak().best,
                account.rss_sum_peak_bytes(),
                account.elapsed_seconds(),
            )
        };
        // A cgroup's figures can go on moving after the job has come to rest.
        let shown = recording.record.now.as_ref();
        recording.is_outdated |= shown.is_some_and(|it| it.memory_bytes.abs_diff(level) > MIB);
        // What would explain a kill must be on record before the kill.
        let stored = recording.record.memory;
        let has_risen = |now: u64, then: u64| {
            now > then + then / 8
                || stored
                    .limit_bytes
                    .is_some_and(|limit| then <= limit && now > limit)
        };
        let gap_ns = if has_risen(peak, stored.peak_bytes)
            || has_risen(rss_sum, stored.rss_sum_peak_bytes)
        {
            SHORTEST_GAP_NS
        } else if recording.is_outdated {
            ((elapsed / 20.0).clamp(0.5, 10.0) * SECOND_NS as f64) as u64
        } else {
            IDLE_GAP_NS
        };
        // The first sample is taken while the tasks are held, and must not hold them longer.
        if recording.record.effort.samples > 1
            && recording
                .checkpoint_ns
                .is_none_or(|it| now_ns >= it + gap_ns)
        {
            (recording.checkpoint_ns, recording.is_outdated) = (Some(now_ns), false);
            self.fill_record();
            self.recording.host.checkpoint(&self.recording.record);
        }
    }

    pub(super) fn final_record(&mut self) -> Record {
        self.fill_record();
        let account = self.account.lock();
        let record = &self.recording.record;
        let outcome = if self.watch.has_killed {
            Outcome::OverLimit
        } else if record
            .events
            .iter()
            .any(|it| matches!(it.what, EventKind::KernelOom { .. }))
        {
            Outcome::KernelOom
        } else if account.exits().all(|exit| exit == Exit::Code(0)) {
            Outcome::Completed
        } else {
            Outcome::Failed
        };
        Record {
            outcome,
            writer: None,
            shared_left_bytes: Some(account.memory().shared_left_bytes()),
            ..record.clone()
        }
    }

    /// A task's limits are final only once it runs its own program.
    fn find_constraints(&mut self) {
        if !self.recording.has_constraints
            && let Some(task) = self
                .sweeper
                .followed()
                .iter()
                .find(|it| it.space().is_some())
        {
            let request = self.watch.guard.limits.tightest();
            self.recording.record.constraints =
                constraints::tighter_than(request, task.id.pid, self.memory_cgroup.as_ref());
            self.recording.has_constraints = true;
        }
    }

    fn fill_record(&mut self) {
        let has_perf = self.counters.has_perf();
        let sources = [
            (Source::Proc, !self.is_quiet),
            (Source::Perf, has_perf),
            (Source::CgroupCpu, self.counters.has_cgroup_cpu()),
            (Source::FaultAlarm, self.counters.alarm().is_some()),
            (Source::Kcmp, self.sweeper.has_kcmp),
            (Source::CgroupProcs, self.sweeper.window.cgroup.is_some()),
            (
                Source::Mark,
                matches!(self.config.role, Role::Step { mark: Some(_), .. }),
            ),
        ];
        for (source, _) in sources.into_iter().filter(|(_, is_used)| *is_used) {
            self.recording.add_source(source);
        }

        let record = &mut self.recording.record;
        let limits = self.watch.guard.limits;
        record.memory.limit_bytes = limits.tightest();
        self.account.lock().fill(record);
        let own = record.memory;
        let together =
            |joint: steptally_accounting::overlap::Joint, limit_bytes: Option<u64>| Memory {
                limit_bytes,
                ..own.higher(Memory::new(joint.peak, None, joint.rss_sum_bytes))
            };
        let board = self.board.as_ref();
        record.job_memory = together(
            board.map(|it| it.job).unwrap_or_default(),
            limits.job_bytes.or(own.limit_bytes),
        );
        let ranks = board.filter(|_| matches!(self.config.role, Role::Command));
        record.ranks_memory = ranks.map(|it| together(it.same_step, own.limit_bytes));

        record.assumptions = vec![
            Assumption::NoFleetingTmpfs,
            Assumption::PlainHugePages,
            Assumption::PlainFaults,
        ];
        record
            .assumptions
            .extend((!has_perf).then_some(Assumption::UnseenAreWaitedFor));
        record.effort = Effort {
            reads: self.sweeper.reader.reads,
            deep_reads: self.inspections.deep_reads,
            cpu_seconds: seconds(thread_cpu_ns() + self.inspections.cpu_ns),
            ..record.effort
        };
        if let Some(writer) = &mut record.writer {
            writer.expires_ms = unix_ms() + CHECKPOINT_LIFE_MS;
        }
    }
}

fn clock_offset_seconds() -> f64 {
    seconds(unix_ns()) - seconds(monotonic_ns())
}
