//! Reads the jobs' folders, `STATE/CLUSTER/NODE/JOB`. It takes no lock, so no step waits for it.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::UNIX_EPOCH;
use std::{fs, slice};

use steptally_core::record::{Outcome, Record};
use steptally_linux::procfs::node::pid_space;
use steptally_linux::root::Root;
use steptally_slurm::options::OFF_SWITCH;
use steptally_store::{Spool, StoreError, mark_interrupted};

use super::exposition::Labels;
use super::job::{NodeJob, RunningStep, WaitingRecord};

#[derive(Debug)]
pub struct HostState {
    pub is_switched_off: bool,
    /// Also those that have ended, and whose records wait.
    pub jobs: Vec<NodeJob>,
    pub problems: Vec<StoreError>,
    own_pid_space: String,
}

impl HostState {
    pub fn of(state: &Path) -> Self {
        let mut host = Self {
            is_switched_off: state.join(OFF_SWITCH).exists(),
            jobs: Vec::new(),
            problems: Vec::new(),
            own_pid_space: pid_space(&Root::SYSTEM),
        };
        for cluster in host.subfolders(state) {
            for node in host.subfolders(&state.join(&cluster)) {
                let spool = state.join(&cluster).join(&node);
                let labels = (Labels::default().with("cluster", &cluster)).with("node", &node);
                for name in host.subfolders(&spool) {
                    if let Ok(job_id) = name.parse::<u64>() {
                        host.add_job(&spool.join(name), labels.with("job_id", job_id));
                    }
                }
            }
        }
        host
    }

    fn add_job(&mut self, folder: &Path, labels: Labels) {
        let (mut job, problems_before) = (NodeJob::new(labels), self.problems.len());
        let is_record = |name: &str, _| name.ends_with(".jsonl") && !name.starts_with('.');
        let mut names = self.names(folder, is_record);
        // A long listing can miss a file that is replaced meanwhile, and then a counter would fall.
        if !names.is_empty() {
            names.extend(self.names(folder, is_record));
        }
        for name in names {
            let added = self.add_step(&mut job, folder, &name);
            self.unless_gone(added);
        }
        // Last, so that a record which is delivered as we read is in one place or the other.
        if job.is_running() {
            self.unless_gone(Spool::read_forgotten(folder, |it| job.count(&it)));
        }
        job.lacks_a_file = self.problems.len() > problems_before;
        self.jobs.push(job);
    }

    fn add_step(&self, job: &mut NodeJob, folder: &Path, name: &str) -> Result<(), StoreError> {
        let Some(mut record) = Spool::read(folder, name)? else {
            return Ok(());
        };
        job.count(&record);
        let path = folder.join(name);
        let (bytes, written_ms) = size_and_time(&path).map_err(|it| error_at(&path, it))?;
        mark_interrupted(slice::from_mut(&mut record));
        if record.outcome == Outcome::Running && !self.is_from_another_boot(&record) {
            job.running.push(RunningStep { record, written_ms });
        } else {
            job.waiting.push(WaitingRecord {
                bytes,
                written_ms,
                is_interrupted: !record.has_ended(),
            });
        }
        Ok(())
    }

    /// Where state= outlasts a reboot, such a checkpoint would pass for another machine's, and so
    /// for running until it expires.
    fn is_from_another_boot(&self, record: &Record) -> bool {
        let own_boot = self.own_pid_space.split('/').next().unwrap_or_default();
        (record.writer.as_ref()).is_some_and(|it| !it.pid_space.starts_with(own_boot))
    }

    fn subfolders(&mut self, folder: &Path) -> BTreeSet<String> {
        self.names(folder, |_, kind| kind.is_dir())
    }

    fn names(
        &mut self,
        folder: &Path,
        is_wanted: impl Fn(&str, fs::FileType) -> bool,
    ) -> BTreeSet<String> {
        let entries = self.unless_gone(fs::read_dir(folder).map_err(|it| error_at(folder, it)));
        let wanted = |entry: fs::DirEntry| {
            let (name, kind) = (entry.file_name().into_string().ok()?, entry.file_type());
            is_wanted(&name, kind.ok()?).then_some(name)
        };
        (entries.into_iter().flatten().flatten().filter_map(wanted)).collect()
    }

    /// Notes a failure, unless the file is missing: jobs end as we read, and the first makes state=.
    fn unless_gone<T>(&mut self, result: Result<T, StoreError>) -> Option<T> {
        let note = |error: StoreError| {
            if error.source.kind() != ErrorKind::NotFound {
                self.problems.push(error);
            }
        };
        result.map_err(note).ok()
    }
}

/// The file's time, and not the record's, which stays behind once the clock has jumped.
fn size_and_time(path: &Path) -> io::Result<(u64, u64)> {
    let file = path.symlink_metadata()?;
    let written = file.modified()?.duration_since(UNIX_EPOCH);
    Ok((file.len(), written.unwrap_or_default().as_millis() as u64))
}

fn error_at(path: &Path, source: io::Error) -> StoreError {
    let path = path.to_owned();
    StoreError { path, source }
}
