//! `steptally prune`, on sound archives and on those that users have tampered with.

mod common;

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use common::records::{DAY_MS, archive, job, listed, shown, store};

#[test]
fn prune_removes_old_jobs_only_and_follows_no_link() {
    let scratch = archive([job(2, "new", 1)]);
    let old = store(&scratch, &job(1, "old", 1));
    let folder = old.parent().unwrap();
    let (outside, kept) = (scratch.path("outside"), scratch.path("outside/kept"));
    fs::create_dir(&outside).unwrap();
    fs::write(&kept, "").unwrap();
    std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
    let long_ago = SystemTime::now() - Duration::from_millis(10 * DAY_MS);
    let epoch = rustix::fs::Timespec::default();
    let times = rustix::fs::Timestamps {
        last_access: epoch,
        last_modification: epoch,
    };
    let no_follow = rustix::fs::AtFlags::SYMLINK_NOFOLLOW;
    rustix::fs::utimensat(rustix::fs::CWD, folder.join("link"), &times, no_follow).unwrap();
    for path in [&old, folder] {
        File::open(path).unwrap().set_modified(long_ago).unwrap();
    }
    assert!(shown(&scratch, "prune --older-than 11d").starts_with("Removed 0 jobs"));
    assert!(shown(&scratch, "prune --older-than 9d --dry-run").contains("Would remove 1 job"));
    assert_eq!(listed(&scratch, ""), [1, 2]);
    assert!(shown(&scratch, "prune --older-than 9d").starts_with("Removed 1 job"));
    assert_eq!(listed(&scratch, ""), [2]);
    assert!(kept.exists() && !folder.exists());
}
