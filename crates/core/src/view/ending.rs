//! How a job ended, where memory was not the cause.

use crate::label::{counted, job_label, outcome_label, step_label};
use crate::name::printable;
use crate::record::{Outcome, Record, State, Task};
use crate::report::{Report, Step};
use crate::units::time;
use crate::verdict::slurm_kill;

const MOST_STEPS: usize = 3;
const SIGKILL: u8 = 9;

/// The job's outcome in a word or two, or Slurm's state where that says more.
pub fn end_label(report: &Report) -> &'static str {
    match (report.state, report.outcome) {
        (_, Outcome::OverLimit | Outcome::KernelOom) => outcome_label(report.outcome),
        (_, Outcome::Failed | Outcome::Cancelled)
            if report.records().any(|it| slurm_kill(it).is_some()) =>
        {
            "killed by OverMemoryKill"
        }
        (State::Suspended, _) => "suspended",
        (State::Preempted, _) => "preempted",
        (State::Requeued, _) => "requeued",
        (State::NodeFail | State::BootFail, _) => "ended by a node's failure",
        (_, outcome) => outcome_label(outcome),
    }
}

/// Sentences on the job's end, and on the steps that failed along the way.
pub fn ending(report: &Report) -> Vec<String> {
    let is_memorys_doing = match report.outcome {
        Outcome::OverLimit | Outcome::KernelOom => report.state != State::Timeout,
        Outcome::Running | Outcome::Timeout => false,
        _ => report.records().any(|it| slurm_kill(it).is_some()),
    };
    if is_memorys_doing {
        return Vec::new();
    }
    let mut lines = Vec::from_iter(by_slurm(report));
    if lines.is_empty() || report.outcome == Outcome::Running {
        let failed =
            (report.steps.iter()).filter(|it| it.outcome == Outcome::Failed && !it.is_watcher());
        lines.extend(failed.clone().take(MOST_STEPS).filter_map(failure));
        let more = failed.count().saturating_sub(MOST_STEPS) as u64;
        lines.extend(
            (more > 0).then(|| format!("{} failed too", counted(more, "more step", "more steps"))),
        );
    }
    let has_script = report.steps.iter().any(|it| it.step == "batch");
    if report.state == State::Failed && !has_script && !report.job.is_one_step {
        let whose = match report.job.component {
            Some(_) => "the heterogeneous job's script or command",
            None => "the command that salloc ran",
        };
        lines.extend(commands_end(report).map(|it| format!("{whose} {}", fate(&it))));
    }
    if report.state == State::Preempted && exit_status(report).as_deref() == Some("code 0") {
        lines.push("it exited with code 0 all the same, so its work may be done".into());
    }
    lines
}

/// The exit status of the script, or else the worst of any task: `code 1`, `signal 9 (SIGKILL)`.
pub fn exit_status(report: &Report) -> Option<String> {
    let has_script = report.steps.iter().any(|it| it.step == "batch");
    let steps = report.steps.iter().filter(|it| !it.is_watcher());
    let deciding = steps.filter(|it| !has_script || it.step == "batch");
    let tasks = deciding.flat_map(|it| &it.nodes).flat_map(|it| &it.tasks);
    let command = commands_end(report);
    let tasks = tasks.filter(|_| command.is_none()).chain(&command);
    match tasks.map(|it| (it.signal, it.exit_code)).max()? {
        _ if report.outcome == Outcome::Running => None,
        (Some(signal), _) => Some(signal_label(signal)),
        (None, code) => Some(format!("code {}", code?)),
    }
}

/// How the job's command ended, where only Slurm knows.
fn commands_end(report: &Report) -> Option<Task> {
    let slurm = report.slurm.as_ref()?;
    slurm.exit_code.or(slurm.signal).map(|_| Task {
        exit_code: slurm.exit_code,
        signal: slurm.signal,
        ..Task::default()
    })
}

fn by_slurm(report: &Report) -> Option<String> {
    let slurm = report.slurm.clone().unwrap_or_default();
    let (id, ran) = (job_label(&report.job), time(report.elapsed_seconds));
    let asked = report
        .records()
        .find_map(|it| it.request.as_ref()?.time_seconds);
    let limit = slurm.time_limit_seconds.or(asked);
    let limit = limit.map_or(String::new(), |it| format!(" of {}", time(it as f64)));
    Some(match report.state {
        State::Timeout if report.outcome == Outcome::Completed => {
            format!("it finished just after its time limit{limit}, so Slurm calls it TIMEOUT")
        }
        State::Timeout if report.steps.is_empty() => {
            format!("Slurm ended it at its time limit{limit}")
        }
        State::Timeout => format!(
            "Slurm ended it at its time limit{limit}; steptally advise {id} gives a --time to try"
        ),
        State::Deadline => "Slurm ended it at its --deadline".into(),
        // A task that a signal has killed is enough for srun to give its job up as cancelled.
        State::Cancelled if report.outcome != Outcome::Cancelled => return None,
        State::Cancelled => format!(
            "it was cancelled after {ran}, as with scancel; sacct -X -j {id} -o State%30 says by whom"
        ),
        State::Preempted => format!(
            "Slurm preempted it after {ran}, to make room for a job of higher priority. \
             That is no fault of the job's"
        ),
        State::NodeFail | State::BootFail => format!(
            "Slurm ended it after {ran} because {} failed. That is no fault of the job's",
            slurm
                .failed_node
                .map_or("one of its nodes".into(), |it| format!(
                    "node {}",
                    printable(&it)
                ))
        ),
        State::Requeued => {
            format!("Slurm stopped this run after {ran} and put the job back in the queue")
        }
        State::Suspended => {
            "Slurm has suspended it; it holds its memory until it is resumed".into()
        }
        State::Unknown => format!("how it ended is not on record; sacct -X -j {id} may say"),
        _ => return None,
    })
}

fn failure(step: &Step) -> Option<String> {
    let tasks = step
        .nodes
        .iter()
        .flat_map(|it| it.tasks.iter().map(move |task| (it, task)));
    let failed = tasks
        .clone()
        .filter(|(_, it)| it.signal.is_some() || it.exit_code > Some(0));
    // Slurm kills the other tasks once one has failed, so SIGKILL and SIGTERM say least.
    let is_consequence = |it: &Task| matches!(it.signal, Some(SIGKILL | 15));
    let Some((record, task)) = failed
        .clone()
        .min_by_key(|(_, it)| (is_consequence(it), it.task))
    else {
        return Some(format!(
            "{} failed before its tasks had run",
            step_label(step.nodes.first()?)
        ));
    };
    let others = match failed.count() - 1 {
        0 => String::new(),
        count => format!(
            ". {} failed too",
            counted(count as u64, "other task", "other tasks")
        ),
    };
    Some(format!(
        "{} {}{others}",
        subject(record, task, tasks.count()),
        fate(task)
    ))
}

fn subject(record: &Record, task: &Task, task_count: usize) -> String {
    match (record.step.as_str(), task_count) {
        ("batch", _) => "the batch script".into(),
        (_, 1) => step_label(record),
        _ => format!("task {} of {}", task.task, step_label(record)),
    }
}

fn fate(task: &Task) -> String {
    let cause = |signal| signal_facts(signal).map_or(String::new(), |(_, it)| format!(": {it}"));
    match (task.signal, task.exit_code.unwrap_or_default()) {
        (Some(signal), _) => format!("was ended by {}{}", signal_label(signal), cause(signal)),
        (_, 126) => "exited with code 126, a shell's code for a command that it may not run".into(),
        (_, 127) => "exited with code 127, a shell's code for a command that it cannot find".into(),
        (_, code @ 129..) if signal_facts(code - 128).is_some() => format!(
            "exited with code {code}, a shell's code for a command that was ended by {}{}",
            signal_label(code - 128),
            cause(code - 128)
        ),
        (_, code) => format!("exited with code {code}. The job's own output should say why"),
    }
}

fn signal_label(signal: u8) -> String {
    let name = signal_facts(signal).map_or(String::new(), |(name, _)| format!(" ({name})"));
    format!("signal {signal}{name}")
}

/// Linux's numbers, which x86-64, aarch64 and POWER share.
fn signal_facts(signal: u8) -> Option<(&'static str, &'static str)> {
    Some(match signal {
        1 => ("SIGHUP", "its terminal or its connection closed"),
        2 => ("SIGINT", "it was interrupted, as with Ctrl-C"),
        3 => ("SIGQUIT", "it was told to quit, as with Ctrl-\\"),
        4 => (
            "SIGILL",
            "it ran an instruction that this CPU lacks, as a program built for another CPU does",
        ),
        6 => (
            "SIGABRT",
            "the program stopped itself, as after a failed assertion or a failed allocation",
        ),
        7 => (
            "SIGBUS",
            "a file that it had mapped was cut short, or its file system was full",
        ),
        8 => ("SIGFPE", "an arithmetic error, such as a division by zero"),
        SIGKILL => (
            "SIGKILL",
            "a person or a program killed it, and nothing shows that memory was the reason",
        ),
        10 => (
            "SIGUSR1",
            "it was sent that signal, as by --signal, and does not catch it",
        ),
        11 => (
            "SIGSEGV",
            "the program crashed on a bad address, or ran out of stack (ulimit -s)",
        ),
        12 => (
            "SIGUSR2",
            "it was sent that signal, as by --signal, and does not catch it",
        ),
        13 => ("SIGPIPE", "it wrote to a pipe that nothing read any more"),
        14 => ("SIGALRM", "a timer of its own ran out"),
        15 => (
            "SIGTERM",
            "it was told to stop, as by scancel, by kill or at its srun's own --time",
        ),
        24 => ("SIGXCPU", "it reached its limit of CPU time (ulimit -t)"),
        25 => (
            "SIGXFSZ",
            "it reached its limit on a file's size (ulimit -f)",
        ),
        _ => return None,
    })
}
