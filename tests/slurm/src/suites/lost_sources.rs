//! Sources that are lost while a step runs: perf after a setuid exec, and processes behind hidepid.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use anyhow::{Result, ensure};

use crate::case::{Case, case};
use crate::job::{self, Attached, Ended, ROOMY};
use crate::process::{Output, quoted, stdout_of};
use crate::report::Report;
use crate::rig;
use crate::truth::Truth;

const PERF_LOST: &str = "out of perf's sight";
const HIDDEN: &str = "some processes were hidden";

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_starter_beside_a_busy_process_is_noticed),
        case!(ping_pong_is_no_loss),
        case!(run_notices_a_starter),
        case!(a_hidden_starters_children_count_once),
        case!(a_hidden_process_is_killed_with_the_rest),
    ];
    for mode in ["fork", "exec"] {
        let name = format!("perf_is_replaced_after_a_starters_{mode}");
        cases.push(Case::new(&name, move || perf_is_replaced(mode)));
    }
    for (hidepid, mode) in [(2, "fork"), (2, "stay"), (1, "stay")] {
        let name = format!("a_runaway_behind_hidepid_{hidepid}_and_{mode}_is_killed");
        cases.push(Case::new(&name, move || a_runaway_is_killed(hidepid, mode)));
    }
    cases
}

/// The start of a command line. The setuid copy is in the cluster's own /run, and goes with it.
fn starter(mode: &str) -> String {
    const PATH: &str = "/run/setuid-workload";
    static INSTALLED: LazyLock<Result<()>> = LazyLock::new(|| {
        // Not by this process: a fork of another case could inherit the file, open for writing.
        let mut copy = Command::new("cp");
        copy.args([&stdout_of("sh -c 'command -v workload'")?, PATH]);
        ensure!(copy.status()?.success(), "cannot copy the workload");
        Ok(fs::set_permissions(
            PATH,
            fs::Permissions::from_mode(0o4755),
        )?)
    });
    INSTALLED.as_ref().expect("a setuid starter");
    format!("{PATH} starter {mode}")
}

/// Lets `brief-unwaited` start its children once the running job's report names the loss. A
/// step that its cgroups count has nothing to lose.
fn finish_when_noticed(mut job: Attached) -> Result<Ended> {
    job.process.expect("at running")?;
    if !rig::cgroups_replace_perf() {
        job::report_when(&job.id, |it| it.expect_note(PERF_LOST))?;
    }
    let job = job.finish()?.completed()?;
    let has_lost = job.report.expect_note(PERF_LOST).is_ok();
    ensure!(
        has_lost != rig::cgroups_replace_perf(),
        "{:?}",
        job.report.notes
    );
    Ok(job)
}

fn perf_is_replaced(mode: &str) -> Result<()> {
    let command = format!("{} workload brief-unwaited", starter(mode));
    let job = finish_when_noticed(Attached::srun(ROOMY, &command)?)?;
    job.truth()?.expect_cpu(&job.report.cpu_of_work())?;
    if rig::cgroups_replace_perf() {
        return Ok(());
    }
    let has_cgroup_cpu = job.report.node()?.used("cgroup_cpu");
    job.report.expect_note(if has_cgroup_cpu {
        "CPU time is the cgroup's own count"
    } else {
        "CPU time is a lower bound"
    })
}

fn a_starter_beside_a_busy_process_is_noticed() -> Result<()> {
    let script = format!(
        "while :; do :; done & {} workload brief-unwaited; kill $!",
        starter("exec")
    );
    finish_when_noticed(Attached::start(&format!("srun {ROOMY}"), &script)?).map(drop)
}

fn ping_pong_is_no_loss() -> Result<()> {
    let job = job::srun(&format!("{ROOMY} -c2"), "workload ping-pong")?.completed()?;
    let notes = &job.report.notes;
    ensure!(!notes.iter().any(|it| it.contains(PERF_LOST)), "{notes:?}");
    job.truth()?.expect_cpu(&job.report.cpu_of_work())
}

fn run_notices_a_starter() -> Result<()> {
    let (_, report) = job::measure("", &format!("{} workload unwaited", starter("fork")))?;
    report.expect_outcome("completed")?;
    report.expect_note(if rig::users_may_use_perf() {
        PERF_LOST
    } else {
        "perf counters are not available"
    })
}

/// Runs a script under `steptally run`, as the user, with a /proc of its own.
fn run_behind_hidepid(hidepid: u32, option: &str, script: &str) -> Result<(Output, Report)> {
    let (json, patience) = (rig::fresh_path("json"), rig::PATIENCE.as_secs());
    let inside = format!(
        "mount -t proc -o hidepid={hidepid} proc /proc && \
         exec timeout {patience} as-user steptally run --json {json} {option} -- sh -c {}",
        quoted(script)
    );
    // This returns only when every process that has the output has ended, hidden or not.
    let ended = Command::new("unshare")
        .args(["--mount", "sh", "-c", &inside])
        .stdin(Stdio::null())
        .output()?;
    let output = Output {
        status: ended.status,
        stdout: String::from_utf8_lossy(&ended.stdout).into(),
        stderr: String::from_utf8_lossy(&ended.stderr).into(),
    };
    Ok((output, Report::parse(&rig::read(json))?))
}

fn a_runaway_is_killed(hidepid: u32, mode: &str) -> Result<()> {
    let starter = starter(mode);
    let script = format!("{starter} workload hold 400 sleep 100; echo survived");
    let (output, report) = run_behind_hidepid(hidepid, "--mem 200M", &script)?;
    report.expect_outcome("over_limit")?;
    ensure!(!output.stdout.contains("survived"), "{output}");
    report.expect_note(HIDDEN)
}

fn a_hidden_process_is_killed_with_the_rest() -> Result<()> {
    let script = "workload undumpable | { read -r _; workload hold 400 sleep 100; }";
    let (output, report) = run_behind_hidepid(2, "--mem 200M", script)?;
    report.expect_outcome("over_limit")?;
    ensure!(!output.stderr.contains("survived"), "{output}");
    report.expect_note(HIDDEN)
}

fn a_hidden_starters_children_count_once() -> Result<()> {
    let script = format!("{} sh -c 'workload serial; sleep 1'; true", starter("stay"));
    let (output, report) = run_behind_hidepid(2, "", &script)?;
    report.expect_note(HIDDEN)?;
    Truth::in_turn(&output.succeeded()?.stdout)?.expect_cpu(&report.cpu)
}
