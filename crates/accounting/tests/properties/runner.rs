//! Runs a property over seeded histories, shrinks a failure, and checks what the histories reached.

use std::cell::RefCell;

use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};
use steptally_core::limit::Limits;

use crate::simulation::{Event, Events, Feature, History, Job, Kernel, Sampler, Turn, histories};

/// The events that the checked part of a history reached, or how the property broke.
pub type Verdict = Result<Events, String>;

/// Returns the message as an error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}
pub(super) use ensure;

/// A family of random histories.
#[derive(Debug, Clone, Copy)]
pub struct Family<'a> {
    pub always: &'a [Feature],
    pub sometimes: &'a [Feature],
    /// Each of these must happen in at least one history of fifty.
    pub reaches: &'a [Event],
}

impl Family<'_> {
    pub fn check(&self, cases: u32, property: impl Fn(&History) -> Verdict) {
        let cases = std::env::var("PROPTEST_CASES").map_or(cases, |it| it.parse().unwrap());
        let mut runner = TestRunner::new(Config {
            rng_seed: RngSeed::Fixed(10538),
            failure_persistence: None,
            max_shrink_iters: 10_000,
            cases,
            ..Config::default()
        });
        let reached = RefCell::new(Vec::new());
        let result = runner.run(&histories(self.always, self.sometimes), |history| {
            reached
                .borrow_mut()
                .push(property(&history).map_err(TestCaseError::fail)?);
            Ok(())
        });
        if let Err(TestError::Fail(reason, history)) = result {
            let history = shrunk(history, |it| property(it).is_err());
            let reason = property(&history).err().unwrap_or(reason.to_string());
            panic!("{reason}\n{:?}\n{:?}", history.machine, history.turns);
        }
        result.unwrap();
        for event in self.reaches {
            let count = reached.borrow().iter().filter(|it| it.has(*event)).count();
            assert!(
                count * 50 >= cases as usize,
                "{event:?} happened in only {count} of {cases} histories"
            );
        }
    }
}

/// Proptest tries to drop each turn only once, though dropping one can make another needless.
fn shrunk(mut history: History, fails: impl Fn(&History) -> bool) -> History {
    while let Some(simpler) = simplifications(&history).into_iter().find(&fails) {
        history = simpler;
    }
    history
}

fn simplifications(history: &History) -> Vec<History> {
    let mut simpler = Vec::new();
    for (index, turn) in history.turns.iter().enumerate() {
        let mut replace = |turns: Vec<Turn>| {
            let mut copy = history.clone();
            copy.turns.splice(index..=index, turns);
            simpler.push(copy);
        };
        replace(Vec::new());
        match *turn {
            Turn::Act(who, op) => (0..who.min(12)).for_each(|it| replace(vec![Turn::Act(it, op)])),
            Turn::InterruptedSample(step, first, ref ops) => {
                let acts = ops.iter().map(|(who, op)| Turn::Act(*who, *op));
                replace(acts.chain([Turn::Sample(step)]).collect());
                for dropped in 0..ops.len() {
                    let rest = [&ops[..dropped], &ops[dropped + 1..]].concat();
                    replace(vec![Turn::InterruptedSample(step, first, rest)]);
                }
            }
            _ => {}
        }
    }
    simpler
}

/// Plays a history with no limits and then samples each step. `check` follows every sample.
pub fn watch(
    history: &History,
    mut check: impl FnMut(&Kernel, &Sampler) -> Result<(), String>,
) -> Result<Job, String> {
    let mut job = Job::start(history.machine, |_| Limits::default());
    let last: Vec<Turn> = (0..history.machine.steps).map(Turn::Sample).collect();
    let mut result = Ok(());
    for turns in [&history.turns, &last] {
        job.play(turns, |kernel, sampler| {
            if result.is_ok() {
                result = check(kernel, sampler);
            }
        });
    }
    result.map(|()| job)
}

pub fn with_perf(history: &History, has_perf: bool) -> History {
    let mut history = history.clone();
    history.machine.has_perf = has_perf;
    history
}

pub const PLAIN: Family = Family {
    always: &[],
    sometimes: &[],
    reaches: &[Event::CopyOnWrite, Event::PageTablesScanned],
};

/// Makes a module of tests with one for each feature, and one for features in combination.
macro_rules! for_each_feature {
    ($name:ident, $cases:expr, $property:expr, $also:expr) => {
        mod $name {
            use super::*;
            use crate::simulation::{Event::*, Feature::*};

            for_each_feature! { @tests $cases, $property, $also;
                plain: [] [] [CopyOnWrite, PageTablesScanned]
                lazy_free: [LazyFree] [Cgroup] [LazyPageReused, LazyPageReclaimed]
                shared_memory: [SharedMemory] [Cgroup] [SharedMemoryMapped, TmpfsFileWritten, SharedMemoryFreed, SharedMemoryScanned]
                other_jobs: [OtherJobs] [SharedMemory, Cgroup] [OtherJobsObjectMapped, OtherJobsObjectFreed]
                swap: [Swap] [Cgroup] [SwapOut, SwapIn]
                vfork: [Vfork] [Cgroup] [GuestRead]
                non_dumpable: [NonDumpable] [Cgroup] [PageTablesRefused]
                unfound: [Unfound] [Cgroup] [UnfoundFork]
                counter_error: [CounterError] [Cgroup] [CounterOff]
                cgroup: [Cgroup] [] [CacheFilled]
                lagging_cgroup: [LaggingCgroup] [] [BreakdownLagged]
                steps: [Steps] [Cgroup] [SiblingHeard]
                steps_with_shared_memory: [Steps, SharedMemory] [Cgroup] [SiblingsObjectMapped]
                interrupted: [Interruptions] [Cgroup] [SampleInterrupted]
                combined: [] [
                    LazyFree, SharedMemory, OtherJobs, Swap, Vfork, NonDumpable, Unfound,
                    CounterError, Cgroup, LaggingCgroup, Steps, Interruptions, Pauses
                ] [SwapOut, GuestRead, SharedMemoryMapped, SiblingHeard]
            }
        }
    };
    (@tests $cases:expr, $property:expr, $also:expr; $($test:ident: $always:tt $sometimes:tt $reaches:tt)+) => {$(
        #[test]
        fn $test() {
            let (always, reaches): (&[_], &[_]) = $also;
            let family = crate::properties::runner::Family {
                always: &[&$always[..], always].concat(),
                sometimes: &$sometimes,
                reaches: &[&$reaches[..], reaches].concat(),
            };
            family.check($cases, $property);
        }
    )+};
}
pub(super) use for_each_feature;
