//! The folder that `dir=` names: `UID/CLUSTER/THOUSAND/JOB/NODE.jsonl`.
//!
//! Everything under `UID` is written as that user. That works where root is squashed, and no
//! link that the user plants can lend them root's rights.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::thread;

use steptally_core::record::{ArrayTask, Job, Record};
use steptally_core::report::Detail;
use steptally_linux::sys;

use crate::error::StoreError;
use crate::folder::Folder;
use crate::found::Found;
use crate::layout::{ARRAY_INDEX, file_name, folders_of, node_file, node_files, thousand};
use crate::limits::Limits;
use crate::merge::merge_into;
use crate::reader::JobReader;

const MOST_READERS: usize = 8;
const NO_GROUP: u32 = 65534;
#[derive(Debug, Clone, Copy)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    pub fn of(job: &Job) -> Self {
        Self {
            gid: job.gid.unwrap_or(NO_GROUP),
            ..Self::without_group(job.uid)
        }
    }

    pub(super) fn without_group(uid: u32) -> Self {
        Self { uid, gid: NO_GROUP }
    }

    pub(super) fn act<T>(
        self,
        top: &Folder,
        action: impl FnOnce() -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let failed = |source| StoreError {
            path: top.path.clone(),
            source,
        };
        let (uid, gid) = sys::set_file_identity(self.uid, self.gid).map_err(failed)?;
        let result = action();
        sys::set_file_identity(uid, gid).map_err(failed)?;
        result
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Archive {
    pub root: PathBuf,
}

impl Archive {
    /// The file that a record goes to, if the plugin writes it.
    pub fn path_of(&self, record: &Record) -> PathBuf {
        let folders = [record.job.uid.to_string()]
            .into_iter()
            .chain(folders_of(record));
        self.root
            .join(folders.collect::<PathBuf>())
            .join(node_file(record))
    }

    /// Merges one node's records of one job into their file. Callers on a node must take turns.
    pub fn merge(&self, owner: Owner, records: &[Record]) -> Result<(), StoreError> {
        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        for record in records {
            by_folder
                .entry(folders_of(record))
                .or_default()
                .push(record.clone());
        }
        by_folder
            .into_values()
            .try_for_each(|records| self.merge_file(owner, &records))
    }

    fn merge_file(&self, owner: Owner, records: &[Record]) -> Result<(), StoreError> {
        // The extern step does not know that it is an array's.
        let Some(first) = records.iter().max_by_key(|it| it.job.array.is_some()) else {
            return Ok(());
        };
        Self::write(self.home(owner)?, owner, first, |folder, mode| {
            merge_into(folder, node_files(first), mode, records)
        })
    }

    /// Writes a record to a file of its own, so that writers need not take turns.
    pub fn put(&self, owner: Owner, record: &Record) -> Result<(), StoreError> {
        Self::put_under(self.home(owner)?, owner, record)
    }

    /// Like [`Archive::put`], for a root that the user chose. It must exist and be theirs, and
    /// nothing is done with more rights than they have.
    pub fn put_in_own(&self, owner: Owner, record: &Record) -> Result<(), StoreError> {
        const PRIVATE: u32 = 0o700;
        let home = owner.act(&Folder::open("/".as_ref())?, || {
            let top = Folder::open(&self.root)?;
            if top.stat()?.st_uid != owner.uid {
                let source = std::io::Error::other("the folder is not yours");
                return Err(StoreError {
                    path: top.path,
                    source,
                });
            }
            top.ensure(&owner.uid.to_string(), PRIVATE)
        })?;
        Self::put_under((home.require_owner(owner.uid)?, PRIVATE), owner, record)
    }

    fn put_under(home: (Folder, u32), owner: Owner, record: &Record) -> Result<(), StoreError> {
        let (started_ms, step, node, rank, _) = record.key();
        let name =
            file_name(&format!("{node}.{step}.{}.{started_ms}", rank.unwrap_or(0))) + ".jsonl";
        Self::write(home, owner, record, |folder, mode| {
            folder.replace(&name, record.to_line().as_bytes(), mode, |_| ())
        })
    }

    /// Takes the first job id from `job.job_id` on that is free.
    pub fn reserve(&self, owner: Owner, job: &Job) -> Result<u64, StoreError> {
        let (home, mode) = self.home(owner)?;
        let cluster = home.ensure(&file_name(&job.cluster), mode)?;
        let mut job_id = job.job_id;
        while !cluster
            .ensure(&thousand(job_id), mode)?
            .make(&job_id.to_string(), mode)?
        {
            job_id += 1;
        }
        Ok(job_id)
    }

    /// All of a job's records, read with its owner's rights, within the limits of a summary.
    pub fn read_as(&self, owner: Owner, job: &Job) -> Result<Found, StoreError> {
        let (home, _) = self.home(owner)?;
        owner.act(&home, || read_job(&home, job, Limits::UNFOLDED))
    }

    /// What `then` makes of [`Archive::find_for_summary`]'s result. All of it is done with the
    /// rights of the job's owner.
    pub fn summarise_as<T>(
        &self,
        owner: Owner,
        job: &Job,
        then: impl FnOnce(Found) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let (home, _) = self.home(owner)?;
        owner.act(&home, || then(read_job(&home, job, Limits::SUMMARY)?))
    }

    /// Like [`Archive::find`] for one cluster, within the limits of a summary. It fails if more
    /// than single files cannot be read.
    pub fn find_for_summary(&self, job: &Job) -> Result<Found, StoreError> {
        match Folder::open(&self.root).and_then(|it| it.child(&job.uid.to_string())) {
            Err(error) if error.source.kind() == ErrorKind::NotFound => Ok(Found::default()),
            home => read_job(&home?.require_owner(job.uid)?, job, Limits::SUMMARY),
        }
    }

    /// The users who have records here.
    pub fn users(&self) -> Result<Vec<u32>, StoreError> {
        Ok(Folder::open(&self.root)?
            .names()?
            .iter()
            .filter_map(|name| {
                name.parse()
                    .ok()
                    .filter(|uid: &u32| uid.to_string() == *name)
            })
            .collect())
    }

    /// Whether this user has records here that the caller may not read.
    pub fn hides(&self, uid: u32) -> bool {
        let home = Folder::open(&self.root).and_then(|it| it.child(&uid.to_string()));
        home.is_ok_and(|it| is_private(&it, uid))
    }

    /// One user's records of a job id, in any cluster.
    pub fn find(&self, uid: u32, job_id: u64, found: &mut Found) {
        let reader = JobReader {
            uid,
            job_id,
            detail: Detail::Whole,
            threads: thread::available_parallelism().map_or(1, |it| it.get().min(MOST_READERS)),
            limits: Limits::COMMAND,
        };
        for cluster in self.clusters_or_problems(uid) {
            match cluster.and_then(|it| job_folder(&it, job_id)) {
                Ok(folder) => found.add_job(reader, folder),
                Err(error) if error.source.kind() == ErrorKind::NotFound => {}
                Err(error) => found.problems.push(error),
            }
        }
    }

    /// The task ids and job ids of one user's array.
    pub fn array_tasks(&self, uid: u32, array_job_id: u64) -> Vec<(u32, u64)> {
        let index = |cluster: Folder| {
            job_folder(&cluster, array_job_id)?
                .child(ARRAY_INDEX)?
                .names()
        };
        let names = self.clusters(uid).into_iter().flat_map(index).flatten();
        let pair = |name: String| {
            name.split_once('.')
                .and_then(|(task, job)| task.parse().ok().zip(job.parse().ok()))
        };
        names.filter_map(pair).collect()
    }

    /// One user's job ids, highest first within each cluster. It lists folders only as it goes.
    pub fn job_ids(&self, uid: u32) -> Vec<impl Iterator<Item = u64> + use<>> {
        let descending = |folder: &Folder| {
            let mut numbers: Vec<u64> = folder
                .names()
                .iter()
                .flatten()
                .filter_map(|it| it.parse().ok())
                .collect();
            numbers.sort_unstable_by(|a, b| b.cmp(a));
            numbers
        };
        let of_cluster = move |cluster: Folder| {
            let thousands = descending(&cluster)
                .into_iter()
                .filter_map(move |it| cluster.child(&it.to_string()).ok());
            thousands.flat_map(move |folder| descending(&folder))
        };
        self.clusters(uid).into_iter().map(of_cluster).collect()
    }

    fn clusters(&self, uid: u32) -> Vec<Folder> {
        let clusters = self.clusters_or_problems(uid).into_iter();
        clusters.flatten().collect()
    }

    /// It is no problem that a user has no folder, or that another user's is private.
    pub(super) fn clusters_or_problems(&self, uid: u32) -> Vec<Result<Folder, StoreError>> {
        let Ok(home) = Folder::open(&self.root).and_then(|it| it.child(&uid.to_string())) else {
            return Vec::new();
        };
        if is_private(&home, uid) {
            return Vec::new();
        }
        let list = |home: Folder| {
            let names = home.names()?.into_iter();
            Ok(names
                .filter_map(|it| home.child(&it).ok().map(Ok))
                .collect())
        };
        match home.require_owner(uid).and_then(list) {
            Ok(clusters) => clusters,
            Err(error) => vec![Err(error)],
        }
    }

    fn write(
        (home, mode): (Folder, u32),
        owner: Owner,
        record: &Record,
        write_file: impl FnOnce(&Folder, u32) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let descend = |names: Vec<String>| {
            let first = home.ensure(&names[0], mode)?;
            names[1..]
                .iter()
                .try_fold(first, |folder, name| folder.ensure(name, mode))
        };
        owner.act(&home, || {
            write_file(&descend(folders_of(record))?, mode & 0o666)?;
            if let Some(ArrayTask { job_id, task_id }) = record.job.array {
                let cluster = file_name(&record.job.cluster);
                let index = descend(vec![
                    cluster,
                    thousand(job_id),
                    job_id.to_string(),
                    ARRAY_INDEX.into(),
                ])?;
                index.touch(&format!("{task_id}.{}", record.job.job_id), mode & 0o666)?;
            }
            Ok(())
        })
    }

    /// The user's folder, and the mode for folders in it: the group reads if the top is setgid.
    fn home(&self, owner: Owner) -> Result<(Folder, u32), StoreError> {
        let top = Folder::open(&self.root).or_else(|_| {
            let made = std::fs::DirBuilder::new()
                .recursive(true)
                .mode(0o755)
                .create(&self.root);
            match made {
                // A link that leads nowhere exists, and opening it says more.
                Err(source) if source.kind() != ErrorKind::AlreadyExists => Err(StoreError {
                    path: self.root.clone(),
                    source,
                }),
                _ => Folder::open(&self.root),
            }
        })?;
        let mode = if top.stat()?.st_mode & libc::S_ISGID == 0 {
            0o700
        } else {
            0o750
        };
        let name = owner.uid.to_string();
        let as_root = || {
            if top.make(&name, mode)? {
                top.give(&name, owner.uid)?;
            }
            top.child(&name)
        };
        let home = owner
            .act(&top, || top.ensure(&name, mode))
            .or_else(|_| as_root())?;
        Ok((home.require_owner(owner.uid)?, mode))
    }
}

fn is_private(home: &Folder, uid: u32) -> bool {
    let caller = rustix::process::geteuid().as_raw();
    caller != 0 && caller != uid && home.names().is_err()
}

fn read_job(home: &Folder, job: &Job, limits: Limits) -> Result<Found, StoreError> {
    let reader = JobReader {
        uid: job.uid,
        job_id: job.job_id,
        detail: Detail::Whole,
        // Rights are those of one thread.
        threads: 1,
        limits,
    };
    let mut found = Found::default();
    let cluster = home.child(&file_name(&job.cluster));
    match cluster.and_then(|it| job_folder(&it, job.job_id)) {
        Err(error) if error.source.kind() == ErrorKind::NotFound => {}
        folder => found.add_job(reader, folder?),
    }
    match found.problems.iter().position(|it| !it.is_of_one_file()) {
        Some(index) => Err(found.problems.swap_remove(index)),
        None => Ok(found),
    }
}

fn job_folder(cluster: &Folder, job_id: u64) -> Result<Folder, StoreError> {
    cluster.child(&thousand(job_id))?.child(&job_id.to_string())
}
