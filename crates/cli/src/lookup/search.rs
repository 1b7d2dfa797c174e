//! Finds whose job an id means, and on which cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;

use anyhow::{Result, bail};
use steptally_core::name::printable;
use steptally_core::record::{Job, Record};
use steptally_core::report::Report;
use steptally_linux::clock::unix_ms;
use steptally_store::{Found, Spool, StoreError};

use super::missing::job_not_found;
use crate::clusters::Clusters;
use crate::job_spec::{JobSpec, Target};
use crate::places::{Places, own_uid};
use crate::{job_records, scan};

/// Components have ids in a row, but Slurm passes over ids that are in use. So many are tried beyond the row.
pub const SPARE_IDS: u64 = 8;

/// The runs of one job, oldest first. There is at least one.
pub type Runs = Vec<Report>;

/// For each cluster that is meant, the job that has the id itself, or else one that the id covers.
pub fn jobs(places: &Places, spec: &JobSpec, clusters: &Clusters) -> Result<Vec<Runs>> {
    let mut search = Search {
        places,
        target: &spec.target,
        clusters: &clusters.for_job(spec),
        on_node: places.running_jobs(),
        jobs: BTreeMap::new(),
        problems: Vec::new(),
    };
    search.of_user(own_uid())?;
    if search.jobs.is_empty() {
        // Only an admin gets anywhere in the other users' folders.
        for uid in places.users().into_iter().filter(|it| *it != own_uid()) {
            search.of_user(uid)?;
        }
    }
    if search.jobs.is_empty() {
        return Err(job_not_found(
            spec,
            search.clusters,
            places,
            &search.problems,
        ));
    }
    let mut by_cluster = BTreeMap::<String, Vec<Runs>>::new();
    for ((cluster, _), runs) in search.jobs {
        by_cluster.entry(cluster).or_default().push(runs);
    }
    if *search.clusters == Clusters::Unnamed {
        if let Some(own) = (places.cluster.as_ref()).filter(|it| by_cluster.contains_key(*it)) {
            by_cluster.retain(|name, _| name == own);
        }
        if by_cluster.len() > 1 {
            let names: Vec<String> = by_cluster.keys().map(|it| printable(it)).collect();
            bail!(
                "there is a job {spec} on each of {}; choose one with --cluster",
                names.join(", ")
            );
        }
    }
    let latest = |of_users: Vec<Runs>| {
        if of_users.len() > 1 {
            let uids: Vec<String> = of_users
                .iter()
                .map(|it| it[0].job.uid.to_string())
                .collect();
            log::warn!(
                "uids {} each have a job {spec}; this is the latest",
                uids.join(", ")
            );
        }
        (of_users.into_iter()).max_by_key(|runs| runs.last().map(|it| it.started_ms))
    };
    Ok(by_cluster.into_values().filter_map(latest).collect())
}

/// The task ids and job ids of one user's array, as its index and this node have them.
pub fn array_tasks(places: &Places, uid: u32, id: u64) -> BTreeSet<(u32, u64)> {
    let mut tasks = indexed_tasks(places, uid, id);
    // A task that has only just started is not in the index yet.
    for job_id in Spool::job_ids(&places.state) {
        let mut found = Found::default();
        Spool::find(&places.state, job_id, &mut found);
        let own = found.records.iter().filter(|it| it.job.uid == uid);
        let array = own.filter_map(|it| it.job.array).find(|it| it.job_id == id);
        tasks.extend(array.map(|it| (it.task_id, job_id)));
    }
    tasks
}

fn indexed_tasks(places: &Places, uid: u32, id: u64) -> BTreeSet<(u32, u64)> {
    let archives = places.archives.iter();
    archives.flat_map(|it| it.array_tasks(uid, id)).collect()
}

/// Whether these records are of a job that `target` covers. The extern step's may not say whose it is.
pub fn is_covered(records: &[Record], target: &Target) -> bool {
    let knows_more =
        |it: &Job| it.array.is_some() || it.component.is_some() || it.node_list.is_some();
    let is_any_informed = records.iter().any(|it| knows_more(&it.job));
    let jobs = records.iter().map(|it| &it.job);
    jobs.filter(|it| !is_any_informed || knows_more(it) || it.sluid.is_some())
        .any(|it| target.covers(it))
}

struct Search<'a> {
    places: &'a Places,
    target: &'a Target,
    clusters: &'a Clusters,
    on_node: BTreeSet<(u32, u64)>,
    /// By cluster and owner.
    jobs: BTreeMap<(String, u32), Runs>,
    problems: Vec<StoreError>,
}

impl Search<'_> {
    fn of_user(&mut self, uid: u32) -> Result<()> {
        let places = self.places;
        let tasks = |id| {
            let tasks = match self.on_node.iter().any(|it| it.0 == uid) {
                true => array_tasks(places, uid, id),
                false => indexed_tasks(places, uid, id),
            };
            tasks.into_iter().rev()
        };
        // The ids that may be meant, and then those that are only guesses.
        let (likely, guesses): (Vec<u64>, _) = match *self.target {
            Target::Whole(id) => (
                [id].into_iter().chain(tasks(id).map(|it| it.1)).collect(),
                id + 1..id + 1 + SPARE_IDS,
            ),
            Target::Task(id, task) => (
                tasks(id).filter(|it| it.0 == task).map(|it| it.1).collect(),
                0..0,
            ),
            Target::Tasks(id, ref wanted) => {
                let mut ids: Vec<u64> = tasks(id)
                    .filter(|it| wanted.contains(it.0))
                    .map(|it| it.1)
                    .collect();
                ids.sort_by_key(|it| *it != id);
                (ids, 0..0)
            }
            Target::Component(id, offset) => {
                let first = id + u64::from(offset);
                (vec![first], first + 1..first + 1 + SPARE_IDS)
            }
            Target::Sluid(_) => {
                let since_ms = self.target.made_ms().filter(|it| *it <= unix_ms());
                let pick = |it: Report| self.target.covers(&it.job).then_some(it.job.job_id);
                (scan::jobs(places, &[uid], since_ms, pick), 0..0)
            }
        };
        if likely.is_empty() {
            // It is only for the reason why the index cannot be read.
            let first = self
                .target
                .id()
                .map(|id| job_records::find(places, uid, id));
            let problems = first.into_iter().flat_map(|it| it.problems);
            self.keep(uid, problems.filter(|it| !it.refuses_job()));
        }
        for job_id in likely {
            let found = job_records::find(places, uid, job_id);
            if found.records.is_empty() && !found.problems.iter().any(StoreError::refuses_job) {
                self.keep(uid, found.problems);
            } else if self.take(uid, found)? {
                return Ok(());
            }
        }
        for job_id in guesses {
            if self.jobs.keys().any(|it| it.1 == uid) {
                break;
            }
            let found = job_records::find(places, uid, job_id);
            if is_covered(&found.records, self.target) {
                self.take(uid, found)?;
            }
        }
        Ok(())
    }

    /// That another user's folder is closed to us is no problem.
    fn keep(&mut self, uid: u32, problems: impl IntoIterator<Item = StoreError>) {
        for problem in problems {
            let is_closed =
                uid != own_uid() && problem.source.kind() == ErrorKind::PermissionDenied;
            if !is_closed && self.problems.iter().all(|it| it.path != problem.path) {
                self.problems.push(problem);
            }
        }
    }

    /// Returns whether no other job could be meant more.
    fn take(&mut self, uid: u32, mut found: Found) -> Result<bool> {
        let mut by_cluster = BTreeMap::<String, Vec<Record>>::new();
        for record in job_records::whole(&mut found)? {
            by_cluster
                .entry(record.job.cluster.clone())
                .or_default()
                .push(record);
        }
        for (cluster, records) in by_cluster {
            if self.clusters.allow(&cluster) && is_covered(&records, self.target) {
                let key = (cluster, uid);
                if !self.jobs.contains_key(&key) {
                    let runs = Some(found.reports(records)?).filter(|it| !it.is_empty());
                    self.jobs.extend(runs.map(|it| (key, it)));
                }
            }
        }
        let mut found = self.jobs.keys().filter(|it| it.1 == uid).map(|it| &it.0);
        Ok(match (self.clusters, &self.places.cluster) {
            (Clusters::All, _) => false,
            (Clusters::Named(names), _) => found.count() >= names.len(),
            (Clusters::Unnamed, Some(own)) => found.any(|it| it == own),
            (Clusters::Unnamed, None) => found.next().is_some(),
        })
    }
}
