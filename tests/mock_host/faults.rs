//! A dir= that fails, a host that is killed, and faults of memory.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use steptally_core::record::{Outcome, Record};

use crate::node::{BATCH, EXTERN, HOG, Node};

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

/// The records that a job has on the node, without drafts.
fn spooled_files(node: &Node, job_id: u64) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(node.path(&format!("state/mock/n1/{job_id}")));
    let paths = entries.into_iter().flatten().flatten().map(|it| it.path());
    let is_record = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.ends_with(".jsonl") && !name.starts_with('.')
    };
    paths.filter(is_record).collect()
}

/// How long a step lasts when nothing holds it up. The first also waits for the plugin's build.
fn shortest_life(node: &Node) -> Duration {
    let life = |_| {
        let started = Instant::now();
        node.step(&[], &[], Some("true"));
        started.elapsed()
    };
    (0..4).map(life).min().unwrap()
}

/// Kills a step's host some time after its start or, with `after_record`, after its first record.
/// Says whether the step is known to have had a record by then.
fn kill_host(node: &Node, job_id: u64, after_record: bool, delay: Duration) -> bool {
    let mut host = node.host("step");
    host.env("MOCK_JOB", job_id.to_string())
        .args(["--", "true"])
        .stderr(Stdio::null());
    let mut host = host.spawn().unwrap();
    while after_record
        && spooled_files(node, job_id).is_empty()
        && host.try_wait().unwrap().is_none()
    {
        std::thread::sleep(Duration::from_micros(100));
    }
    std::thread::sleep(delay);
    host.kill().unwrap();
    host.wait().unwrap();
    let spooled = spooled_files(node, job_id);
    for path in &spooled {
        Record::from_line(&std::fs::read(path).unwrap()).unwrap();
    }
    after_record || !spooled.is_empty()
}

#[test]
fn no_moment_of_death_tears_a_record() {
    const JOBS: u64 = 120;
    let node = Node::new();
    let life = shortest_life(&node);
    // Every other kill waits for a record, so that on any machine half the jobs must have one.
    let kill = |index| {
        let (job_id, delay) = (100 + index, life.mul_f64(index as f64 / JOBS as f64));
        (job_id, kill_host(&node, job_id, index % 2 == 0, delay))
    };
    let jobs: Vec<_> = (0..JOBS).map(kill).collect();

    // A task that was still held keeps its host's descriptors until it notices.
    let started = Instant::now();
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
    for (job_id, had_record) in jobs {
        match node.outcomes(job_id)[..] {
            [Outcome::Completed | Outcome::Interrupted] => {}
            [] => assert!(!had_record, "job {job_id} lost its record"),
            ref outcomes => panic!("job {job_id} has {outcomes:?}"),
        }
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
