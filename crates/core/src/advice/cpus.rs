//! The figure for `--cpus-per-task`.

use super::output::Advice;
use super::run::Run;
use crate::label::counted;

pub(super) fn advise(runs: &[Run], advice: &mut Advice) -> Option<()> {
    let need = &runs.iter().max_by_key(|it| it.cpus.per_task)?.cpus;
    let cpus = counted(need.per_task.into(), "CPU", "CPUs");
    let who = match need.tasks {
        0 | 1 => "as one task, it".to_owned(),
        tasks => format!("each of {tasks} tasks"),
    };
    let comparison = match need.allocated_per_task {
        Some(had) if had > need.per_task => format!(" of the {had} it had; more would sit idle"),
        Some(had) if had < need.per_task => format!(", though it was given only {had}"),
        Some(2..) => ", all that it had; more may make it faster".to_owned(),
        _ => String::new(),
    };
    advice.cpus_per_task = need.per_task;
    advice.reasons.push(format!(
        "CPUs: {who} kept {:.1} busy on average, and had use for {cpus}{comparison}",
        need.mean_busy
    ));
    if need.per_task > 1 && need.serial_share >= 0.25 {
        advice.warnings.push(format!(
            "it was serial for {:.0}% of the time, when all CPUs but one sit idle; \
             that part could be a job of its own",
            100.0 * need.serial_share
        ));
    }
    Some(())
}
