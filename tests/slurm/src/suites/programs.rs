//! Real programs, against an independent measure: the counters of cgroups that the test makes for
//! the program alone. steptally stays outside them, and works from /proc.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::chown;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::case::{Case, Need, case};
use crate::job;
use crate::process::{quoted, stdout_of};
use crate::rig;
use crate::truth::{MIB, Truth, shown};

const MPI: Need = Need {
    what: "MPI (scripts/setup matrix)",
    is_met: || rig::has_program("mpi-ring"),
};
/// At about 1 GiB/s, memory moves 2 MiB between two looks.
const LOOK_EVERY: Duration = Duration::from_millis(2);

pub fn cases() -> Vec<Case> {
    let cases = [
        Case::new("python_fork", || {
            agrees(
                "python-fork",
                "pool.py --start-method fork --mib 300 --workers 8",
            )
        }),
        Case::new("python_forkserver", || {
            agrees(
                "python-forkserver",
                "pool.py --start-method forkserver --mib 300 --workers 8",
            )
        }),
        case!(parallel_c_build),
        case!(sort_of_a_large_file),
        Case::new("mpi", || agrees("mpi", "mpiexec -n 4 mpi-ring")).needs(MPI),
    ];
    cases
        .map(|case| case.needs(rig::CGROUP_V1).alone().undisturbed())
        .into()
}

fn parallel_c_build() -> Result<()> {
    let folder = rig::fresh_path("build");
    stdout_of(&format!("mkdir {folder}"))?;
    let mut source = String::new();
    for n in 0..300 {
        let body = format!(
            "for (int i = 0; i < n; i++) v[i] = v[i / 2] * {n} + v[(i + {n}) % n]; return v[0];"
        );
        writeln!(source, "double f{n}(double *v, int n) {{ {body} }}")?;
    }
    let mut objects = String::new();
    for unit in 0..8 {
        fs::write(format!("{folder}/unit{unit}.c"), &source)?;
        write!(objects, " unit{unit}.o")?;
    }
    agrees(
        "make",
        &format!("make -s -j4 -C {folder} CFLAGS=-O2 {objects}"),
    )
}

fn sort_of_a_large_file() -> Result<()> {
    let file = rig::fresh_path("lines");
    stdout_of(&format!(
        "sh -c 'head -c 150M /dev/urandom | base64 >{file}'"
    ))?;
    agrees(
        "sort",
        &format!("env LC_ALL=C sort -S 1G --parallel=2 -o /dev/null {file}"),
    )?;
    Ok(fs::remove_file(file)?)
}

/// A cgroup that the ordinary user may enter. The rig removes it with its own.
fn open_cgroup(controller: &str, name: &str) -> Result<PathBuf> {
    let cgroup = PathBuf::from(format!("/sys/fs/cgroup/{controller}/oracle-{name}"));
    fs::create_dir(&cgroup)?;
    chown(
        cgroup.join("cgroup.procs"),
        Some(rig::setting("RIG_UID").parse()?),
        None,
    )?;
    Ok(cgroup)
}

fn anonymous_and_shared_bytes(stat: &str) -> u64 {
    let counters = stat.lines().filter_map(|line| line.split_once(' '));
    counters
        .filter(|(name, _)| ["rss", "shmem"].contains(name))
        .filter_map(|(_, n)| n.parse::<u64>().ok())
        .sum()
}

fn agrees(name: &str, command: &str) -> Result<()> {
    let (memory, cpu) = (open_cgroup("memory", name)?, open_cgroup("cpuacct", name)?);
    let script = format!(
        "echo $$ >{}/cgroup.procs; echo $$ >{}/cgroup.procs; exec {command}",
        memory.display(),
        cpu.display()
    );
    let program = thread::spawn(move || job::measure("", &format!("sh -ec {}", quoted(&script))));
    let mut peak_bytes = 0;
    while !program.is_finished() {
        peak_bytes = peak_bytes.max(anonymous_and_shared_bytes(&rig::read(
            memory.join("memory.stat"),
        )));
        thread::sleep(LOOK_EVERY);
    }
    let (output, report) = program.join().expect("the program's thread panicked")?;
    output.succeeded()?;

    let cpu_seconds = rig::read(cpu.join("cpuacct.usage"))
        .trim()
        .parse::<f64>()
        .context("cpuacct.usage")?
        / 1e9;
    println!(
        "{name}: steptally {} and {:.2} s; the cgroup {} and {cpu_seconds:.2} s",
        shown(report.memory.peak_bytes.unwrap_or(0)),
        report.cpu.seconds(),
        shown(peak_bytes),
    );
    // The overhead here is what can come and go between two of the test's own looks.
    Truth {
        peak_bytes,
        overhead_bytes: 4 * MIB,
        // The cgroup also counts the exits of helpers that nobody waits for.
        cpu_seconds: cpu_seconds - 0.05,
        cpu_with_exits_seconds: cpu_seconds,
        ..Truth::default()
    }
    .expect_report(&report)
}
