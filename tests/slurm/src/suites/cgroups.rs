//! The cgroup that steptally makes, and doing without one.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::case::{Case, Need, case};
use crate::job::{self, Attached, ROOMY};
use crate::node::Log;
use crate::process::{self, quoted};
use crate::report::{Node, Report};
use crate::rig::{self, OWN_CGROUP, PATIENCE, eventually};
use crate::slurm::as_admin_reading;
use crate::truth::Truth;

/// v1 hierarchies are listed before v2.
const SAY_CGROUP: &str = "echo in $(sed -En 's/^(.*:memory|0:)://p' /proc/self/cgroup | head -1)";
/// On v2 only the root can have processes as well as a cgroup of ours.
const NESTING: Need = Need {
    what: "a v1 memory hierarchy",
    is_met: || !(rig::GUEST.is_met)(),
};

pub fn cases() -> Vec<Case> {
    let own = [
        case!(the_tasks_alone_are_in_it_until_the_end),
        case!(a_leftover_process_does_not_keep_it),
        case!(a_dead_steps_is_cleared_and_a_live_ones_is_not).alone(),
        case!(a_step_that_is_moved_out_falls_back_on_proc),
        case!(cgroup_off_makes_none).alone(),
        case!(an_outer_limit_holds_and_its_kill_is_explained)
            .needs(NESTING)
            .alone(),
        case!(run_makes_one_as_root).needs(NESTING),
        case!(run_as_a_user_says_why_it_has_none),
        case!(run_uses_a_steps_cgroup_that_is_its_alone),
        case!(run_gives_up_a_cgroup_that_a_stranger_enters),
    ];
    let mut cases = Vec::from(own.map(|it| it.needs(OWN_CGROUP)));
    cases.push(case!(the_record_the_report_and_doctor_name_the_cgroup));
    cases
}

/// The memory cgroup that slurmd is in: the cluster's own, or the root of the guest's v2.
fn top() -> &'static Path {
    Path::new(if (NESTING.is_met)() {
        "/sys/fs/cgroup/memory"
    } else {
        "/sys/fs/cgroup"
    })
}

fn expect_cgroup(node: &Node, kind: &str, reason: &str) -> Result<()> {
    let cgroup = node.cgroup.as_ref().context("the record names no cgroup")?;
    ensure!(
        cgroup.kind == kind && cgroup.reason.as_deref().unwrap_or("").contains(reason),
        "{cgroup:?} is not {kind} ({reason})"
    );
    Ok(())
}

/// Starts a job, and gives the folder of its first task's memory cgroup.
fn start(options: &str, script: &str) -> Result<(Attached, PathBuf)> {
    let launcher = format!("srun {ROOMY} {options}");
    let mut job = Attached::start(&launcher, &format!("{SAY_CGROUP}; {script}"))?;
    let folder = top().join(job.process.expect("in /")?);
    Ok((job, folder))
}

fn members(folder: &Path) -> Vec<String> {
    let list = rig::read(folder.join("cgroup.procs"));
    list.lines().map(String::from).collect()
}

fn expect_removed(folder: &Path) -> Result<()> {
    eventually(PATIENCE, || {
        ensure!(!folder.exists(), "{} is left", folder.display());
        Ok(())
    })
}

fn the_record_the_report_and_doctor_name_the_cgroup() -> Result<()> {
    let job = job::srun(ROOMY, "true")?.completed()?;
    let kind = rig::memory_cgroup();
    let reason = if kind == "none" { "hierarchy" } else { "" };
    expect_cgroup(job.report.node()?, &kind, reason)?;
    let (reported, foreseen) = match kind.as_str() {
        "slurm" => ("in Slurm's cgroup", "in Slurm's cgroup"),
        "steptally" => (
            "a cgroup that steptally made",
            "only measures, in /sys/fs/cgroup",
        ),
        _ => ("from /proc", "worked out from /proc"),
    };
    let report = process::stdout_of(&format!("steptally report {}", job.id))?;
    ensure!(report.contains(reported), "{report}");
    let diagnosis = process::run("steptally doctor --json")?.stdout;
    ensure!(diagnosis.contains(foreseen), "{diagnosis}");
    Ok(())
}

fn the_tasks_alone_are_in_it_until_the_end() -> Result<()> {
    let (mut job, folder) = start("-N1 -n3", "echo pid $$; exec cat")?;
    let mut tasks = Vec::new();
    for _ in 0..3 {
        tasks.push(job.process.expect("pid ")?);
    }
    eventually(PATIENCE, || {
        let mut members = members(&folder);
        members.sort();
        tasks.sort();
        ensure!(members == tasks, "it holds {members:?}, not {tasks:?}");
        Ok(())
    })?;
    ensure!(folder.parent() == Some(top()), "{folder:?}");
    ensure!(fs::metadata(&folder)?.mode() & 0o777 == 0o711);
    let name = if (NESTING.is_met)() {
        "memory.limit_in_bytes"
    } else {
        "memory.max"
    };
    let limit = process::stdout_of(&format!("cat {}", folder.join(name).display()))?;
    ensure!(
        limit == "max" || limit.parse::<u64>()? > 1 << 60,
        "its limit is {limit}"
    );
    expect_cgroup(job.finish()?.completed()?.report.node()?, "steptally", "")?;
    expect_removed(&folder)
}

/// The process is not the job's, as Slurm would kill that.
fn a_leftover_process_does_not_keep_it() -> Result<()> {
    let (job, folder) = start("", "exec cat")?;
    let leftover = process::Process::start("cat")?;
    fs::create_dir(folder.join("below"))?;
    fs::write(
        folder.join("below/cgroup.procs"),
        leftover.pid().to_string(),
    )?;
    job.finish()?.completed()?;
    expect_removed(&folder)?;
    ensure!(members(top()).contains(&leftover.pid().to_string()));
    leftover.finish()?.succeeded().map(drop)
}

fn a_dead_steps_is_cleared_and_a_live_ones_is_not() -> Result<()> {
    let (live, live_folder) = start("", "exec cat")?;
    // All that a killed slurmstepd leaves: a folder that nobody has locked, and its processes.
    let (dead, foreign) = (
        top().join("steptally-step-9.0-dead"),
        top().join("steptally.service"),
    );
    let orphan = process::Process::start("cat")?;
    fs::create_dir(&dead)?;
    fs::create_dir(&foreign)?;
    fs::write(dead.join("cgroup.procs"), orphan.pid().to_string())?;
    eventually(PATIENCE, || {
        job::srun(ROOMY, "true")?.completed()?;
        ensure!(!dead.exists(), "the dead step's cgroup is left");
        Ok(())
    })?;
    fs::remove_dir(foreign).context("another's cgroup was removed")?;
    ensure!(members(top()).contains(&orphan.pid().to_string()));
    ensure!(
        !members(&live_folder).is_empty(),
        "a live step lost its own"
    );
    expect_cgroup(live.finish()?.completed()?.report.node()?, "steptally", "")
}

/// As systemd does to a unit without `Delegate=yes` when it reloads.
fn a_step_that_is_moved_out_falls_back_on_proc() -> Result<()> {
    let script = format!("echo pid $$; read go; exec {} hold 200", rig::workload());
    let (mut job, folder) = start("", &script)?;
    let pid = job.process.expect("pid ")?;
    let log = Log::from_now();
    fs::write(top().join("cgroup.procs"), &pid)?;
    log.expect(&format!("process {pid} was moved out"))?;
    job.process.send_line("")?;
    let job = job.finish()?.completed()?;
    job.truth()?.expect_within_bounds(&job.report.memory)?;
    let node = job.report.node()?;
    expect_cgroup(node, "none", "moved out")?;
    ensure!(node.caveats.iter().any(|it| it.code == "cgroup_lost"));
    expect_removed(&folder)
}

fn cgroup_off_makes_none() -> Result<()> {
    rig::with_plugin_options("cgroup=off", || {
        let (job, folder) = start("", "true")?;
        ensure!(folder == top(), "the task is in {folder:?}");
        let job = job.finish()?.completed()?;
        expect_cgroup(job.report.node()?, "none", "cgroup=off")
    })
}

/// Runs a shell script as root in a new cgroup with this limit, and removes that cgroup.
fn in_new_cgroup(name: &str, limit: &str, script: &str) -> Result<String> {
    let folder = top().join(name);
    fs::create_dir(&folder)?;
    fs::write(folder.join("memory.limit_in_bytes"), limit)?;
    let enter = format!("echo $$ >{}/cgroup.procs", folder.display());
    let output = as_admin_reading(&format!(
        "sh -c {} || true",
        quoted(&format!("{enter}; {script}"))
    ))?;
    fs::remove_dir(&folder).context("a cgroup is left below it")?;
    Ok(output)
}

fn an_outer_limit_holds_and_its_kill_is_explained() -> Result<()> {
    let json = rig::fresh_path("json");
    let script = format!("exec steptally run --json {json} -- workload hold 600 2>/dev/null");
    in_new_cgroup("limited", "200M", &script)?;
    let text = rig::read(json);
    let report = Report::parse(&text)?;
    expect_cgroup(report.node()?, "steptally", "")?;
    report.expect_outcome("kernel_oom")?;
    ensure!(text.contains(r#""scope":"parent""#), "{text}");
    Ok(())
}

fn run_makes_one_as_root() -> Result<()> {
    for (option, kind, reason) in [("auto", "steptally", ""), ("off", "none", "--cgroup off")] {
        let json = rig::fresh_path("json");
        let script = format!(
            "steptally run -q --cgroup {option} --json {json} -- sh -c {}",
            quoted(SAY_CGROUP)
        );
        let said = in_new_cgroup("roots", "-1", &script)?;
        let is_in_ours = said.starts_with("in /roots/steptally-run-");
        ensure!(is_in_ours == (kind == "steptally"), "{option}: {said}");
        expect_cgroup(Report::parse(&rig::read(json))?.node()?, kind, reason)?;
    }
    Ok(())
}

fn run_as_a_user_says_why_it_has_none() -> Result<()> {
    let (_, report) = job::measure("", "true")?;
    expect_cgroup(report.node()?, "none", "Permission denied")
}

fn run_uses_a_steps_cgroup_that_is_its_alone() -> Result<()> {
    let json = rig::fresh_path("json");
    let run = format!(
        "steptally run --json {json} -- {} hold 200",
        rig::workload()
    );
    // A shell that waits for steptally is a stranger to it.
    for (script, kind, reason) in [
        (format!("exec {run}"), "inherited", ""),
        (format!("{run}; true"), "none", "other processes"),
    ] {
        let job = start("", &script)?.0.finish()?.completed()?;
        let report = Report::parse(&rig::read(&json))?;
        expect_cgroup(report.node()?, kind, reason)?;
        Truth::in_turn(&job.output.stdout)?.expect_within_bounds(&report.memory)?;
    }
    Ok(())
}

fn run_gives_up_a_cgroup_that_a_stranger_enters() -> Result<()> {
    let json = rig::fresh_path("json");
    let command = "sh -c 'echo started; exec cat'";
    let script = format!("exec steptally run --mem 50M --json {json} -- {command}");
    let (mut job, folder) = start("", &script)?;
    job.process.expect("started")?;
    let grow = "read go; exec workload hold 150 sh -c 'echo grown; exec cat'";
    let mut stranger = process::Process::start(&format!("sh -c {}", quoted(grow)))?;
    fs::write(folder.join("cgroup.procs"), stranger.pid().to_string())?;
    stranger.send_line("")?;
    stranger.expect("grown")?;
    job.finish()?.completed()?;
    stranger.finish()?;
    let report = Report::parse(&rig::read(json))?;
    report.expect_outcome("completed")?;
    let memory = &report.memory;
    ensure!(memory.peak_min_bytes < Some(20 << 20), "{memory:?}");
    expect_cgroup(report.node()?, "none", "other processes")
}
