//! The built plugin inside a mock slurmstepd (`tests/mock`), with real forked tasks.

mod faults;
mod limits;
mod node;

use std::process::Command;

use steptally_accounting::trace::Trace;
use steptally_core::record::{Outcome, Record};
use steptally_slurm::release::OPT_IN;

use self::node::{BATCH, EXTERN, HOG, Node, PLUGIN, succeed};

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
fn every_known_release_is_measured_and_slurmd_has_no_caveat() {
    let node = Node::new();
    for number in 36..=46 {
        let api = number.to_string();
        let slurmd = node.step(&[("MOCK_API", &api), ("MOCK_CONTEXT", "4")], &[], None);
        assert_eq!(slurmd.stderr, "", "API {api}");
        node.step(&[("MOCK_API", &api), ("MOCK_JOB", &api)], &[], Some("true"));
        assert_eq!(node.outcomes(number), [Outcome::Completed], "API {api}");
    }
}

#[test]
fn an_unknown_release_is_measured_only_if_it_is_later_and_the_admin_opts_in() {
    let node = Node::new();
    // Older than we can name, 27.05, far newer, and newer than we can name.
    for (api, choice) in [
        ("35", OPT_IN),
        ("47", "later_release=off"),
        ("60", "mode=full"),
        ("250", OPT_IN),
    ] {
        let ran = node.step(
            &[("MOCK_API", api)],
            &["enforce=kill", choice],
            Some("echo ran; exit 3"),
        );
        assert_eq!((ran.code, ran.stdout.as_str()), (3, "ran\n"), "API {api}");
        assert_eq!(node.outcomes(7), [], "API {api}");
    }
    let slurmd = node.step(
        &[("MOCK_API", "47"), ("MOCK_CONTEXT", "4")],
        &[OPT_IN],
        None,
    );
    assert!(
        slurmd.stderr.contains("Slurm 27.05 is unknown") && slurmd.stderr.contains("left off"),
        "{slurmd:?}"
    );
    let settings = [("MOCK_API", "47"), ("MOCK_MEM", "30")];
    node.step(&settings, &["enforce=kill", OPT_IN], Some(HOG));
    assert_eq!(node.outcomes(7), [Outcome::OverLimit]);
}

#[test]
fn a_steps_trace_replays_to_its_figures_and_its_kill() {
    let node = Node::new();
    let option = format!("trace={}", node.path("traces").display());
    node.step(&[("MOCK_MEM", "30")], &["enforce=kill", &option], Some(HOG));
    let file = std::fs::read_dir(node.path("traces"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    let trace = Trace::parse(&std::fs::read(file.path()).unwrap()).unwrap();
    let (live, replayed) = (&node.records(7)[0], trace.replay().record);
    assert_eq!(live.outcome, Outcome::OverLimit);
    assert_eq!(
        (live.memory, &live.events),
        (replayed.memory, &replayed.events)
    );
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
    assert_eq!(listing, include_str!("../mock/exports.txt"));
}

#[test]
fn the_committed_header_is_what_cbindgen_writes() {
    let generated = include_str!(concat!(env!("OUT_DIR"), "/steptally.h"));
    assert!(
        generated == include_str!("../../include/steptally.h"),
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
