//! Whose shared memory is whose, and what is queued in sockets.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::case::{Case, case};
use crate::job::{self, Attached, Batch, ROOMY};
use crate::process::{self, quoted, stdout_of};
use crate::report::Report;
use crate::rig;
use crate::slurm::{as_admin, as_admin_reading};
use crate::truth::{MIB, expect_bytes, is_tight};

/// Without a cgroup, each case goes by the node's count of shared memory, and moves it.
pub fn cases() -> Vec<Case> {
    let cases = [
        case!(attaching_to_another_jobs_memory_costs_nothing),
        case!(holding_a_file_that_an_outsider_fills_proves_nothing),
        case!(a_neighbours_files_are_not_the_jobs),
        case!(parallel_steps_count_their_own_files),
        case!(staging_too_much_is_killed),
        case!(many_small_files_are_within_the_bounds),
        case!(a_private_tmpfs_counts).needs(rig::USER_NAMESPACES),
        case!(advice_covers_socket_buffers),
        case!(a_step_lists_all_its_objects_in_one_file),
    ];
    cases.map(|it| it.alone().undisturbed()).into()
}

/// A folder in /dev/shm that anyone can write to, for the length of a case.
struct Scratch;

const SCRATCH: &str = "/dev/shm/scratch";

impl Scratch {
    fn new() -> Result<Self> {
        as_admin(&format!("mkdir -m 777 {SCRATCH}")).map(|()| Self)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(SCRATCH);
    }
}

/// Runs `script`, which then waits for its input to end.
fn pausing(options: &str, script: &str) -> Result<Attached> {
    let script = format!("set -e; {script}; echo ready; cat");
    let mut job = Attached::start(&format!("srun {options}"), &script)?;
    job.process.expect("ready")?;
    Ok(job)
}

/// It wakes now and then, as an idle job's record is rarely brought up to date.
fn pausing_python(options: &str, program: &str) -> Result<Attached> {
    let program = format!(
        "import select, sys\n{program}\nprint('ready', flush=True)
while not select.select([sys.stdin], [], [], 0.2)[0]: pass"
    );
    let mut job = Attached::srun(options, &format!("python3 -c {}", quoted(&program)))?;
    job.process.expect("ready")?;
    Ok(job)
}

fn await_peak(id: &str, least_mib: u64) -> Result<Report> {
    job::report_when(id, |it| {
        let memory = &it.memory;
        ensure!(memory.peak_bytes >= Some(least_mib * MIB), "{memory:?}");
        Ok(())
    })
}

fn expect_small(report: &Report) -> Result<()> {
    let memory = &report.memory;
    ensure!(memory.peak_bytes < Some(25 * MIB), "{memory:?}");
    Ok(())
}

/// Python maps shared memory for writing, even if the program only reads it.
fn attaching_to_another_jobs_memory_costs_nothing() -> Result<()> {
    let _scratch = Scratch::new()?;
    let attach = format!(
        "import mmap, os
size, fd = 300 << 20, os.open('{SCRATCH}/table', os.O_RDWR | os.O_CREAT)
os.ftruncate(fd, size)
table = mmap.mmap(fd, size)"
    );
    let read = format!(
        "print('ready', flush=True)\ninput()\n{attach}\nprint('read', sum(table[::4096]), flush=True)"
    );
    let mut reader = pausing_python("--mem=100M", &read)?;
    let fill = format!("{attach}\nfor at in range(0, size, 4096): table[at] = 1");
    let maker = pausing_python("--mem=400M", &fill)?;
    await_peak(&maker.id, 300)?;
    reader.process.send_line("")?;
    reader.process.expect("read ")?;
    job::report_when(&reader.id, |it| {
        let memory = &it.memory;
        ensure!(memory.rss_sum_peak_bytes >= Some(300 * MIB), "{memory:?}");
        Ok(())
    })?;
    expect_small(&reader.finish()?.completed()?.report)?;
    let memory = maker.finish()?.completed()?.report.memory;
    ensure!(memory.peak_min_bytes >= Some(290 * MIB), "{memory:?}");
    Ok(())
}

/// The job writes and faults as much as the file gains, at the same time, but elsewhere.
fn holding_a_file_that_an_outsider_fills_proves_nothing() -> Result<()> {
    let _scratch = Scratch::new()?;
    let script = format!(
        "exec 3<>{SCRATCH}/data; \
         (until [ -e {SCRATCH}/end ]; do head -c 20M /dev/zero >/dev/null; sleep 0.01; done) &
         echo ready; cat; wait"
    );
    let mut job = Attached::start("srun --mem=100M", &script)?;
    job.process.expect("ready")?;
    let filled = as_admin(&format!(
        "as-user dd if=/dev/zero of={SCRATCH}/data bs=512 count=600K status=none"
    ));
    fs::write(format!("{SCRATCH}/end"), "")?;
    let memory = job.finish()?.completed()?.report.memory;
    filled?;
    ensure!(memory.peak_min_bytes < Some(25 * MIB), "{memory:?}");
    Ok(())
}

/// The job has written as much as the files hold, but elsewhere and at another time.
fn a_neighbours_files_are_not_the_jobs() -> Result<()> {
    let _scratch = Scratch::new()?;
    let script = "head -c 1G /dev/zero >/dev/null; \
                  (while sleep 0.1; do :; done) & echo streamed; read _; kill $!";
    let mut job = Attached::start(&format!("srun {ROOMY}"), script)?;
    job.process.expect("streamed")?;
    let samples = |it: &Report| Ok::<_, anyhow::Error>(it.node()?.effort.samples);
    let await_samples = || {
        let before = samples(&job::report_when(&job.id, |it| it.node().map(drop))?)?;
        job::report_when(&job.id, |it| {
            ensure!(samples(it)? > before + 3, "no more samples");
            Ok(())
        })
    };
    await_samples()?;
    for (name, maker) in [("roots", ""), ("users", "as-user")] {
        as_admin(&format!(
            "{maker} dd if=/dev/zero of={SCRATCH}/{name} bs=1M count=400 status=none"
        ))?;
    }
    await_samples()?;
    let report = job.finish()?.completed()?.report;
    expect_small(&report)?;
    ensure!(is_tight(&report.memory, 0), "{:?}", report.memory);
    Ok(())
}

fn parallel_steps_count_their_own_files() -> Result<()> {
    let _scratch = Scratch::new()?;
    let step = format!(
        "exec 3>{SCRATCH}/$0; head -c 100M /dev/zero >&3; head -c 1G /dev/zero >/dev/null; \
         until [ -e {SCRATCH}/end ]; do sleep 0.2; done"
    );
    let script = format!(
        "for i in 1 2 3 4 5 6; do srun --overlap -n1 --mem=0 sh -c {} $i & done; wait",
        quoted(&step)
    );
    let job = Batch::submit("--mem=700M", &script)?;
    let awaited = await_peak(&job.id, 600);
    fs::write(format!("{SCRATCH}/end"), "")?;
    let report = job.finish()?.completed()?.report;
    awaited?;
    for step in 0..6 {
        let memory = &report.step(&step.to_string())?.memory;
        expect_bytes("a step's peak", memory.peak_bytes, 100 * MIB)?;
    }
    ensure!(
        report.memory.peak_bytes < Some(660 * MIB),
        "{:?}",
        report.memory
    );
    Ok(())
}

/// The writer is the largest process, or else the kernel would choose to kill slurmstepd.
fn staging_too_much_is_killed() -> Result<()> {
    let _scratch = Scratch::new()?;
    let stage = format!(
        "import time
ballast, data = b'x' * (40 << 20), open('{SCRATCH}/data', 'wb')
for _ in range(300): data.write(bytes(1 << 20))
time.sleep(100)"
    );
    let job = job::srun("--mem=100M", &format!("python3 -c {}", quoted(&stage)))?;
    job.report
        .expect_outcome(match (rig::KERNEL_LIMIT.is_met)() {
            true => "kernel_oom",
            false => "over_limit",
        })
}

fn many_small_files_are_within_the_bounds() -> Result<()> {
    let _scratch = Scratch::new()?;
    let script = format!("head -c 200M /dev/zero | split -a 5 -b 24K - {SCRATCH}/");
    let job = pausing(ROOMY, &script)?;
    let report = job.finish()?.completed()?.report;
    let memory = &report.memory;
    ensure!(
        memory.peak_min_bytes <= Some(210 * MIB) && memory.peak_max_bytes >= Some(198 * MIB),
        "{memory:?}"
    );
    if !is_tight(memory, 200 * MIB) {
        report.expect_note("hared memory")?;
    }
    Ok(())
}

fn a_private_tmpfs_counts() -> Result<()> {
    let script = "mount -t tmpfs tmpfs /mnt; head -c 300M /dev/zero >/mnt/data; echo ready; cat";
    let command = format!("unshare --map-root-user --mount sh -ec {}", quoted(script));
    let mut job = Attached::srun(ROOMY, &command)?;
    job.process.expect("ready")?;
    await_peak(&job.id, 295)?;
    let report = job.finish()?.completed()?.report;
    expect_bytes("the peak", report.memory.peak_bytes, 300 * MIB)
}

fn advice_covers_socket_buffers() -> Result<()> {
    let fill = "import socket
pairs, queued = [], 0
while queued < 80 << 20:
    pairs.append(socket.socketpair())
    pairs[-1][0].setblocking(False)
    try:
        while True: queued += pairs[-1][0].send(bytes(65536))
    except BlockingIOError: pass";
    let job = pausing_python(ROOMY, fill)?;
    job::report_when(&job.id, |_| {
        let json = process::run(&format!("steptally report {} --json", job.id))?.stdout;
        let json: serde_json::Value = serde_json::from_str(&json)?;
        let bytes = json["steps"][0]["nodes"][0]["with_kernel_peak_bytes"].as_u64();
        ensure!(bytes >= Some(80 * MIB), "{bytes:?} with kernel memory");
        Ok(())
    })?;
    let job = job.finish()?.completed()?;
    expect_small(&job.report)?;
    let advice = stdout_of(&format!("steptally advise {} --json", job.id))?;
    let advice: serde_json::Value = serde_json::from_str(&advice)?;
    let advised = advice["mem_bytes"].as_u64().context("no advice")?;
    ensure!(
        (90 * MIB..200 * MIB).contains(&advised),
        "{advised} advised"
    );
    Ok(())
}

/// Inodes under /run are scarce.
fn a_step_lists_all_its_objects_in_one_file() -> Result<()> {
    let _scratch = Scratch::new()?;
    let hold = format!(
        "import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (2000, 2000))
for name in range(1500):
    os.write(os.open(f'{SCRATCH}/{{name}}', os.O_WRONLY | os.O_CREAT), bytes(65536))"
    );
    let job = pausing_python(ROOMY, &hold)?;
    job::report_when(&job.id, |it| {
        let memory = &it.memory;
        ensure!(memory.peak_min_bytes >= Some(1400 * 65536), "{memory:?}");
        Ok(())
    })?;
    let files = as_admin_reading("find /run/steptally ! -type d")?;
    job.finish()?.completed()?;
    ensure!(files.lines().count() < 20, "{files}");
    Ok(())
}
