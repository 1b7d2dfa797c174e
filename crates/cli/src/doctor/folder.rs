//! Whether dir= can take records, keeps them safe, and is seen from other machines, and whether
//! state= can be used.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{StatVfsMountFlags, statfs, statvfs};
use steptally_slurm::options::DEFAULT_STATE;

use super::check_result::{CheckResult, Severity};
use crate::places::own_uid;

const STICKY: u32 = 0o1000;
/// By the magic numbers of statfs(2).
const LOCAL_FILE_SYSTEMS: [(u32, &str); 6] = [
    (0x0102_1994, "tmpfs"),
    (0xef53, "ext4"),
    (0x5846_5342, "XFS"),
    (0x9123_683e, "Btrfs"),
    (0x2fc1_2fc1, "ZFS"),
    (0x794c_7630, "overlayfs"),
];

/// proc, sysfs and the two of cgroups, in which not even root can keep a file.
const KERNELS_FILE_SYSTEMS: [u32; 4] = [0x9fa0, 0x6265_6572, 0x0027_e0eb, 0x6367_7270];

pub fn check(dir: &Path, has_one_node: bool) -> Vec<CheckResult> {
    let (name, nearest) = (format!("dir={}", dir.display()), nearest(dir));
    let mut findings = vec![writable(&name, nearest, nearest == dir)];
    findings.extend(safety("dir_safe", &name, nearest));
    findings.extend(sharing(&name, nearest).filter(|_| !has_one_node));
    findings
}

pub fn check_state(state: &Path) -> Option<CheckResult> {
    const CHECK: &str = "state";
    let (name, nearest) = (format!("state={}", state.display()), nearest(state));
    match obstacle(nearest, own_uid() == 0) {
        Some(why) => Some(CheckResult::fault(
            CHECK,
            format!("{name} cannot be written to: {why}"),
            format!(
                "point state= at a folder on each node that root can write to, such as {DEFAULT_STATE}"
            ),
        )),
        None => safety(CHECK, &name, nearest),
    }
}

/// The folder, or the part of its path that exists. The plugin makes the rest if it can.
fn nearest(folder: &Path) -> &Path {
    folder
        .ancestors()
        .find(|it| it.exists())
        .unwrap_or(Path::new("."))
}

/// Why nothing can be kept in a folder.
fn obstacle(folder: &Path, tries_writing: bool) -> Option<String> {
    if !folder.is_dir() {
        return Some(format!("{} is not a folder", folder.display()));
    }
    if statfs(folder).is_ok_and(|it| KERNELS_FILE_SYSTEMS.contains(&(it.f_type as u32))) {
        return Some(format!(
            "{} is the kernel's, and holds no files",
            folder.display()
        ));
    }
    match statvfs(folder) {
        Ok(it) if it.f_flag.contains(StatVfsMountFlags::RDONLY) => {
            Some("it is mounted read-only".into())
        }
        Ok(it) if it.f_blocks > 0 && it.f_bfree == 0 => Some("its file system is full".into()),
        _ if tries_writing => {
            let trial = folder.join(format!(".steptally-doctor-{}", std::process::id()));
            let tried = std::fs::create_dir(&trial).and_then(|()| std::fs::remove_dir(&trial));
            tried.err().map(|it| it.to_string())
        }
        _ => None,
    }
}

fn writable(name: &str, nearest: &Path, exists: bool) -> CheckResult {
    const CHECK: &str = "dir_writable";
    const FIX: &str = "make it a folder that root can write to, with mode 755; where root is \
                       squashed, give it mode 1777";
    let fault =
        |why: String| CheckResult::fault(CHECK, format!("{name} cannot be written to: {why}"), FIX);
    let mode = nearest.metadata().map_or(0, |it| it.mode());
    let is_open_to_all = exists && mode & 0o002 != 0;
    if let Some(why) = obstacle(nearest, own_uid() == 0 && !is_open_to_all) {
        return fault(why);
    }
    if exists && mode & 0o001 == 0 {
        return fault(format!(
            "records are written as their owners, whom mode {:o} keeps out",
            mode & 0o7777
        ));
    }
    match (exists, own_uid() == 0 || is_open_to_all) {
        (true, true) => CheckResult::ok(CHECK, format!("{name} can be written to")),
        (true, false) => CheckResult::ok(
            CHECK,
            format!("{name} exists; only root can try writing to it"),
        ),
        (false, _) => CheckResult::warning(
            CHECK,
            format!("{name} does not exist yet; the first job will try to make it"),
            FIX,
        ),
    }
}

/// Whoever can rename a folder on the way can remove everyone's records, or put in their own.
fn safety(check: &'static str, name: &str, nearest: &Path) -> Option<CheckResult> {
    let real = nearest.canonicalize().ok()?;
    let examine = |folder: &Path| {
        let (metadata, path): (Metadata, _) = (folder.metadata().ok()?, folder.display());
        let is_unguarded = |bit: u32| metadata.is_dir() && metadata.mode() & (bit | STICKY) == bit;
        let unsafe_since =
            |who: &str| format!("{name} is unsafe: {who} can move or remove what is in {path}");
        if is_unguarded(0o002) {
            Some(CheckResult::fault(
                check,
                unsafe_since("any user"),
                format!("chmod +t {path}"),
            ))
        } else if metadata.uid() != 0 {
            let who = format!("uid {}", metadata.uid());
            Some(CheckResult::warning(
                check,
                unsafe_since(&who),
                format!("unless that is an admin, chown root {path}"),
            ))
        } else if is_unguarded(0o020) && metadata.gid() != 0 {
            let who = format!("group {}", metadata.gid());
            Some(CheckResult::warning(
                check,
                unsafe_since(&who),
                format!("chmod g-w {path}"),
            ))
        } else {
            None
        }
    };
    real.ancestors()
        .filter_map(examine)
        .min_by_key(|it| it.level != Severity::Fault)
}

fn sharing(name: &str, nearest: &Path) -> Option<CheckResult> {
    let magic = statfs(nearest).ok()?.f_type as u32;
    let (_, kind) = LOCAL_FILE_SYSTEMS.iter().find(|it| it.0 == magic)?;
    Some(CheckResult::fault(
        "dir_shared",
        format!(
            "{name} is not shared: it is on this machine's own {kind}, so other nodes' records do not show here"
        ),
        "point dir= at a file system that all nodes mount. If this machine exports it, run steptally doctor on another",
    ))
}
