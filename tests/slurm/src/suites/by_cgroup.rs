//! Steps that their cgroups count in perf's place, and that are read only when something is worth it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::case::{Case, Need, case};
use crate::job::{self, Attached, ROOMY};
use crate::process::quoted;
use crate::report::{Effort, Node, Report};
use crate::rig::{self, COUNTING_CGROUPS, PATIENCE, workload};
use crate::slurm::as_admin_reading;
use crate::truth::{Truth, expect_bytes};

/// Keeps the file cache growing and shrinking until it is killed.
const FILE_IO: &str =
    "f=$(mktemp -p .); while dd if=/dev/zero of=$f bs=1M count=600 status=none; do :; done";

/// Emulated, starting any program takes CPU time enough to be worth a sample.
const REAL_SPEED: Need = Need {
    what: "a machine that is not emulated",
    is_met: || !(rig::GUEST.is_met)(),
};

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(nothing_is_attached_and_no_cgroup_is_left),
        case!(unwaited_children_of_several_tasks_count_once),
        case!(a_crowds_births_and_deaths_need_no_sample)
            .needs(REAL_SPEED)
            .alone()
            .undisturbed(),
        case!(a_crowds_brief_commands_keep_their_cpu_time)
            .needs(REAL_SPEED)
            .undisturbed(),
        case!(an_idle_steps_brief_spike_is_named).undisturbed(),
        case!(so_is_one_beside_heavy_file_io).undisturbed(),
    ];
    cases.map(|it| it.needs(COUNTING_CGROUPS)).into()
}

/// A young step is sampled too often for any sample to read a crowd.
fn wait_until_mature(job: &Attached) -> Result<Report> {
    job::report_when(&job.id, |report| {
        let node = report.node()?;
        ensure!(node.elapsed_seconds > 8.0, "{:?}", node.effort);
        Ok(())
    })
}

fn nothing_is_attached_and_no_cgroup_is_left() -> Result<()> {
    let script =
        "echo stepd $PPID; echo in $(sed -n 's/.*:cpuacct://p' /proc/self/cgroup); exec cat";
    let mut job = Attached::start(&format!("srun {ROOMY}"), script)?;
    let stepd = job.process.expect("stepd ")?;
    let cgroup = job.process.expect("in")?;
    let descriptors = as_admin_reading(&format!("ls -l /proc/{stepd}/fd"))?;
    ensure!(descriptors.contains("memory.stat"), "{descriptors}");
    ensure!(!descriptors.contains("perf_event"), "{descriptors}");
    job.finish()?.completed()?;
    let folder = Path::new("/sys/fs/cgroup/cpuacct").join(cgroup.trim().trim_start_matches('/'));
    rig::eventually(PATIENCE, || {
        ensure!(
            !cgroup.contains("steptally-") || !fs::exists(&folder)?,
            "{folder:?} is left"
        );
        Ok(())
    })
}

fn unwaited_children_of_several_tasks_count_once() -> Result<()> {
    let options = format!("{ROOMY} -N1 -n2");
    let job = job::srun(&options, &format!("{} unwaited", workload()))?.completed()?;
    Truth::at_once(&job.output.stdout)?.expect_cpu(&job.report.cpu_of_work())
}

fn a_crowds_births_and_deaths_need_no_sample() -> Result<()> {
    let loops =
        "for i in $(seq 100); do (while :; do read -t 0.3 <&3; done) & all=\"$all $!\"; done";
    let script = format!(
        "exec 3<> <(:); {loops}; echo ready; for i in 1 2; do read go; sleep 600 & read go; kill $!; done; read go; kill $all"
    );
    let command = format!("bash -c {}", quoted(&script));
    let mut job = Attached::srun(ROOMY, &command)?;
    job.process.expect("ready")?;
    wait_until_mature(&job)?;
    // A sample that is due anyway can be the one to find a change, but not each time.
    let mut found_without_sample = 0;
    for is_live in [true, false, true, false] {
        let before = job::report(&job.id)?.node()?.effort;
        job.process.send_line("")?;
        let report = job::report_when(&job.id, |report| {
            let now = report.node()?.now.as_ref().context("nothing is running")?;
            ensure!(now.live_processes == 101 + u64::from(is_live), "{now:?}");
            Ok(())
        })?;
        let samples = |it: Effort| it.samples - it.glances;
        found_without_sample += u32::from(samples(report.node()?.effort) == samples(before));
    }
    ensure!(found_without_sample > 0, "each took a sample");
    job.process.send_line("")?;
    let job = job.finish()?.completed()?;
    ensure!(job.report.node()?.command("sleep")?.count == 2);
    Ok(())
}

fn a_crowds_brief_commands_keep_their_cpu_time() -> Result<()> {
    let script = "for i in $(seq 80); do sleep 600 & all=\"$all $!\"; done; sleep 3; \
                  workload --scale 100 serial; workload --scale 100 serial; kill $all; wait";
    let job = Attached::start(&format!("srun {ROOMY}"), script)?
        .finish()?
        .completed()?;
    let (node, truth) = (job.report.node()?, job.truth()?.cpu_seconds);
    let [idle, working] =
        [node.command("sleep")?, node.command("workload")?].map(|it| it.cpu.seconds());
    ensure!(idle < 0.4 && working > truth * 0.6, "{:?}", node.commands);
    Ok(())
}

/// `spike-exec` holds 400 in a parent, and for an instant 400 in a program that it runs.
fn expect_both_at_the_peak(node: &Node) -> Result<()> {
    let size = |it: &serde_json::Value| it["size_bytes"].as_u64();
    let mut sizes: Vec<_> = node.peak_processes.iter().filter_map(size).collect();
    sizes.sort_unstable();
    for _ in 0..2 {
        let bytes = sizes.pop().unwrap_or(0);
        ensure!(
            bytes > rig::scaled(400) * 9 / 10,
            "{:?}",
            node.peak_processes
        );
    }
    expect_bytes("the peak", node.memory.peak_bytes, rig::scaled(800))
}

fn an_idle_steps_brief_spike_is_named() -> Result<()> {
    let command = format!("{} --plateau 6 spike-exec", workload());
    expect_both_at_the_peak(job::srun(ROOMY, &command)?.completed()?.report.node()?)
}

fn so_is_one_beside_heavy_file_io() -> Result<()> {
    // The second limit has the kernel reclaim cache, so that the usage stands still.
    for memory in [ROOMY.into(), rig::mem(1000)] {
        let script = format!(
            "({FILE_IO}) & {} --plateau 3 spike-exec; kill $!",
            workload()
        );
        let job = Attached::start(&format!("srun {memory}"), &script)?
            .finish()?
            .completed()?;
        expect_both_at_the_peak(job.report.node()?).context(memory)?;
    }
    Ok(())
}
