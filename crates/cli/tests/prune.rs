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
