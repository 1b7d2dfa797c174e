//! A cgroup that we make for a step. It sets no limit, and only measures.
//!
//! Its maker holds a lock on its folder, so one that can be locked is a dead step's. A pid could
//! not tell that, as slurmstepd may be in its job's pid namespace.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{FlockOperation, flock};
use rustix::process::Pid;
use rustix::thread::{sched_getaffinity, sched_setaffinity};

use super::cpu::CpuFile;
use super::memory::MemoryCgroup;
use super::name;
use super::parent::Parent;
use super::place::Place;
use super::refusal::Refusal;
use super::tree::subtree;
use super::version::Version;
use crate::procfs::process::Stat;
use crate::procfs::{Reader, number, words};
use crate::root::Root;

/// A job can read its cgroup's files by name, as a JVM does, but cannot open the folder to lock it.
const MODE: u32 = 0o711;
/// Another step may take a new folder for a dead one's before it is locked.
const ATTEMPTS: usize = 16;
/// The longest that a step's start is delayed for dead steps, and its end for its own cgroup.
const CLEARING_DEADLINE: Duration = Duration::from_millis(200);
const REMOVAL_DEADLINE: Duration = Duration::from_millis(500);

/// Dropping it puts its processes back into the parent, and removes it.
#[derive(Debug)]
pub struct OwnCgroup {
    root: Root,
    parent: Place,
    place: Place,
    _lock: File,
    /// Its open list of tasks, if they are to enter by themselves.
    list: Option<File>,
}

impl OwnCgroup {
    /// `step` is the job's id and the step's name; `steptally run` has none.
    pub fn make(root: &Root, parent: &Parent, step: Option<(u64, &str)>) -> Result<Self, Refusal> {
        let attempt = || {
            let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let place = parent.0.child(name::new(step, since_epoch.as_nanos()));
            DirBuilder::new().mode(MODE).create(&place.folder)?;
            let lock = lock(&place.folder).inspect_err(|_| drop(fs::remove_dir(&place.folder)))?;
            let own = Self {
                root: root.clone(),
                parent: parent.0.clone(),
                place,
                _lock: lock,
                list: None,
            };
            // The umask is the job's.
            fs::set_permissions(own.folder(), Permissions::from_mode(MODE))?;
            // Otherwise a release agent could remove it before the last sample.
            let _ = write(&own.folder().join("notify_on_release"), 0);
            Ok(own)
        };
        let lost_race = |it: &io::Error| {
            use ErrorKind::{AlreadyExists, NotFound, WouldBlock};
            matches!(it.kind(), AlreadyExists | NotFound | WouldBlock)
        };
        let mut made: io::Result<Self> = attempt();
        for _ in 1..ATTEMPTS {
            if made.as_ref().is_err_and(lost_race) {
                made = attempt();
            }
        }
        made.map_err(|error| Refusal::CannotMake(parent.folder().into(), error))
    }

    pub fn folder(&self) -> &Path {
        &self.place.folder
    }

    pub fn place(&self) -> &Place {
        &self.place
    }

    pub fn memory(&self) -> Option<MemoryCgroup> {
        MemoryCgroup::at(&self.root, self.place.version, self.place.folder.clone())
    }

    pub fn cpu(&self) -> Option<CpuFile> {
        CpuFile::open(self.place.version, self.folder())
    }

    /// Leaves the moves to the tasks, if this is v1. They then need its [`list`](Self::list).
    pub fn let_tasks_enter(&mut self) {
        let open = || {
            File::options()
                .append(true)
                .open(self.folder().join("tasks"))
                .ok()
        };
        self.list = (self.place.version == Version::V1).then(open).flatten();
    }

    pub fn list(&self) -> Option<BorrowedFd<'_>> {
        self.list.as_ref().map(AsFd::as_fd)
    }

    /// Moves a held task in, unless it is to enter by itself. What a program has touched before a move stays charged where it was.
    pub fn admit(&self, pid: u32, reader: &mut Reader) -> Result<(), Refusal> {
        let mut check_held = || match Stat::of(pid, reader) {
            Ok(stat) if stat.forked_without_exec && !stat.is_zombie => Ok(()),
            _ => Err(Refusal::NotHeld),
        };
        check_held()?;
        if self.list.is_some() {
            return Ok(());
        }
        move_process(&self.root, pid, &self.place)
            .map_err(|error| Refusal::CannotMove(self.folder().into(), error))?;
        check_held()
    }
}

impl Drop for OwnCgroup {
    fn drop(&mut self) {
        let deadline = Instant::now() + REMOVAL_DEADLINE;
        // A process that is exiting cannot be moved, and keeps the cgroup busy until it has gone.
        while let Err(error) = remove(&self.root, &self.place, &self.parent, deadline) {
            if error.kind() != ErrorKind::ResourceBusy || Instant::now() >= deadline {
                let folder = self.folder().display();
                return log::info!("cannot remove {folder}: {error}; a later step will");
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

/// Removes the cgroups that dead steps have left in `parent`.
pub fn clear_dead(root: &Root, parent: &Parent) {
    let deadline = Instant::now() + CLEARING_DEADLINE;
    let entries = fs::read_dir(parent.folder()).into_iter().flatten();
    let names = entries.flatten().map(|it| it.file_name());
    for name in names.filter(|it| name::is_ours(it)) {
        let place = parent.0.child(name);
        if Instant::now() < deadline
            && let Ok(_lock) = lock(&place.folder)
        {
            let _ = remove(root, &place, &parent.0, deadline);
        }
    }
}

/// Fails if another holds the lock, or has held it and removed the folder.
fn lock(folder: &Path) -> io::Result<File> {
    let file = File::open(folder)?;
    flock(&file, FlockOperation::NonBlockingLockExclusive)?;
    if fs::metadata(folder)?.ino() != file.metadata()?.ino() {
        return Err(ErrorKind::NotFound.into());
    }
    Ok(file)
}

/// File cache stays charged to the removed cgroup. `memory.force_empty` would end that, but would
/// also drop what the job's next step is about to read.
fn remove(root: &Root, top: &Place, parent: &Place, deadline: Instant) -> io::Result<()> {
    let remove_folder = |folder: &Path| match fs::remove_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    };
    if remove_folder(&top.folder).is_ok() {
        return Ok(());
    }
    let mut reader = Reader::new(root.clone());
    // By thread, as a process whose main thread has exited does not show where it is.
    let list = match top.version {
        Version::V1 => "tasks",
        Version::V2 => "cgroup.threads",
    };
    let mut result = Ok(());
    for folder in subtree(&top.folder).iter().rev() {
        let threads = fs::read(folder.join(list)).unwrap_or_default();
        for thread in words(&threads).filter_map(number).map(|it| it as u32) {
            // The id may be a stranger's by now. One from another pid namespace reads as 0.
            if Instant::now() < deadline && top.holds(thread, &mut reader) == Some(true) {
                let _ = move_process(root, thread, parent);
            }
        }
        result = remove_folder(folder);
    }
    result
}

/// A move between v2 cgroups can reset the CPUs that Slurm has bound the task to.
fn move_process(root: &Root, pid: u32, to: &Place) -> io::Result<()> {
    let bound = Pid::from_raw(pid as i32)
        .filter(|_| root.is_system() && to.version == Version::V2)
        .and_then(|pid| Some((pid, sched_getaffinity(Some(pid)).ok()?)));
    write(&to.folder.join("cgroup.procs"), pid)?;
    if let Some((pid, cpus)) = bound
        && sched_getaffinity(Some(pid)).is_ok_and(|now| now != cpus)
    {
        sched_setaffinity(Some(pid), &cpus)?;
    }
    Ok(())
}

/// In one piece, and never to a new file.
fn write(path: &Path, number: u32) -> io::Result<()> {
    let mut file = File::options().append(true).open(path)?;
    file.write_all(format!("{number}\n").as_bytes())
}
