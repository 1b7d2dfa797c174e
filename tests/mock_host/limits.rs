//! A stderr that blocks, and a step that Slurm gives no limit.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use steptally_core::record::Outcome;
use steptally_slurm::release::OPT_IN;

use crate::node::{BATCH, HOG, Node};

#[test]
fn a_full_stderr_holds_up_neither_the_record_nor_the_steps_end() {
    const FILL: &str = "dd if=/dev/zero of=/dev/fd/3 bs=4096 oflag=nonblock 3>&2 2>/dev/null";
    let node = Node::new();
    let mut host = node.host("step");
    host.envs([("MOCK_MEM", "30"), ("MOCK_STEP", BATCH)])
        .env("MOCK_LOG", node.path("log"))
        .args(["enforce=kill", "--", "sh", "-c", &format!("{FILL}; {HOG}")]);
    let mut host = host.stderr(Stdio::piped()).spawn().unwrap();
    let started = Instant::now();
    while host.try_wait().unwrap().is_none() && started.elapsed().as_secs() < 60 {
        std::thread::sleep(Duration::from_millis(10));
    }
    let _ = host.kill();
    assert_eq!(host.wait().unwrap().code(), Some(137));
    assert_eq!(node.outcomes(7), [Outcome::OverLimit]);
    let log = fs::read_to_string(node.path("log")).unwrap();
    let [verdict, summary] = ["limit of 30 MiB", "peak memory"].map(|it| log.find(it).expect(&log));
    assert!(verdict < summary, "{log}");
}

#[test]
fn the_log_says_where_enforcement_can_do_nothing() {
    let node = Node::new();
    let at_start = |parameters: &str, api, option| {
        let conf = format!("ClusterName=mock\nSelectTypeParameters={parameters}\n");
        fs::write(node.path("slurm.conf"), conf).unwrap();
        let slurmd = [("MOCK_CONTEXT", "4"), ("MOCK_API", api)];
        node.step(&slurmd, &[option, OPT_IN], None).stderr
    };
    assert_eq!(at_start("CR_Core_Memory", "38", "enforce=kill"), "");
    assert_eq!(at_start("CR_Core", "38", "enforce=warn"), "");
    let tested = at_start("CR_Core", "38", "enforce=kill");
    assert!(
        tested.contains("nothing for a job without --mem"),
        "{tested}"
    );
    let untested = at_start("CR_Core", "47", "enforce=kill");
    assert!(untested.contains("can do nothing here"), "{untested}");

    // The environment is the user's, so it gives no limit.
    let settings = [
        ("MOCK_API", "47"),
        ("MOCK_MEM", "0"),
        ("SLURM_MEM_PER_NODE", "30"),
    ];
    let ran = node.step(&settings, &["enforce=kill", OPT_IN], Some("true"));
    assert!(ran.stderr.contains("can do nothing for job 7"), "{ran:?}");
    assert_eq!(node.records(7)[0].memory.limit_bytes, None);
}
