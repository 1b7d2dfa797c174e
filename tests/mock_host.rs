//! The built plugin inside a mock slurmstepd (`tests/mock`), with real forked tasks.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::Instant;

use steptally_core::record::{Outcome, Record};
use steptally_probe::store::{Archive, Found};
use tempfile::TempDir;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
const BATCH: &str = "0xfffffffb";
const EXTERN: &str = "0xfffffffc";
/// Holds about 60 MB for good.
const HOG: &str = "x=$(head -c 60000000 /dev/zero | tr '\\0' x); exec 3<>\"$FIFO\"; read -r y <&3";

/// Cargo builds no cdylib for tests, so this builds the one that gets installed.
static PLUGIN: LazyLock<PathBuf> = LazyLock::new(|| {
    succeed(Command::new(env!("CARGO")).args([
        "build",
        "--release",
        "--locked",
        "-p",
        "steptally-plugin",
    ]));
    for program in ["step", "prec"] {
        let include = std::env::var("SLURM_INCLUDE_DIR")
            .ok()
            .filter(|it| !it.is_empty());
        succeed(
            Command::new("cc")
                .args([
                    "-Wall",
                    "-Wextra",
                    "-Werror",
                    "-g",
                    "-rdynamic",
                    "-Iinclude",
                ])
                .args(include.map(|it| format!("-I{it}")))
                .args([program, "host", "spank"].map(|it| format!("tests/mock/{it}.c")))
                .args(["-ldl", "-o", &format!("{SCRATCH}/{program}")]),
        );
    }
    Path::new(SCRATCH).join("../release/libsteptally.so")
});

fn succeed(command: &mut Command) -> String {
    let output = command.current_dir(ROOT).output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

struct Node(TempDir);

impl Node {
    fn new() -> Self {
        let node = Self(tempfile::tempdir().unwrap());
        std::fs::write(node.path("slurm.conf"), "ClusterName=mock\n").unwrap();
        succeed(Command::new("mkfifo").arg(node.path("fifo")));
        node
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn host(&self, program: &str) -> Command {
        let plugin = PLUGIN.clone();
        let mut host = Command::new(Path::new(SCRATCH).join(program));
        host.arg(plugin)
            .args(["dir", "state"].map(|it| format!("{it}={}", self.path(it).display())));
        host.env("SLURM_CONF", self.path("slurm.conf"))
            .env("SLURMD_NODENAME", "n1")
            .env("FIFO", self.path("fifo"));
        host
    }

    fn step(&self, settings: &[(&str, &str)], options: &[&str], script: Option<&str>) -> Ran {
        let mut host = self.host("step");
        host.envs(settings.iter().copied())
            .args(options)
            .args(script.iter().flat_map(|it| ["--", "sh", "-c", it]));
        let Output {
            status,
            stdout,
            stderr,
        } = host.output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|it| String::from_utf8(it).unwrap());
        Ran {
            code: status.code().unwrap(),
            stdout,
            stderr,
        }
    }

    fn records(&self, job_id: u64) -> Vec<Record> {
        let archive = Archive {
            root: self.path("dir"),
        };
        let mut found = Found::default();
        archive
            .users()
            .into_iter()
            .flatten()
            .for_each(|uid| archive.find(uid, job_id, &mut found));
        assert!(found.problems.is_empty(), "{:?}", found.problems);
        found.records
    }

    fn outcomes(&self, job_id: u64) -> Vec<Outcome> {
        self.records(job_id).iter().map(|it| it.outcome).collect()
    }
}

#[derive(Debug)]
struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

#[test]
fn a_prec_dies_loses_its_memory_and_keeps_its_cpu() {
    succeed(&mut Node::new().host("prec"));
}

#[test]
fn a_step_leaves_its_record_where_it_told_the_task_and_nothing_on_the_node() {
    let node = Node::new();
    let ran = node.step(
        &[("MOCK_STEP", BATCH)],
        &[],
        Some("echo $STEPTALLY_RECORD; exit 3"),
    );
    assert_eq!(ran.code, 3);
    let record = Record::from_line(&std::fs::read(ran.stdout.trim()).unwrap()).unwrap();
    assert_eq!(
        (
            record.step.as_str(),
            record.outcome,
            record.tasks[0].exit_code
        ),
        ("batch", Outcome::Failed, Some(3))
    );
    assert!(record.complete && record.to_line().len() < 8 << 10);
    assert!(
        ran.stderr.starts_with("steptally: job 7: peak memory "),
        "{ran:?}"
    );
    assert_eq!(
        std::fs::read_dir(node.path("state/mock/n1"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn no_descriptor_or_signal_mask_leaks_into_a_task() {
    // Above signal 31, glibc treats its own two differently once a program has threads.
    let script = r"ls /proc/$$/fd; exec sed -n '/^SigBlk/p; s/^SigIgn:.\{9\}//p' /proc/self/status";
    let without = Command::new("sh")
        .args(["-c", script])
        .output()
        .unwrap()
        .stdout;
    assert_eq!(
        Node::new().step(&[], &[], Some(script)).stdout.as_bytes(),
        without
    );
}

#[test]
fn the_extern_step_has_a_record_and_a_failed_launch_has_none() {
    let node = Node::new();
    assert_eq!(node.step(&[], &[], None).stderr, "");
    assert_eq!(node.outcomes(7), []);
    assert_eq!(node.step(&[("MOCK_STEP", EXTERN)], &[], None).stderr, "");
    assert_eq!(node.outcomes(7), [Outcome::Completed]);
}

#[test]
fn other_programs_are_left_alone_but_slurmd_hears_of_a_bad_option() {
    let node = Node::new();
    for client in ["1", "3", "5"] {
        assert_eq!(
            node.step(&[("MOCK_CONTEXT", client)], &["colour=red"], None)
                .stderr,
            ""
        );
    }
    let slurmd = node
        .step(&[("MOCK_CONTEXT", "4")], &["colour=red"], None)
        .stderr;
    assert!(
        slurmd.starts_with("error: steptally: ignoring \"colour=red\"")
            && slurmd.lines().count() == 1,
        "{slurmd}"
    );
    assert!(!node.path("dir").exists() && !node.path("state").exists());
}

#[test]
fn an_untested_release_is_measured_and_an_unknown_one_is_not() {
    let node = Node::new();
    let untested = node
        .step(&[("MOCK_API", "39"), ("MOCK_CONTEXT", "4")], &[], None)
        .stderr;
    assert!(untested.contains("Slurm 23.02 is untested"), "{untested}");
    node.step(&[("MOCK_API", "39")], &[], Some("true"));
    assert_eq!(node.outcomes(7), [Outcome::Completed]);

    let ran = node.step(
        &[("MOCK_API", "60"), ("MOCK_JOB", "8")],
        &["enforce=kill"],
        Some("echo ran"),
    );
    assert_eq!((ran.code, ran.stdout.as_str()), (0, "ran\n"));
    assert_eq!(node.outcomes(8), []);
}

#[test]
fn a_record_that_cannot_be_delivered_waits_for_a_later_job() {
    let node = Node::new();
    std::fs::write(node.path("dir"), "in the way").unwrap();
    let ran = node.step(&[], &["summary=problems"], Some("true"));
    assert!(
        ran.code == 0
            && ran.stderr.lines().count() == 1
            && ran.stderr.contains("waits on this node"),
        "{ran:?}"
    );
    std::fs::remove_file(node.path("dir")).unwrap();
    node.step(&[("MOCK_JOB", "8")], &[], Some("true"));
    assert_eq!(
        [node.outcomes(7), node.outcomes(8)],
        [[Outcome::Completed]; 2]
    );
}

#[test]
fn a_killed_host_leaves_an_interrupted_record() {
    let node = Node::new();
    let spooled = node.path("state/mock/n1/7");
    let script = format!(
        "until ls {}/*.jsonl; do :; done >/dev/null 2>&1; kill -9 $PPID",
        spooled.display()
    );
    assert!(
        node.host("step")
            .args(["--", "sh", "-c", &script])
            .output()
            .unwrap()
            .status
            .code()
            .is_none()
    );
    node.step(&[("MOCK_JOB", "8")], &[], Some("true"));
    assert_eq!(node.outcomes(7), [Outcome::Interrupted]);
}

#[test]
fn no_moment_of_death_tears_a_record() {
    const JOBS: u64 = 120;
    let node = Node::new();
    let started = Instant::now();
    node.step(&[], &[], Some("true"));
    let life = started.elapsed();
    for job_id in 100..100 + JOBS {
        let mut host = node.host("step");
        host.env("MOCK_JOB", job_id.to_string())
            .args(["--", "true"])
            .stderr(Stdio::null());
        let mut host = host.spawn().unwrap();
        std::thread::sleep(life.mul_f64((job_id - 100) as f64 / JOBS as f64));
        host.kill().unwrap();
        host.wait().unwrap();
        let spooled = std::fs::read_dir(node.path(&format!("state/mock/n1/{job_id}")));
        for path in spooled.into_iter().flatten().map(|it| it.unwrap().path()) {
            let name = path.file_name().unwrap().to_string_lossy();
            if name.ends_with(".jsonl") && !name.starts_with('.') {
                Record::from_line(&std::fs::read(&path).unwrap()).unwrap();
            }
        }
    }
    // A task that was still held keeps its host's descriptors until it notices.
    while std::fs::read_dir(node.path("state/mock/n1"))
        .unwrap()
        .count()
        > 0
    {
        assert!(
            started.elapsed().as_secs() < 120,
            "dead steps' state is never cleared"
        );
        node.step(&[], &[], Some("true"));
    }
    for outcomes in (100..100 + JOBS).map(|it| node.outcomes(it)) {
        assert!(
            matches!(
                outcomes[..],
                [] | [Outcome::Completed | Outcome::Interrupted]
            ),
            "{outcomes:?}"
        );
    }
}

#[test]
fn valgrind_finds_no_fault_in_a_step_a_kill_or_the_c_api() {
    if Command::new("valgrind").arg("--version").output().is_err() {
        return eprintln!("skipped: valgrind is not installed");
    }
    let node = Node::new();
    let under_valgrind = |program: &str, settings: &[(&str, &str)], arguments: &[&str]| {
        let host = node.host(program);
        let output = Command::new("valgrind")
            // No check for leaks: our threads outlive the last hook, and all they hold would count.
            .args(["--quiet", "--error-exitcode=98", "--fair-sched=yes"])
            .arg(host.get_program())
            .args(host.get_args())
            .args(arguments)
            .envs(
                host.get_envs()
                    .filter_map(|(name, value)| Some((name, value?))),
            )
            .envs(settings.iter().copied())
            .output()
            .unwrap();
        (
            output.status.code(),
            String::from_utf8(output.stderr).unwrap(),
        )
    };
    let kill = ["enforce=kill", "--", "sh", "-c", HOG];
    for (expected, (code, stderr)) in [
        (0, under_valgrind("prec", &[("MOCK_VALGRIND", "1")], &[])),
        (0, under_valgrind("step", &[("MOCK_STEP", EXTERN)], &[])),
        (
            3,
            under_valgrind(
                "step",
                &[("MOCK_STEP", BATCH)],
                &["--", "sh", "-c", "exit 3"],
            ),
        ),
        (
            137,
            under_valgrind("step", &[("MOCK_MEM", "30"), ("MOCK_TASKS", "2")], &kill),
        ),
    ] {
        assert!(
            code == Some(expected) && !stderr.contains("    at 0x"),
            "{code:?}: {stderr}"
        );
    }
}

#[test]
fn a_step_over_its_limit_is_killed_once_and_told_why() {
    let node = Node::new();
    let ran = node.step(
        &[("MOCK_MEM", "30"), ("MOCK_TASKS", "2")],
        &["enforce=kill"],
        Some(HOG),
    );
    assert_eq!(
        (ran.code, node.outcomes(7)),
        (137, vec![Outcome::OverLimit])
    );
    assert_eq!(
        ran.stderr
            .matches("over the job's memory limit of 30 MiB")
            .count(),
        1,
        "{ran:?}"
    );
}

#[test]
fn only_the_fixed_symbols_are_exported() {
    let listing = succeed(
        Command::new("nm")
            .args(["-D", "--defined-only", "--format=just-symbols"])
            .env("LC_ALL", "C")
            .arg(&*PLUGIN),
    );
    assert_eq!(listing, include_str!("mock/exports.txt"));
}

#[test]
fn the_committed_header_is_what_cbindgen_writes() {
    let generated = include_str!(concat!(env!("OUT_DIR"), "/steptally.h"));
    assert!(
        generated == include_str!("../include/steptally.h"),
        "run `make header`"
    );
}

#[test]
fn our_own_declarations_match_the_installed_slurm_headers() {
    let include = std::env::var("SLURM_INCLUDE_DIR")
        .ok()
        .filter(|it| !it.is_empty());
    succeed(
        Command::new("cc")
            .args(["-fsyntax-only", "slurm-headers/check.c"])
            .args(include.map(|it| format!("-I{it}"))),
    );
}
