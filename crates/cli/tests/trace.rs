//! `steptally run --trace`, on a real process tree.

mod common;

use steptally_accounting::action::Action;
use steptally_accounting::input::Input;
use steptally_accounting::trace::Trace;

use self::common::{Scratch, text};

/// It holds 40 MB in a shell variable and forks, so that page tables are worth a scan.
const SCRIPT: &str =
    r#"big=$(head -c 40000000 /dev/zero | tr "\0" x); for i in 1 2 3; do (copy=$big$i; :); done"#;

#[test]
fn a_trace_replays_to_the_runs_figures_and_requests_and_keeps_its_secrets() {
    let scratch = Scratch::new();
    let run = format!(
        "KEY=secret-value steptally run -q --dir records --json run.json --trace run.trace -- sh -c '{SCRIPT}' secret-argument"
    );
    let output = scratch.shell(&run).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let written = std::fs::read(scratch.path("run.trace")).unwrap();
    assert!(!text(&written).contains("secret") && text(&written).contains(r#""name":"sh""#));
    let trace = Trace::parse(&written).unwrap();
    let replay = trace.replay();

    let live: serde_json::Value =
        serde_json::from_slice(&std::fs::read(scratch.path("run.json")).unwrap()).unwrap();
    assert!(replay.record.memory.peak_max_bytes >= 40_000_000);
    assert_eq!(live["memory"], serde_json::json!(replay.record.memory));
    assert_eq!(live["cpu"], serde_json::json!(replay.record.cpu));

    // The scan at the very end is asked for by a query, and so has no action.
    let running = trace
        .inputs
        .iter()
        .take_while(|it| **it != Input::StopEnforcing);
    let started = running.filter_map(|input| match input {
        Input::ScanStarted { request, .. } => Some(Action::Scan(request.clone())),
        _ => None,
    });
    let asked = replay
        .actions
        .into_iter()
        .filter(|it| matches!(it, Action::Scan(_)));
    let (started, asked): (Vec<_>, Vec<_>) = (started.collect(), asked.collect());
    assert!(asked.starts_with(&started), "{asked:?}, but {started:?}");
}

#[test]
fn a_trace_that_cannot_be_written_is_refused_before_the_command_runs() {
    let scratch = Scratch::new();
    let run = "steptally run --dir records --trace missing/run.trace -- touch ran";
    let output = scratch.shell(run).output().unwrap();
    assert!(
        text(&output.stderr).contains("cannot write to missing/run.trace"),
        "{output:?}"
    );
    assert!(!output.status.success() && !scratch.path("ran").exists());
}

#[test]
fn a_full_disk_ends_the_trace_and_not_the_command() {
    let run = "steptally run -q --dir records --trace /dev/full -- sh -c 'exit 3'";
    let output = Scratch::new().shell(run).output().unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(
        text(&output.stderr).matches("the trace ends early").count() == 1,
        "{output:?}"
    );
}

#[test]
fn each_rank_writes_a_trace_of_its_own() {
    let scratch = Scratch::new();
    let run = "for rank in 0 1; do SLURM_JOB_ID=5 SLURMD_NODENAME=n SLURM_STEP_ID=0 SLURM_PROCID=$rank \
               SLURM_MEM_PER_NODE=100 steptally run -q --dir records --trace t -- true; done";
    assert!(scratch.shell(run).status().unwrap().success());
    for (file, rank) in [("t", 0), ("t.1", 1)] {
        let trace = Trace::parse(&std::fs::read(scratch.path(file)).unwrap()).unwrap();
        assert_eq!(trace.replay().record.tasks[0].task, rank);
    }
}
