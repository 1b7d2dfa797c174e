//! Builds the step's record, and decides when it is worth a checkpoint.

use steptally_accounting::account::Account;
use steptally_accounting::observation::{Exit, ScanResult};
use steptally_accounting::tracker::Tracker;
use steptally_core::record::{
    Assumption, Caveat, Event, EventKind, Outcome, Record, Source, Suspension, Writer,
};
use steptally_core::units::{MIB, MILLISECOND_NS, SECOND_NS, seconds, time};
use steptally_linux::clock::{monotonic_ns, thread_cpu_ns, unix_ms, unix_ns};
use steptally_linux::procfs::process::Stat;
use steptally_linux::procfs::{Reader, node};
use steptally_linux::root::Root;

use crate::collector::Collector;
use crate::config::Config;

/// A host must store a new checkpoint well within this time, or readers take the step for dead.
const CHECKPOINT_LIFE_MS: u64 = 30 * 60 * 1000;
const SHORTEST_GAP_NS: u64 = 100 * MILLISECOND_NS;
const BUSY_GAP_NS: u64 = 10 * SECOND_NS;
const IDLE_GAP_NS: u64 = 60 * SECOND_NS;
/// Far more than passes between our reads of two clocks.
const CLOCK_JUMP_SECONDS: f64 = 30.0;
const MOST_EVENTS: usize = 32;

pub struct Recording {
    pub record: Record,
    has_ranks: bool,
    /// How far the wall clock is ahead of the monotonic one.
    clock_offset_seconds: f64,
    worker_cpu_ns: u64,
    sampled_ns: Option<u64>,
    suspension_polled_ns: u64,
    /// When the last checkpoint was taken. `None` if one is due at once.
    checkpoint_ns: Option<u64>,
    is_outdated: bool,
    has_constraints: bool,
}

impl Recording {
    pub fn new(config: &Config) -> Self {
        let pid = std::process::id();
        let writer = Writer {
            pid_space: node::pid_space(&Root::SYSTEM),
            pid,
            start_ticks: Stat::of(pid, &mut Reader::default()).map_or(0, |it| it.start_ticks),
            expires_ms: 0,
        };
        Self {
            record: Record {
                writer: Some(writer),
                complete: true,
                ..config.record.clone()
            },
            has_ranks: false,
            clock_offset_seconds: clock_offset_seconds(),
            worker_cpu_ns: 0,
            sampled_ns: None,
            suspension_polled_ns: monotonic_ns(),
            checkpoint_ns: None,
            is_outdated: false,
            has_constraints: false,
        }
    }

    /// The record is one rank's of `steptally run`, and the ranks on the node see each other.
    pub fn expect_ranks(&mut self) {
        self.has_ranks = true;
    }

    pub fn add_sources(&mut self, sources: impl IntoIterator<Item = Source>) {
        for source in sources {
            if let Err(index) = self.record.sources.binary_search(&source) {
                self.record.sources.insert(index, source);
            }
        }
    }

    /// A later caveat replaces one with the same code.
    pub fn add_caveats(&mut self, caveats: impl IntoIterator<Item = Caveat>) {
        for caveat in caveats {
            self.record.caveats.retain(|it| it.code != caveat.code);
            self.record.caveats.push(caveat);
        }
    }

    pub fn count_worker_cpu(&mut self, cpu_ns: u64) {
        self.worker_cpu_ns += cpu_ns;
    }

    /// A GPU can be at work while no CPU is, so its readings outdate a checkpoint too.
    pub fn count_gpu_readings(&mut self, cpu_ns: u64) {
        self.count_worker_cpu(cpu_ns);
        self.is_outdated = true;
    }

    pub fn count_sample(&mut self, at_ns: u64, job_ran: bool) {
        let gap = seconds(at_ns - self.sampled_ns.replace(at_ns).unwrap_or(at_ns));
        let effort = &mut self.record.effort;
        effort.samples += 1;
        effort.longest_gap_seconds = effort.longest_gap_seconds.max(gap);
        self.is_outdated |= job_ran;
    }

    /// Returns whether that is a change, which is taken to have come half-way since the last call.
    pub fn note_suspension(&mut self, now_ns: u64, is_suspended: bool) -> bool {
        let gap_ns =
            now_ns.saturating_sub(std::mem::replace(&mut self.suspension_polled_ns, now_ns));
        let was_suspended = self.record.is_suspended();
        if was_suspended || is_suspended {
            let share = if was_suspended == is_suspended { 1 } else { 2 };
            self.record.suspension = Some(Suspension {
                seconds: self.record.suspended_seconds() + seconds(gap_ns / share),
                is_ongoing: is_suspended,
            });
        }
        if was_suspended != is_suspended {
            self.want_checkpoint();
        }
        was_suspended != is_suspended
    }

    /// A quick check or a presence check.
    pub fn count_brief_look(&mut self, at_ns: u64, has_readings: bool) {
        self.count_sample(at_ns, has_readings);
        self.record.effort.glances += 1;
    }

    pub fn count_scan(&mut self, result: &ScanResult) {
        let read = result.pages.iter().filter(|(_, detail)| detail.is_some());
        self.record.effort.deep_reads += read.count() as u64;
        self.count_worker_cpu(result.cpu_ns);
    }

    pub fn note(&mut self, event: Event) {
        if self.record.events.len() < MOST_EVENTS {
            self.record.events.push(event);
        }
        self.want_checkpoint();
    }

    /// Returns whether the user is to be told: of a run of the kernel's kills, only the first is.
    pub fn note_announced(&mut self, event: &Event) -> bool {
        self.want_checkpoint();
        if let EventKind::KernelOom { kills: more, .. } = event.what {
            for earlier in &mut self.record.events {
                if let EventKind::KernelOom { kills, .. } = &mut earlier.what {
                    *kills += more;
                    return false;
                }
            }
        }
        self.record.events.push(event.clone());
        true
    }

    /// The fault to report if the wall clock has been set back. All times are monotonic, but for
    /// files' ages, which tell whose shared memory is.
    pub fn check_clock(&mut self) -> Option<String> {
        let offset = clock_offset_seconds();
        let jump = offset - std::mem::replace(&mut self.clock_offset_seconds, offset);
        if jump > CLOCK_JUMP_SECONDS {
            log::info!(
                "the node's clock jumped ahead by {}, which changes no figure",
                time(jump)
            );
        }
        (jump < -CLOCK_JUMP_SECONDS).then(|| {
            format!(
                "the node's clock was set back by {}, so shared memory made since may be missing",
                time(-jump)
            )
        })
    }

    pub fn find_constraints(&mut self, collector: &Collector, request_bytes: Option<u64>) {
        if !self.has_constraints
            && let Some(constraints) = collector.constraints(request_bytes)
        {
            (self.record.constraints, self.has_constraints) = (constraints, true);
        }
    }

    pub fn want_checkpoint(&mut self) {
        self.checkpoint_ns = None;
    }

    /// Returns whether a checkpoint is due, and if so takes it as done.
    pub fn take_checkpoint_turn(&mut self, now_ns: u64, account: &Account) -> bool {
        // A cgroup's figures can go on moving after the job has come to rest.
        let (level, shown) = (account.memory_now_bytes(), self.record.now.as_ref());
        let cpu_seconds = seconds(account.usage().cpu_ns);
        self.is_outdated |= shown.is_some_and(|it| it.memory_bytes.abs_diff(level) > MIB);
        // What would explain a kill must be on record before the kill.
        let stored = self.record.memory;
        let has_risen = |now: u64, then: u64| {
            now > then + then / 8
                || stored
                    .limit_bytes
                    .is_some_and(|limit| then <= limit && now > limit)
        };
        // A sum of RSS that is far over the limit already explains any kill by Slurm.
        let is_past_killing =
            (stored.limit_bytes).is_some_and(|it| stored.rss_sum_peak_bytes / 2 > it);
        let gap_ns = if has_risen(account.memory().peak().best, stored.peak_bytes)
            || !is_past_killing
                && has_risen(account.rss_sum_peak_bytes(), stored.rss_sum_peak_bytes)
        {
            SHORTEST_GAP_NS
        } else if self.is_outdated {
            ((account.elapsed_seconds() / 20.0).clamp(0.5, seconds(BUSY_GAP_NS)) * SECOND_NS as f64)
                as u64
        } else if cpu_seconds > self.record.cpu.total_seconds() + 0.001 {
            BUSY_GAP_NS
        } else {
            IDLE_GAP_NS
        };
        // The first sample is taken while the tasks are held, and must not hold them longer.
        let is_due = self.record.effort.samples > 1
            && self.checkpoint_ns.is_none_or(|it| now_ns >= it + gap_ns);
        if is_due {
            (self.checkpoint_ns, self.is_outdated) = (Some(now_ns), false);
        }
        is_due
    }

    /// Brings the figures up to date.
    pub fn fill_figures(&mut self, tracker: &Tracker) {
        tracker.fill(&mut self.record, self.has_ranks);
    }

    /// Brings up to date how the figures were measured.
    pub fn fill_method(&mut self, collector: &Collector) {
        self.add_sources(collector.process_sources());
        self.add_caveats(collector.caveats());
        let record = &mut self.record;
        record.cgroup = collector.cgroups.description();
        record.assumptions = vec![
            Assumption::NoFleetingTmpfs,
            Assumption::PlainHugePages,
            Assumption::PlainFaults,
        ];
        if !collector.has_counted_all_faults() {
            record.assumptions.push(Assumption::UnseenAreWaitedFor);
        }
        record.effort.reads = collector.processes.reader.reads;
        record.effort.cpu_seconds = seconds(thread_cpu_ns() + self.worker_cpu_ns);
        if let Some(writer) = &mut record.writer {
            writer.expires_ms = unix_ms() + CHECKPOINT_LIFE_MS;
        }
    }

    pub fn final_record(&self, tracker: &Tracker) -> Record {
        let is_oom = |it: &Event| matches!(it.what, EventKind::KernelOom { .. });
        let outcome = if tracker.has_killed() {
            Outcome::OverLimit
        } else if self.record.events.iter().any(is_oom) {
            Outcome::KernelOom
        } else if tracker.account().exits().all(|exit| exit == Exit::Code(0)) {
            Outcome::Completed
        } else {
            Outcome::Failed
        };
        Record {
            outcome,
            writer: None,
            shared_left_bytes: Some(tracker.account().memory().shared_left_bytes()),
            ..self.record.clone()
        }
    }
}

fn clock_offset_seconds() -> f64 {
    seconds(unix_ns()) - seconds(monotonic_ns())
}
