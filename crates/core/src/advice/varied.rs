//! Advice for runs whose work varies: those of one rule of a workflow, or any that get retries.

use super::cpus::{self, Plan};
use super::output::{Advice, Attempt, Settings, time_option};
use super::run::Run;
use super::{time, varied_memory};

/// Idle threads and bursts vary from run to run, so the CPUs need not suit the rare run's.
const COVERED_CPU_TENTHS: usize = 9;

/// One of `runs` at least has finished.
pub(super) fn advise(
    runs: &[&Run],
    latest: &Run,
    settings: &Settings,
    advice: &mut Advice,
) -> Option<()> {
    let mut others = Advice::default();
    let plan = plan_cpus(runs, latest, settings, &mut others)?;
    let seconds = time::for_attempts(runs, latest, settings, &mut others);
    let requests = varied_memory::advise(runs, latest, &plan, settings, advice)?;
    let attempts = requests
        .into_iter()
        .enumerate()
        .map(|(at, memory)| Attempt {
            memory,
            time_seconds: seconds.get(at).copied(),
        });
    advice.attempts = attempts.collect();
    advice.options.extend(others.options);
    advice
        .options
        .extend(seconds.first().copied().map(time_option));
    advice.worthwhile_options.clone_from(&advice.options);
    advice.reasons.extend(others.reasons);
    advice.warnings.extend(others.warnings);
    advice.time_seconds = seconds.first().copied().or(latest.time_limit_seconds());
    plan.describe(advice);
    advice.has_cpus_per_task = cpus::are_per_task(&latest.profile.layout);
    Some(())
}

fn plan_cpus(
    runs: &[&Run],
    latest: &Run,
    settings: &Settings,
    advice: &mut Advice,
) -> Option<Plan> {
    let finished = runs.iter().copied().filter(|it| it.has_finished());
    let mut wanted = Vec::from_iter(finished.map(|it| (wanted_cpus(it, settings), it)));
    let place = (wanted.len() * COVERED_CPU_TENTHS / 10).min(wanted.len().checked_sub(1)?);
    let usual = *wanted.select_nth_unstable_by_key(place, |it| it.0).1;
    // With fewer than it kept busy, a run would be slower, and might pass its time limit.
    let busiest = runs
        .iter()
        .map(|it| (busy_cpus(it), *it))
        .max_by_key(|it| it.0)?;
    let (cpus_per_task, run) = if busiest.0 > usual.0 { busiest } else { usual };
    let layout = &latest.profile.layout;
    let plan = Plan::with_cpus(layout, cpus_per_task);
    cpus::set_options(&plan, layout, advice);
    let own = &run.profile.layout;
    cpus::explain(
        run,
        &Plan::with_cpus(own, cpus_per_task),
        own,
        settings,
        advice,
    );
    Some(plan)
}

fn wanted_cpus(run: &Run, settings: &Settings) -> u32 {
    cpus::plan(run, &run.profile.layout, settings).cpus_per_task
}

/// How many of its CPUs each task had work for, by its CPU time.
pub(super) fn busy_cpus(run: &Run) -> u32 {
    let used = run
        .profile
        .cpus
        .used_on_node
        .div_ceil(run.memory.tasks_on_node.max(1));
    used.min(run.profile.layout.cpus_per_task)
}
