//! These tests never see or remove the records of whoever runs them.

mod common;

use std::fs;

use common::records::{archive, job, listed};
use common::{Scratch, text};
use steptally_store::Spool;

#[test]
fn the_folder_of_running_jobs_is_the_scratch_one() {
    let scratch = archive([job(1, "stored", 1)]);
    let spool = Spool::new(&scratch.path("site/state"), "hive", "n1");
    let running = spool.enter(2).unwrap();
    running.checkpoint(&job(2, "spooled", 1)).unwrap();
    assert_eq!(scratch.json("report 2 --dir records")["name"], "spooled");
}

#[test]
fn a_named_folder_hides_every_other_from_list_and_prune() {
    for other in ["site/dir", "home/.local/state/steptally"] {
        let scratch = archive([job(1, "elsewhere", 1)]);
        fs::create_dir_all(scratch.path(other)).unwrap();
        fs::rename(scratch.path("records"), scratch.path(other)).unwrap();
        fs::create_dir(scratch.path("records")).unwrap();
        let age = format!("find {other} -exec touch -t 200001010000 {{}} +");
        assert!(scratch.shell(&age).status().unwrap().success());
        let prunable = |folder: &str| {
            scratch.json(&format!("prune --older-than 9d --dry-run --dir {folder}"))["jobs"].clone()
        };
        assert_eq!(prunable(other), 1, "{other}");
        assert_eq!(prunable("records"), 0, "{other}");
        assert_eq!(listed(&scratch, ""), [0; 0], "{other}");
    }
}

#[test]
fn no_variable_of_the_callers_reaches_a_command() {
    let scratch = Scratch::new();
    let variables = text(&scratch.shell("env").output().unwrap().stdout);
    let ours = scratch.path("");
    let of_the_shell = ["PATH", "PWD", "OLDPWD", "SHLVL", "_", "TZ"];
    assert!(variables.lines().any(|it| it.starts_with("HOME=")));
    for (name, value) in variables.lines().filter_map(|it| it.split_once('=')) {
        let is_ours = value.starts_with(ours.to_str().unwrap());
        assert!(is_ours || of_the_shell.contains(&name), "{name}");
    }
}

#[test]
#[should_panic(expected = "needs --dir")]
fn a_test_that_would_read_the_default_folders_is_refused() {
    Scratch::new().command("prune --older-than 9d");
}
