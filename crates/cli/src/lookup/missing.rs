//! Why there is no record to show.

use anyhow::{Error, anyhow};
use steptally_core::name::printable;
use steptally_core::record::State;
use steptally_store::StoreError;

use crate::clusters::Clusters;
use crate::job_spec::{JobSpec, Target};
use crate::places::{Places, own_uid};
use crate::queue::{self, Queued};

/// More lines of one kind than this are counted.
const MOST_LINES: usize = 5;

pub fn not_found(what: &str, places: &Places) -> Error {
    anyhow!("{}", no_record(what, places, &[]))
}

/// Asks Slurm, as a job that has not started has lost nothing.
pub fn job_not_found(
    spec: &JobSpec,
    clusters: &Clusters,
    places: &Places,
    problems: &[StoreError],
) -> Error {
    let (what, cluster) = match clusters {
        Clusters::Named(names) => (
            format!("job {spec} on {}", printable(&names.join(" or "))),
            places.foreign(&names[0]),
        ),
        _ => (format!("job {spec}"), None),
    };
    let no_record = no_record(&what, places, problems);
    let queued = match queue::of_job(&spec.target, cluster) {
        Ok(queued) => queued,
        Err(why) => return anyhow!("{no_record}\nWhether it is pending cannot be known: {why}."),
    };
    let said = sentences(&queued);
    if queued.is_empty() {
        let other = match spec.target {
            Target::Task(id, _) | Target::Tasks(id, _) => format!(" as a task of an array {id}"),
            Target::Component(id, _) => format!(" as a component of a job {id}"),
            _ => String::new(),
        };
        anyhow!("{no_record}\nIt is not in Slurm's queue{other}, so it is not pending.")
    } else if queued.iter().all(|it| it.started_ms.is_none()) {
        let yet = if queued.iter().any(Queued::is_pending) {
            " yet"
        } else {
            ""
        };
        anyhow!("{said}, so there is nothing to show{yet}")
    } else if queued.iter().any(|it| it.state() == State::Running) {
        anyhow!(
            "{said}, but {no_record}\nA first record takes a while to arrive; \
             steptally top {spec} looks at the node itself."
        )
    } else {
        anyhow!("{said}, but {no_record}")
    }
}

/// What Slurm says of these jobs, on one line.
pub fn sentences(queued: &[Queued]) -> String {
    let mut said: Vec<String> = (queued.iter().take(MOST_LINES).map(Queued::sentence)).collect();
    let more: u64 = queued.iter().skip(MOST_LINES).map(Queued::count).sum();
    said.extend((more > 0).then(|| format!("squeue lists {more} more")));
    said.join("; ")
}

fn no_record(what: &str, places: &Places, problems: &[StoreError]) -> String {
    if !problems.is_empty() {
        let line = |it: &StoreError| format!("\n  {}", printable(&it.to_string()));
        let mut lines: String = problems.iter().take(MOST_LINES).map(line).collect();
        if problems.len() > MOST_LINES {
            lines += &format!("\n  and {} more", problems.len() - MOST_LINES);
        }
        return format!(
            "found no record of {what} that can be used. These could not be read:{lines}"
        );
    }
    let folders = places.archives.iter().map(|it| &it.root);
    let looked = folders
        .chain([&places.state])
        .map(|folder| match std::fs::read_dir(folder) {
            Ok(_) => format!("\n  {}", folder.display()),
            Err(error) => format!("\n  {} ({error})", folder.display()),
        });
    format!(
        "found no record of {what} that you may read. Looked in:{}\nName another folder with --dir.",
        looked.collect::<String>()
    )
}

/// A user's first job may still be pending, or their whole folder unreadable.
pub fn no_job_at_all(places: &Places) -> Error {
    let buckets = places.archives.iter().flat_map(|it| it.buckets(own_uid()));
    let mut problems = Vec::new();
    for bucket in buckets {
        let listed = bucket.read_outlines(None, |found| problems.extend(found.problems));
        problems.extend(listed.err());
    }
    let no_record = no_record("any job of yours", places, &problems);
    match queue::of_user(Some(own_uid()), None).as_deref() {
        Ok([]) | Err(_) => anyhow!("{no_record}"),
        Ok(queued) if problems.is_empty() && queued.iter().all(Queued::is_pending) => {
            anyhow!("{}, so there is nothing to show yet", sentences(queued))
        }
        Ok(queued) => anyhow!("{}, but {no_record}", sentences(queued)),
    }
}
