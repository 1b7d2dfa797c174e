//! The innocent are never killed, and the guilty are.

use std::cell::Cell;

use steptally_core::limit::Limits;

use super::runner::{Family, Verdict, ensure, for_each_feature};
use crate::simulation::{Event, Feature, History, Job, Kernel, PAGE, Turn};

/// Long enough for a breach to be proven.
const CONFIRMATION: Turn = Turn::Pause(40);
/// A breach that lasts this long must have been caught.
const PATIENCE_MS: u64 = 30_000;

/// Plays the job alone.
fn rehearse(history: &History) -> Kernel {
    let mut kernel = Kernel::new(history.machine);
    for turn in &history.turns {
        match turn {
            Turn::Act(who, op) => kernel.act(*who, *op),
            Turn::InterruptedSample(_, _, ops) => ops.iter().for_each(|it| kernel.act(it.0, it.1)),
            Turn::Sample(_) | Turn::Scan(_) | Turn::Pause(_) => {}
        }
    }
    kernel
}

/// Each limit is the true peak itself, with no margin and no grace time. No history is excused.
fn play_innocent(history: &History) -> Result<Job, String> {
    let truth = rehearse(history);
    let limits = |step: usize| Limits {
        step_bytes: Some(truth.steps[step].peak.most_proven),
        job_bytes: Some(truth.job_peak.most_proven),
    };
    let mut job = Job::start(history.machine, limits);
    job.play(&history.turns, |_, _| ());
    job.play(&[Turn::Sample(0), CONFIRMATION], |_, _| ());
    ensure!(
        job.killed_steps() == 0,
        "killed at a true peak of {:?}",
        truth.job_peak
    );
    Ok(job)
}

fn innocent_is_spared(history: &History) -> Verdict {
    Ok(play_innocent(history)?.kernel().events)
}

/// `scripts/test-full` runs 100,000 of these.
#[test]
fn an_estimator_that_is_wrong_on_purpose_kills_nobody() {
    use Feature::*;
    let family = Family {
        always: &[MisledEstimator, CounterError, Pauses],
        sometimes: &[
            LazyFree,
            SharedMemory,
            OtherJobs,
            Swap,
            Vfork,
            NonDumpable,
            Unfound,
            Cgroup,
            LaggingCgroup,
            Steps,
            Interruptions,
        ],
        reaches: &[
            Event::CounterOff,
            Event::ForkWithLazyPages,
            Event::SharedPageSwappedIn,
            Event::SiblingHeard,
        ],
    };
    let (played, acquitted) = (Cell::new(0), Cell::new(0));
    family.check(3000, |history| {
        let job = play_innocent(history)?;
        let was_acquitted = job
            .samplers
            .iter()
            .any(|it| !it.record().acquittals.is_empty());
        played.set(played.get() + 1);
        acquitted.set(acquitted.get() + u32::from(was_acquitted));
        Ok(job.kernel().events)
    });
    let (played, acquitted) = (played.get(), acquitted.get());
    println!("{played} histories, no kill; a count acquitted {acquitted}");
    assert!(
        acquitted > played / 3,
        "the estimator was hardly ever wrong"
    );
}

/// Lets the job stand still until its kills are over, and checks whom they hit.
fn await_kills(job: &mut Job) -> Result<(), String> {
    for _ in 0..PATIENCE_MS / 100 {
        job.play(&[Turn::Pause(100)], |_, _| ());
        if job.killed_steps() > 0 {
            break;
        }
    }
    job.play(
        &[Turn::Pause(if job.samplers.len() > 1 { 1100 } else { 200 })],
        |_, _| (),
    );
    for sampler in &job.samplers {
        let strangers = &sampler.strangers_killed;
        ensure!(
            strangers.is_empty(),
            "step {} killed {strangers:?}",
            sampler.step
        );
        let mut processes = job.kernel().processes.iter();
        let is_alive =
            processes.any(|it| it.step == sampler.step && it.space.is_some() && !it.is_unfound);
        ensure!(
            is_alive != sampler.has_killed(),
            "step {} is alive: {is_alive}",
            sampler.step
        );
    }
    Ok(())
}

/// The first step ends a third over its limit, and stays so. The others have no limit.
fn guilty_is_killed(history: &History) -> Verdict {
    let bytes = rehearse(history).provable_bytes(0);
    if bytes == 0 {
        return Ok(Default::default());
    }
    let limit = bytes / 4 * 3;
    let limits = |step| Limits {
        step_bytes: (step == 0).then_some(limit),
        job_bytes: None,
    };
    let mut job = Job::start(history.machine, limits);
    job.play(&history.turns, |_, _| ());
    await_kills(&mut job)?;
    ensure!(
        job.samplers[0].has_killed(),
        "{bytes} bytes outlived a limit of {limit}: {:?}",
        job.samplers[0].tracker.account().memory().level().total
    );
    ensure!(job.killed_steps() == 1, "a step with no limit was killed");
    Ok(job.kernel().events)
}

for_each_feature!(
    an_innocent_history_is_never_killed,
    200,
    innocent_is_spared,
    (&[Pauses], &[])
);
for_each_feature!(
    a_guilty_history_is_killed,
    60,
    guilty_is_killed,
    (&[], &[Kill])
);

/// The job's limit falls to where each step is within it, and any one step's end is enough.
#[test]
fn a_joint_breach_kills_exactly_one_step() {
    let family = Family {
        always: &[Feature::Steps],
        sometimes: &[Feature::Cgroup, Feature::Vfork, Feature::Interruptions],
        reaches: &[Event::Kill, Event::JobLockTaken, Event::JobLockBusy],
    };
    family.check(150, |history| {
        let mut job = Job::start(history.machine, |_| Limits::default());
        job.play(&history.turns, |_, _| ());
        let sizes = || job.kernel().steps.iter().map(|it| it.now.bytes);
        let (total, largest) = (sizes().sum::<u64>(), sizes().max().unwrap());
        let limit = largest.max(total - sizes().min().unwrap());
        if total < limit + 2 * PAGE {
            return Ok(Default::default());
        }
        for step in 0..history.machine.steps {
            job.play(&[Turn::Sample(step)], |_, _| ());
        }
        job.change_limits(Limits {
            step_bytes: None,
            job_bytes: Some(limit),
        });
        await_kills(&mut job)?;
        let killed = job.killed_steps();
        ensure!(
            killed == 1,
            "{killed} steps were killed for {total} bytes under a limit of {limit}"
        );
        Ok(job.kernel().events)
    });
}

#[test]
fn the_same_inputs_give_the_same_actions() {
    use Feature::*;
    let family = Family {
        always: &[Steps, Pauses],
        sometimes: &[
            LazyFree,
            SharedMemory,
            OtherJobs,
            Swap,
            Vfork,
            NonDumpable,
            LaggingCgroup,
            Interruptions,
        ],
        reaches: &[
            Event::Kill,
            Event::PageTablesScanned,
            Event::SharedMemoryScanned,
        ],
    };
    family.check(100, |history| {
        let limits = |_| Limits {
            step_bytes: Some(40 * PAGE),
            job_bytes: Some(60 * PAGE),
        };
        let mut jobs = [(); 2].map(|()| Job::start(history.machine, limits));
        jobs.iter_mut()
            .for_each(|it| it.play(&history.turns, |_, _| ()));
        for (first, second) in jobs[0].samplers.iter().zip(&jobs[1].samplers) {
            ensure!(
                first.actions == second.actions,
                "step {} acted differently",
                first.step
            );
            ensure!(
                first.record() == second.record(),
                "step {} has two records",
                first.step
            );
        }
        Ok(jobs[0].kernel().events)
    });
}
