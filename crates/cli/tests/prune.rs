//! `steptally prune`, on sound archives and on those that users have tampered with.

mod common;

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use common::records::{DAY_MS, archive, job, listed, shown, store};
use common::{Scratch, text};
use rustix::process::geteuid;

/// Makes a record's file and its job's folder ten days old.
fn age(file: &Path) {
    let long_ago = SystemTime::now() - Duration::from_millis(10 * DAY_MS);
    for path in [file, file.parent().unwrap()] {
        File::open(path).unwrap().set_modified(long_ago).unwrap();
    }
}

fn with_old_job() -> (Scratch, PathBuf) {
    let scratch = Scratch::new();
    let file = store(&scratch, &job(1, "old", 1));
    age(&file);
    (scratch, file)
}

#[test]
fn prune_removes_old_jobs_only_and_follows_no_link() {
    let scratch = archive([job(2, "new", 1)]);
    let old = store(&scratch, &job(1, "old", 1));
    let folder = old.parent().unwrap();
    let (outside, kept) = (scratch.path("outside"), scratch.path("outside/kept"));
    fs::create_dir(&outside).unwrap();
    fs::write(&kept, "").unwrap();
    std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
    let epoch = rustix::fs::Timespec::default();
    let times = rustix::fs::Timestamps {
        last_access: epoch,
        last_modification: epoch,
    };
    let no_follow = rustix::fs::AtFlags::SYMLINK_NOFOLLOW;
    rustix::fs::utimensat(rustix::fs::CWD, folder.join("link"), &times, no_follow).unwrap();
    age(&old);
    assert!(shown(&scratch, "prune --older-than 11d").starts_with("Removed 0 jobs"));
    assert!(shown(&scratch, "prune --older-than 9d --dry-run").contains("Would remove 1 job"));
    assert_eq!(listed(&scratch, ""), [1, 2]);
    assert!(shown(&scratch, "prune --older-than 9d").starts_with("Removed 1 job"));
    assert_eq!(listed(&scratch, ""), [2]);
    assert!(kept.exists() && !folder.exists());
}

#[test]
fn a_folder_named_like_an_impossible_uid_does_not_stop_root() {
    if !geteuid().is_root() {
        return eprintln!("skipped: needs root");
    }
    let (scratch, old) = with_old_job();
    for name in ["4294967295", "4294967296", "-1", "lost+found"] {
        fs::create_dir(scratch.path("records").join(name)).unwrap();
    }
    let output = scratch.run("prune --older-than 9d --dir records");
    assert!(output.status.success() && !old.exists(), "{output:?}");
    let said = text(&output.stderr);
    assert!(
        said.lines().count() == 1 && said.contains("skipping uid 4294967295"),
        "{said}"
    );
}

#[test]
fn naming_an_impossible_uid_fails_and_removes_nothing() {
    let (scratch, old) = with_old_job();
    let users = format!("{},4294967295", geteuid().as_raw());
    let output = scratch.run(&format!("prune --older-than 9d --dir records -u {users}"));
    assert!(!output.status.success() && old.exists(), "{output:?}");
}

#[test]
fn a_uid_that_is_spelled_twice_is_pruned_once() {
    let ((scratch, _), uid) = (with_old_job(), geteuid().as_raw());
    fs::create_dir(scratch.path(&format!("records/00{uid}"))).unwrap();
    for users in [String::new(), format!(" -u {uid},{uid}")] {
        let pruned = scratch.json(&format!("prune --older-than 9d -n --dir records{users}"));
        assert_eq!(pruned["jobs"], 1, "{users}");
    }
}

#[test]
fn a_folder_that_is_not_its_uids_own_is_left_alone() {
    let (scratch, _) = with_old_job();
    // Open to all, so that only its ownership protects it.
    let planted = scratch.path("records/61234/hive/0/1/n1.jsonl");
    fs::create_dir_all(planted.parent().unwrap()).unwrap();
    for folder in planted.ancestors().skip(1).take(5) {
        fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
    }
    fs::write(&planted, "").unwrap();
    age(&planted);
    let output = scratch.run("prune --older-than 9d --dir records");
    assert!(output.stdout.windows(14).any(|it| it == b"Removed 1 job "));
    let is_named = String::from_utf8_lossy(&output.stderr).contains("should belong to uid 61234");
    assert!(is_named || !rustix::process::geteuid().is_root());
    assert!(planted.exists());
}

#[test]
fn a_record_that_claims_an_impossible_uid_goes_with_its_folder() {
    let (scratch, old) = with_old_job();
    let mut forged = job(1, "old", 1);
    forged.job.uid = u32::MAX;
    fs::write(&old, forged.to_line()).unwrap();
    age(&old);
    assert!(shown(&scratch, "prune --older-than 9d").starts_with("Removed 1 job "));
    assert!(!old.exists());
}

#[test]
fn prune_says_where_it_cuts_and_what_a_lone_m_means() {
    let (scratch, _) = with_old_job();
    for (age, removed, said) in [
        ("3months", "0 jobs", ", 3 months ago.\n"),
        ("1y", "0 jobs", ", 1 year ago.\n"),
        (
            "3M",
            "1 job",
            "3M means 3 minutes; for months, write 3months.\n",
        ),
        ("2020-03-01", "0 jobs", "before 2020-03-01T00:00:00.\n"),
    ] {
        let shown = shown(&scratch, &format!("prune -n --older-than {age}"));
        assert!(
            shown.contains(&format!("Would remove {removed} ")) && shown.ends_with(said),
            "{shown}"
        );
    }
    let pruned = scratch.json("prune --older-than 2020-03-01 --dir records");
    assert_eq!(pruned["before_ms"], 1_583_020_800_000_u64);
}

#[test]
fn on_a_terminal_prune_asks_before_it_removes_a_job_younger_than_a_day() {
    if !Scratch::new()
        .shell("command -v script")
        .output()
        .unwrap()
        .status
        .success()
    {
        return eprintln!("skipped: needs script");
    }
    for (hours_old, options, answer, is_asked, is_removed) in [
        (1, "", "", true, false),
        (1, "", "no", true, false),
        (1, "", "y", true, true),
        (1, "--yes", "", false, true),
        (1, "-n", "", false, false),
        (25, "", "", false, true),
    ] {
        let scratch = Scratch::new();
        let file = store(&scratch, &job(1, "young", 1));
        let written = SystemTime::now() - Duration::from_secs(hours_old * 3600);
        for path in [&file, file.parent().unwrap()] {
            File::open(path).unwrap().set_modified(written).unwrap();
        }
        let prune = format!("steptally prune --older-than 3m {options} --dir records");
        let mut on_terminal =
            scratch.shell(&format!("echo {answer} | script -qc '{prune}' /dev/null"));
        let screen = text(&on_terminal.output().unwrap().stdout);
        assert_eq!(
            screen.contains("1 of them is younger than a day"),
            is_asked,
            "{screen}"
        );
        assert_eq!(!file.exists(), is_removed, "{screen}");
    }
}
