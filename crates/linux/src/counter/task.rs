//! One task's count, which goes on when its perf events have to be replaced.
//!
//! The kernel takes an inherited event from a process that runs a setuid program, and so from all
//! its future descendants. It does not tell which processes still have one, so all of the task's
//! threads get new events, and the old ones are closed. Where the loss is only suspected, both
//! sets first run side by side: they miss the same parts of a context switch, so whatever the new
//! set counts beyond the old is lost processes' work.

use steptally_accounting::observation::{Counted, TaskId};
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

use super::deficit::{Deficit, Sign};
use super::events::{EventSet, minus, plus};
use super::ration::Ration;
use crate::processes::TaskActivity;
use crate::procfs::numbered_entries;
use crate::root::Root;

/// Every sample reads every event, so a task with more threads keeps the events that it has.
const MOST_THREADS: u64 = 256;
/// How long the two sets run side by side before the old one is believed.
const TRIAL_NS: u64 = 2 * SECOND_NS;
/// A set that some thread refused is kept this long, unless a new loss shows.
const RETRY_NS: u64 = SECOND_NS;

/// What a review needs to know of the step.
pub struct ReviewContext<'a> {
    pub root: &'a Root,
    pub now_ns: u64,
    /// How many more descriptors may be opened.
    pub spare_descriptors: usize,
    pub is_armed: bool,
}

/// A set of events, and the task's count at the moment when the set read `start`.
#[derive(Debug)]
struct Generation {
    events: EventSet,
    start: Counted,
    carried: Counted,
}

impl Generation {
    fn total(&self) -> Option<Counted> {
        Some(plus(self.carried, minus(self.events.read()?, self.start)))
    }
}

#[derive(Debug)]
struct Trial {
    generation: Generation,
    /// The deficit that called for the trial.
    missed_ns: u64,
    until_ns: u64,
}

#[derive(Debug)]
pub struct TaskCounter {
    pub task: TaskId,
    /// Some process has run without an event.
    pub was_lost: bool,
    /// Some process may still be without one.
    pub is_lost: bool,
    current: Generation,
    trial: Option<Trial>,
    deficit: Deficit,
    /// The count's CPU time at the start of the last sample.
    reviewed_ns: u64,
    ration: Ration,
    retry_ns: u64,
}

impl TaskCounter {
    pub fn open(root: &Root, task: TaskId, pid: u32) -> Option<Self> {
        let events = EventSet::open(root, &[pid]);
        (events.descriptors() > 0).then(|| Self {
            task,
            was_lost: false,
            is_lost: false,
            current: Generation {
                events,
                start: Counted::default(),
                carried: Counted::default(),
            },
            trial: None,
            deficit: Deficit::default(),
            reviewed_ns: 0,
            ration: Ration::default(),
            retry_ns: 0,
        })
    }

    pub fn event_sets(&self) -> impl Iterator<Item = &EventSet> {
        let on_trial = self.trial.iter().map(|it| &it.generation.events);
        [&self.current.events].into_iter().chain(on_trial)
    }

    pub fn read(&self) -> Option<Counted> {
        self.current.total()
    }

    /// `counted` was read before the processes. Returns the count to use in its place.
    pub fn review(
        &mut self,
        counted: Counted,
        activity: &TaskActivity,
        context: &ReviewContext<'_>,
    ) -> Counted {
        let sign = self.note_activity(counted, activity);
        let mut is_replaced = self.judge_trial(sign, context.now_ns);
        // The set on trial may have been opened before this program started.
        let is_new_loss =
            sign == Sign::Certain && (!is_replaced || activity.has_new_secure_program);
        if is_new_loss {
            (self.was_lost, self.is_lost) = (true, true);
        }
        let is_suspect = sign > Sign::None && !is_replaced && self.trial.is_none();
        if is_new_loss || is_suspect || self.is_lost && context.now_ns >= self.retry_ns {
            is_replaced |= self.open_anew(sign, activity, context);
        }
        let counted = (is_replaced.then(|| self.read()).flatten()).unwrap_or(counted);
        self.reviewed_ns = counted.cpu_ns;
        counted
    }

    fn note_activity(&mut self, counted: Counted, activity: &TaskActivity) -> Sign {
        let gain_ns = |it: Counted| it.cpu_ns.saturating_sub(self.reviewed_ns);
        self.deficit = self.deficit.after(activity.clock_gain_ns, gain_ns(counted));
        if activity.has_new_secure_program {
            return Sign::Certain;
        }
        if self.deficit.sign(activity.running_threads) == Sign::None {
            return Sign::None;
        }
        // The processes went on running while they were read.
        let since_ns = self.read().map_or(0, |it| minus(it, counted).cpu_ns);
        let deficit = self.deficit.after(0, since_ns);
        deficit.sign(activity.running_threads)
    }

    /// Returns whether the set on trial has taken over.
    fn judge_trial(&mut self, sign: Sign, now_ns: u64) -> bool {
        let Some(trial) = self.trial.take() else {
            return false;
        };
        // In this order the old set has counted for longer, and is ahead unless it has lost some.
        let Some((new, old)) = trial.generation.total().zip(self.read()) else {
            return false;
        };
        let gain = minus(old, trial.generation.carried);
        if is_beyond_noise(minus(new, old), gain) {
            self.replace(trial.generation, trial.missed_ns);
            return true;
        }
        let is_blind = !trial.generation.events.is_complete && sign == Sign::Strong;
        if is_blind {
            (self.was_lost, self.is_lost) = (true, true);
        } else if now_ns < trial.until_ns {
            self.trial = Some(trial);
        } else {
            self.deficit = Deficit::default();
        }
        false
    }

    /// Returns whether the new set has taken over at once, and not gone on trial.
    fn open_anew(
        &mut self,
        sign: Sign,
        activity: &TaskActivity,
        context: &ReviewContext<'_>,
    ) -> bool {
        let most_threads = MOST_THREADS.min(context.spare_descriptors as u64);
        if activity.threads > most_threads {
            self.is_lost |= sign == Sign::Strong;
            self.was_lost |= self.is_lost;
            return false;
        }
        if activity.pids.is_empty() || !self.ration.take(context.now_ns, activity.threads) {
            // A deficit that no trial has checked must not grow into a later loss's.
            if sign > Sign::None {
                self.deficit = Deficit::default();
            }
            return false;
        }
        self.retry_ns = context.now_ns + RETRY_NS;
        let Some(generation) = self.next_generation(activity, most_threads as usize, context)
        else {
            return false;
        };
        let missed_ns = self.deficit.ns();
        let is_certain = self.is_lost;
        if is_certain {
            self.replace(generation, missed_ns);
        } else {
            self.trial = Some(Trial {
                generation,
                missed_ns,
                until_ns: context.now_ns + TRIAL_NS,
            });
        }
        is_certain
    }

    fn next_generation(
        &self,
        activity: &TaskActivity,
        most_threads: usize,
        context: &ReviewContext<'_>,
    ) -> Option<Generation> {
        let threads_of = |pid: &u32| numbered_entries(context.root.process(*pid, "task"));
        let listed = activity.pids.iter().flat_map(threads_of);
        let threads: Vec<u32> = listed.take(most_threads + 1).collect();
        if threads.len() > most_threads {
            return None;
        }
        let mut events = EventSet::open(context.root, &threads);
        events.is_complete &= !activity.has_unlisted;
        events.arm(context.is_armed);
        Some(Generation {
            carried: self.read()?,
            start: events.read()?,
            events,
        })
    }

    fn replace(&mut self, mut generation: Generation, missed_ns: u64) {
        generation.carried.cpu_ns += missed_ns;
        (self.was_lost, self.is_lost) = (true, !generation.events.is_complete);
        (self.current, self.trial, self.deficit) = (generation, None, Deficit::default());
    }
}

/// Whether the new set is further ahead than two sets on the same threads can drift apart.
fn is_beyond_noise(lead: Counted, gain: Counted) -> bool {
    lead.cpu_ns > MILLISECOND_NS + gain.cpu_ns / 200 || lead.faults > 16 + gain.faults / 200
}
