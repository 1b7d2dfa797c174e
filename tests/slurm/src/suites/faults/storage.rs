//! A dir= that is missing, read-only, full or hung. The record waits, and a later job delivers it.

use anyhow::{Result, ensure};

use super::runs_unharmed;
use crate::case::{Case, case};
use crate::job;
use crate::node;
use crate::rig::{self, with_plugin_options};
use crate::share::{FUSE, Share};
use crate::slurm::as_admin;
use crate::suites::limits::expect_said;

pub fn cases() -> Vec<Case> {
    let on_tmpfs = |name, below: &'static str, fault, repair, cause| {
        Case::new(name, move || {
            let top = rig::fresh_path("mount");
            as_admin(&format!(
                "mount --mkdir -t tmpfs -o size=1m tmpfs {top}; cd {top}; {fault}"
            ))?;
            waits(&format!("{top}{below}"), cause, || {
                as_admin(&format!("cd {top}; {repair}"))
            })
        })
    };
    let (read_only, writable) = ("mount -o remount,ro $PWD", "mount -o remount,rw $PWD");
    let cases = [
        on_tmpfs(
            "dir_is_missing",
            "/records",
            "ln -s away records",
            "mkdir away",
            "No such file",
        ),
        on_tmpfs(
            "dir_is_read_only",
            "",
            read_only,
            writable,
            "Read-only file system",
        ),
        on_tmpfs(
            "dir_is_full",
            "",
            "fallocate -l 1M ballast",
            "rm ballast",
            "No space left",
        ),
        case!(dir_hangs).needs(FUSE),
    ];
    cases.map(Case::alone).into()
}

fn dir_hangs() -> Result<()> {
    let share = Share::mount()?;
    share.freeze()?;
    waits(&share.path, "no answer within", || share.thaw())
}

fn waits(dir: &str, cause: &str, repair: impl FnOnce() -> Result<()>) -> Result<()> {
    with_plugin_options(&format!("dir={dir}"), || {
        let (id, output) = runs_unharmed()?;
        expect_said(&output, cause, 1)?;
        expect_said(&output, "waits on this node", 1)?;
        expect_said(&output, "peak memory", 1)?;
        node::expect_no_step()?;
        repair()?;
        runs_unharmed()?;
        node::expect_empty_spool()?;
        let report = job::report(&format!("{id} --dir {dir}"))?;
        report.expect_outcome("failed")?;
        ensure!(report.step("0")?.outcome == "completed", "{report:?}");
        Ok(())
    })
}
