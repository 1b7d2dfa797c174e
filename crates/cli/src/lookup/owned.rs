//! The records of a job whose owner Slurm has named. Any user can invent a job of any id in their
//! own folder, so no other folder is read.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Result, bail};
use steptally_core::report::Report;

use super::members::{Kind, Members};
use super::search;
use crate::job_records;
use crate::job_spec::JobSpec;
use crate::places::{Places, own_uid};

pub struct OwnedRecords {
    pub places: Places,
    uid: u32,
    cluster: String,
}

impl OwnedRecords {
    /// Those in `dir`, or else in the site's `dir=`.
    pub fn new(dir: Option<&Path>, uid: u32, cluster: &str) -> Self {
        let mut places = Places::find(dir);
        // The archives after the first hold only the caller's own `steptally run`.
        places.archives.truncate(1);
        Self {
            places,
            uid,
            cluster: cluster.into(),
        }
    }

    /// The runs of the job that has this very id, oldest first. There may be none.
    pub fn runs(&self, job_id: u64) -> Result<Vec<Report>> {
        self.require_access()?;
        let mut found = job_records::find(&self.places, self.uid, job_id);
        let mut records = job_records::whole(&mut found)?;
        records.retain(|it| {
            it.job.job_id == job_id && it.job.cluster.eq_ignore_ascii_case(&self.cluster)
        });
        Ok(found.reports(records)?)
    }

    /// The array or the heterogeneous job that has this id, if any of it has a record.
    pub fn members(&self, id: u64, kind: Kind) -> Result<Option<Members>> {
        let tasks = search::array_tasks(&self.places, self.uid, id);
        for job_id in [id].into_iter().chain(tasks.iter().rev().map(|it| it.1)) {
            if let Some(own) = self.runs(job_id)?.pop() {
                let spec = JobSpec::whole(id);
                return Ok(Some(Members::find(&self.places, &spec, kind, own, None)));
            }
        }
        Ok(None)
    }

    /// The store takes a closed folder for an empty one, which would hide a mistake in the set-up.
    fn require_access(&self) -> Result<()> {
        for top in self.places.archives.iter().map(|it| &it.root) {
            let own = top.join(self.uid.to_string());
            match own.read_dir().map_err(|it| (it.kind(), it)) {
                Ok(_) => {}
                Err((ErrorKind::NotFound, _)) if top.is_dir() => {}
                Err((ErrorKind::PermissionDenied, _)) => bail!(
                    "uid {} may not read {}. Give {} the setgid bit and a group that this user is \
                     in, and let that group read the folders that are already there",
                    own_uid(),
                    own.display(),
                    top.display()
                ),
                Err((_, error)) => bail!("cannot read the records in {}: {error}", top.display()),
            }
        }
        Ok(())
    }
}
