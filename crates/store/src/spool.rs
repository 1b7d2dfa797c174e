//! The node's own folder, `STATE/CLUSTER/NODE/JOB`: live state, and records not yet delivered.
//!
//! Each step holds a shared lock on `JOB.lock`, which no user can open. A job that can be locked
//! exclusively has no live step, so whoever finds it may deliver what is in its folder and remove it.

use std::cmp::Reverse;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{XattrFlags, fsetxattr};
use steptally_core::record::{JOB_LONG_STEPS, Outcome, Record};
use steptally_linux::clock::unix_ms;
use steptally_linux::siblings::{live_members, private_file};

use crate::archive::{Archive, Owner};
use crate::error::StoreError;
use crate::folder::Folder;
use crate::found::Found;
use crate::guard::Room;
use crate::interrupted::mark_interrupted;
use crate::layout::file_name;
use crate::limits::Limits;
use crate::record_file::RecordFile;

/// The most that waiting records may take, as /run is memory.
const CAP_BYTES: u64 = 64 << 20;
/// The memory that the records of one write to the archive take.
const BATCH_BYTES: u64 = 32 << 20;
const DELIVERY_LOCK: &str = "delivery.lock";
/// A line for each record that has left the job's folder, so that the job's totals never fall.
const FORGOTTEN: &str = "forgotten.txt";

#[derive(Debug, Clone)]
pub struct Spool {
    path: PathBuf,
}

impl Spool {
    pub fn new(state: &Path, cluster: &str, node: &str) -> Self {
        Self {
            path: state.join(file_name(cluster)).join(file_name(node)),
        }
    }

    pub fn job_path(&self, job_id: u64) -> PathBuf {
        self.path.join(job_id.to_string())
    }

    /// Adds the checkpoints of a job that this node holds and the caller may read.
    pub fn find(state: &Path, job_id: u64, found: &mut Found) {
        let (mut records, room) = (Vec::new(), Room::new(Limits::COMMAND.memory_bytes));
        for spool in Self::all(state) {
            let Ok(folder) = Folder::open(&spool.job_path(job_id)) else {
                continue;
            };
            for name in record_names(&folder) {
                let problem = read_file(&folder, &name, &room, &mut records).err();
                // Other users' records are private, which is no problem.
                (found.problems).extend(problem.filter(|it| it.refusal().is_some()));
                if room.is_overrun() {
                    return found.problems.push(room.refusal(folder.path));
                }
            }
        }
        found.records.extend(records);
    }

    /// The jobs that have a folder on this node.
    pub fn job_ids(state: &Path) -> Vec<u64> {
        let folders = Self::all(state).flat_map(|spool| children(&spool.path));
        folders
            .filter_map(|it| it.file_name()?.to_str()?.parse().ok())
            .collect()
    }

    /// The record in one file of a job's folder. `None` if the file has gone.
    pub fn read(job: &Path, name: &str) -> Result<Option<Record>, StoreError> {
        let (mut records, room) = (Vec::new(), Room::new(Limits::COMMAND.memory_bytes));
        read_file(&Folder::open(job)?, name, &room, &mut records)?;
        Ok(records.pop())
    }

    /// Passes on the steps whose records have left a job's folder, each with only its CPU time,
    /// its cost and its peak. A step is here before its record goes, and may be here twice.
    pub fn read_forgotten(job: &Path, take: impl FnMut(Record)) -> Result<(), StoreError> {
        if let Some((file, _)) = Folder::open(job)?.plain_file(FORGOTTEN)? {
            let path = job.join(FORGOTTEN);
            let text = io::read_to_string(file).map_err(|source| StoreError { path, source })?;
            text.lines().filter_map(from_totals_line).for_each(take);
        }
        Ok(())
    }

    fn all(state: &Path) -> impl Iterator<Item = Self> {
        children(state)
            .into_iter()
            .flat_map(|cluster| children(&cluster))
            .map(|path| Self { path })
    }

    pub fn enter(&self, job_id: u64) -> Result<JobFolder, StoreError> {
        let path = self.job_path(job_id);
        let enter = || loop {
            make_readable_folders(&self.path)?;
            let lock = private_file().open(lock_path(&path))?;
            lock.lock_shared()?;
            // The job's previous step may have removed it while we waited.
            if lock.metadata()?.nlink() > 0 {
                return Ok(lock);
            }
        };
        match enter() {
            Ok(lock) => JobFolder::open(path, lock),
            Err(source) => Err(StoreError { path, source }),
        }
    }

    /// Delivers and removes what jobs with no live step have left behind.
    pub fn drain(&self, archive: &Archive) {
        for job in children(&self.path)
            .iter()
            .filter_map(|it| JobFolder::if_abandoned(it))
        {
            // The lock goes back to shared first, so that no new step waits for dir=.
            if job.lock.lock_shared().is_ok() {
                let _ = job.deliver(archive);
            }
            job.leave();
        }
    }

    /// Drops the oldest records beyond the cap. A running step writes its own again.
    pub fn trim(&self) {
        self.trim_to(CAP_BYTES);
    }

    fn trim_to(&self, cap_bytes: u64) {
        let paths = children(&self.path)
            .into_iter()
            .flat_map(|job| children(&job));
        let mut records: Vec<_> = paths
            .filter(|it| it.extension().is_some_and(|it| it == "jsonl"))
            .filter_map(|path| {
                let file = path.symlink_metadata().ok()?;
                Some((Reverse(file.modified().ok()?), file.blocks() * 512, path))
            })
            .collect();
        records.sort();
        let (mut total_bytes, mut dropped) = (0, 0);
        for (_, bytes, path) in records {
            total_bytes += bytes;
            dropped += u32::from(total_bytes > cap_bytes && fs::remove_file(path).is_ok());
        }
        if dropped > 0 {
            let path = self.path.display();
            log::warn!(
                "{path} is full of records that wait for dir=; the oldest {dropped} are lost"
            );
        }
    }
}

/// A live step that lasts as long as the job, and so can deliver for the others.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct JobLongStep {
    pub is_extern: bool,
    pub age_seconds: f64,
}

#[derive(Debug)]
pub struct JobFolder {
    folder: Folder,
    lock: File,
}

impl JobFolder {
    fn open(path: PathBuf, lock: File) -> Result<Self, StoreError> {
        match make_readable_folders(&path) {
            Ok(()) => Folder::open(&path).map(|folder| Self { folder, lock }),
            Err(source) => Err(StoreError { path, source }),
        }
    }

    /// The job whose lock file `path` is, if it has no live step. `path` may be any entry of the
    /// spool.
    fn if_abandoned(path: &Path) -> Option<Self> {
        let job = Some(path.with_extension("")).filter(|job| lock_path(job) == path)?;
        let is_ours =
            |it: &File| it.try_lock().is_ok() && it.metadata().is_ok_and(|it| it.nlink() > 0);
        Self::open(job, File::open(path).ok().filter(is_ours)?).ok()
    }

    pub fn checkpoint(&self, record: &Record) -> Result<(), StoreError> {
        let line = record.to_line();
        self.folder
            .replace(&record_name(record), line.as_bytes(), 0o600, |file| {
                let_read(file, record.job.uid)
            })
    }

    /// The batch or interactive step if it is alive here, or else the extern step.
    pub fn job_long_step(&self) -> Option<JobLongStep> {
        let job_long_steps = live_members(&self.folder.path)
            .filter(|member| JOB_LONG_STEPS.contains(&member.step.as_str()))
            .map(|member| JobLongStep {
                is_extern: member.step == "extern",
                age_seconds: unix_ms().saturating_sub(member.started_ms) as f64 / 1000.0,
            });
        job_long_steps.min_by_key(|it| it.is_extern)
    }

    /// The time since a delivery was last tried, or `None` if none has been.
    pub fn seconds_since_delivery(&self) -> Option<f64> {
        let tried = self
            .folder
            .path
            .join(DELIVERY_LOCK)
            .metadata()
            .ok()?
            .modified()
            .ok()?;
        Some(tried.elapsed().unwrap_or_default().as_secs_f64())
    }

    /// Removes those of these records whose steps are over.
    pub fn forget(&self, records: &[Record]) {
        for record in records.iter().filter(|it| it.outcome != Outcome::Running) {
            let mut options = File::options();
            let options = options.append(true).create(true).mode(0o600);
            if let Ok(mut file) = options.open(self.folder.path.join(FORGOTTEN)) {
                let_read(&file, record.job.uid);
                let _ = file.write_all(totals_line(record).as_bytes());
            }
            self.folder.remove(&record_name(record));
        }
    }

    /// The job's records that wait here, unless they would take more memory than a summary may.
    pub fn records(&self) -> Result<Vec<Record>, StoreError> {
        let mut names = record_names(&self.folder).into_iter();
        let room = Room::new(Limits::SUMMARY.memory_bytes);
        let records = self.fill(&room, &mut names);
        match room.is_overrun() {
            true => Err(room.refusal(self.folder.path.clone())),
            false => Ok(records),
        }
    }

    /// Reads the next files, up to the one that overruns `room`. Each holds one record.
    fn fill(&self, room: &Room, names: &mut impl Iterator<Item = String>) -> Vec<Record> {
        let read = |name: &str| {
            let mut records = Vec::new();
            // A file that cannot be read stays where it is.
            let _ = read_file(&self.folder, name, room, &mut records);
            mark_interrupted(&mut records);
            records
        };
        let settled = |name: String| match read(&name) {
            // Its writer may have stored the final record, and exited, since we read this one.
            records if records.iter().any(|it| it.outcome == Outcome::Interrupted) => read(&name),
            records => records,
        };
        let next = || (!room.is_overrun()).then(|| names.next())?;
        std::iter::from_fn(next).flat_map(settled).collect()
    }

    /// Sends all of the job's records to the archive, and forgets those of steps that are over.
    pub fn deliver(&self, archive: &Archive) -> Result<(), StoreError> {
        let path = self.folder.path.join(DELIVERY_LOCK);
        // Anyone who could open it could hold it. Truncating it notes the time.
        let turn = private_file()
            .open(&path)
            .and_then(|turn| turn.lock().map(|()| turn));
        let _turn = turn.map_err(|source| StoreError { path, source })?;
        let mut names = record_names(&self.folder).into_iter();
        while names.len() > 0 {
            let mut records = self.fill(&Room::new(BATCH_BYTES), &mut names);
            // Job ids wrap round, so a folder that waited for long may hold two users' jobs.
            records.sort_by_key(|it| it.job.uid);
            for same_user in records.chunk_by(|a, b| a.job.uid == b.job.uid) {
                archive.merge(Owner::of(&same_user[0].job), same_user)?;
                self.forget(same_user);
            }
        }
        Ok(())
    }

    /// The last step out removes the folder, unless records still wait in it.
    pub fn leave(&self) {
        let _ = self.lock.unlock();
        if self.lock.try_lock().is_ok() {
            if record_names(&self.folder).is_empty()
                && self.lock.metadata().is_ok_and(|it| it.nlink() > 0)
            {
                let path = &self.folder.path;
                let _ = fs::remove_dir_all(path).and_then(|()| fs::remove_file(lock_path(path)));
            }
            let _ = self.lock.unlock();
        }
    }
}

/// Adds a file's records to `records`, until they overrun `room`.
fn read_file(
    folder: &Folder,
    name: &str,
    room: &Room,
    records: &mut Vec<Record>,
) -> Result<(), StoreError> {
    let parse = |line: &[u8]| Record::from_line(line).map_err(|it| it.to_string());
    let take = |record, bytes| {
        records.push(record);
        room.take(bytes)
    };
    RecordFile::open(folder, name)?.map_or(Ok(()), |it| it.read(parse, take))
}

/// It is short, as a job may have 40,000 steps and /run is memory.
fn totals_line(record: &Record) -> String {
    format!(
        "{} {} {} {} {} {}\n",
        file_name(&record.step),
        record.started_ms,
        record.cpu.user_seconds,
        record.cpu.system_seconds,
        record.effort.cpu_seconds,
        record.memory.higher(record.job_memory).peak_bytes,
    )
}

fn from_totals_line(line: &str) -> Option<Record> {
    let (mut fields, mut record) = (line.split(' '), Record::default());
    record.step = fields.next()?.into();
    record.started_ms = fields.next()?.parse().ok()?;
    record.cpu.user_seconds = fields.next()?.parse().ok()?;
    record.cpu.system_seconds = fields.next()?.parse().ok()?;
    record.effort.cpu_seconds = fields.next()?.parse().ok()?;
    record.job_memory.peak_bytes = fields.next()?.parse().ok()?;
    Some(record)
}

fn lock_path(job: &Path) -> PathBuf {
    job.with_extension("lock")
}

fn record_name(record: &Record) -> String {
    format!("{}.{}.jsonl", file_name(&record.step), record.started_ms)
}

fn record_names(folder: &Folder) -> Vec<String> {
    folder
        .names()
        .into_iter()
        .flatten()
        .filter(|it| it.ends_with(".jsonl"))
        .collect()
}

fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.path())
        .collect()
}

/// Makes folders that anyone can list, whatever the umask, which in slurmstepd is the user's.
fn make_readable_folders(path: &Path) -> io::Result<()> {
    let missing = Vec::from_iter(path.ancestors().take_while(|it| !it.exists()));
    for folder in missing.into_iter().rev() {
        match fs::create_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => {
                made.and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755)))?
            }
        }
    }
    Ok(())
}

/// Sets an access control list, so that the job's owner can read the file and not change it.
fn let_read(file: &File, uid: u32) {
    const VERSION: u32 = 2;
    const ANYONE: u32 = u32::MAX;
    let (owner, user, group, mask, other) = (0x01_u16, 0x02, 0x04, 0x10, 0x20);
    let mut list = VERSION.to_le_bytes().to_vec();
    for (tag, rights, id) in [
        (owner, 6_u16, ANYONE),
        (user, 4, uid),
        (group, 0, ANYONE),
        (mask, 4, ANYONE),
        (other, 0, ANYONE),
    ] {
        list.extend(
            [
                &tag.to_le_bytes()[..],
                &rights.to_le_bytes(),
                &id.to_le_bytes(),
            ]
            .concat(),
        );
    }
    let _ = fsetxattr(file, "system.posix_acl_access", &list, XattrFlags::empty());
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn the_oldest_records_go_when_the_spool_is_full_even_a_live_jobs() {
        let state = tempfile::tempdir().unwrap();
        let spool = Spool::new(state.path(), "cluster", "node");
        let job = spool.enter(7).unwrap();
        let mut each_bytes = 0;
        for started_ms in [3, 1, 2] {
            let record = Record {
                format: 1,
                started_ms,
                ..Record::default()
            };
            job.checkpoint(&record).unwrap();
            let file = File::open(spool.job_path(7).join(record_name(&record))).unwrap();
            file.set_modified(UNIX_EPOCH + Duration::from_secs(started_ms))
                .unwrap();
            each_bytes = file.metadata().unwrap().blocks() * 512;
        }
        spool.trim_to(2 * each_bytes);
        let mut kept: Vec<_> = job
            .records()
            .unwrap()
            .iter()
            .map(|it| it.started_ms)
            .collect();
        kept.sort();
        assert_eq!(kept, [2, 3]);
    }

    #[test]
    fn a_state_folder_that_cannot_be_made_is_an_error() {
        // /proc answers mkdir as if the parent were missing.
        assert!(make_readable_folders("/proc/no-such/state".as_ref()).is_err());
    }
}
