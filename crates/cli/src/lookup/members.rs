//! The tasks of an array, or the components of a heterogeneous job.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use anyhow::Result;
use steptally_core::record::{Component, Job};
use steptally_core::report::Report;

use super::search::{self, SPARE_IDS};
use crate::history::{self, History};
use crate::job_records::{self, warn_once};
use crate::job_spec::{JobSpec, Target};
use crate::places::Places;
use crate::queue::{self, Queued, Unasked};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Array,
    Heterogeneous,
}

pub struct Members {
    /// As it was typed: `123`, `123_[1-5]` or `123.batch`.
    pub id: JobSpec,
    pub kind: Kind,
    /// The report of the member that has the plain id, or else of the last one.
    pub own: Report,
    /// Each member's task id or offset, and its job id.
    ids: BTreeSet<(u32, u64)>,
    run: Option<usize>,
    places: Places,
    history: OnceCell<History>,
    queued: OnceCell<Result<Vec<Queued>, Unasked>>,
}

/// What `spec` means several of, if `job` is one of them.
pub fn kind_of(spec: &JobSpec, job: &Job) -> Option<Kind> {
    match spec.target {
        Target::Tasks(..) => Some(Kind::Array),
        Target::Whole(id) if job.array.is_some_and(|it| it.job_id == id) => Some(Kind::Array),
        Target::Whole(id) if job.component.is_some_and(|it| it.job_id == id) => {
            Some(Kind::Heterogeneous)
        }
        _ => None,
    }
}

impl Members {
    pub(super) fn find(
        places: &Places,
        id: &JobSpec,
        kind: Kind,
        own: Report,
        run: Option<usize>,
    ) -> Self {
        let first = id.target.id().unwrap_or_default();
        let mut ids = match kind {
            Kind::Array => search::array_tasks(places, own.job.uid, first),
            Kind::Heterogeneous => components(places, &own.job),
        };
        if let Target::Tasks(_, wanted) = &id.target {
            ids.retain(|it| wanted.contains(it.0));
        }
        Self {
            id: id.clone(),
            kind,
            own,
            ids,
            run,
            places: places.clone(),
            history: OnceCell::new(),
            queued: OnceCell::new(),
        }
    }

    /// Reads one member at a time, in order of task id or offset, and hands over its last run, or
    /// the run and the step that were asked for. A member with no record is named on stderr.
    pub fn for_each(&self, mut visit: impl FnMut(Report) -> Result<()>) -> Result<()> {
        let first = self.id.target.id().unwrap_or_default();
        let mut lost = Vec::new();
        for &(number, job_id) in &self.ids {
            let target = match self.kind {
                Kind::Array => Target::Task(first, number),
                Kind::Heterogeneous => Target::Component(first, number),
            };
            let mut found = job_records::find(&self.places, self.own.job.uid, job_id);
            let mut records = job_records::whole(&mut found)?;
            // The array's index outlives tasks that were pruned.
            if records.is_empty() {
                lost.push((job_id, JobSpec::of(target)));
                continue;
            }
            records.retain(|it| it.job.cluster == self.own.job.cluster);
            if search::is_covered(&records, &target) {
                let Some(mut report) = self.chosen(found.reports(records)?, &target) else {
                    continue;
                };
                // The extern step's record does not say whose component it is.
                let component = self.own.job.component.map(|it| Component {
                    offset: number,
                    ..it
                });
                report.job.component = report.job.component.or(component);
                if history::is_in_doubt(&report) && self.id.step.is_none() {
                    let ask = || History::of(&self.places, &report.job.cluster, [first]);
                    self.history.get_or_init(ask).settle(&mut report);
                }
                visit(report)?;
            }
        }
        match &lost[..] {
            [] => {}
            [(job_id, id)] => {
                warn_once(format!("skipping job {job_id} ({id}), which has no record"))
            }
            [(job_id, id), more @ ..] => warn_once(format!(
                "skipping job {job_id} ({id}) and {} more, which have no record",
                more.len()
            )),
        }
        Ok(())
    }

    /// How many members there are, with those that have no record.
    pub fn count(&self) -> u64 {
        let declared = self
            .own
            .job
            .array_tasks
            .filter(|_| matches!(self.id.target, Target::Whole(_)));
        let known: BTreeSet<u64> = self.ids.iter().map(|it| it.1).collect();
        let queued = self.queued().unwrap_or_default().iter();
        let others = queued
            .filter(|it| !known.contains(&it.job_id))
            .map(Queued::count);
        (known.len() as u64 + others.sum::<u64>()).max(declared.map_or(0, u64::from))
    }

    /// What squeue says of the members. It is asked once.
    pub fn queued(&self) -> Result<&[Queued], &Unasked> {
        let ask = || {
            let cluster = self.places.foreign(&self.own.job.cluster);
            let mut queued = queue::of_job(&self.id.target, cluster)?;
            // Ids wrap round, so the queue may hold another job by now.
            queued.retain(|it| {
                it.uid == self.own.job.uid
                    && match it.id.target {
                        Target::Task(..) | Target::Tasks(..) => self.kind == Kind::Array,
                        Target::Component(..) => self.kind == Kind::Heterogeneous,
                        _ => false,
                    }
            });
            Ok(queued)
        };
        self.queued.get_or_init(ask).as_deref()
    }

    /// The members that Slurm says are pending. One that was requeued also has a report.
    pub fn pending(&self) -> Result<Vec<&Queued>, &Unasked> {
        Ok(self.queued()?.iter().filter(|it| it.is_pending()).collect())
    }

    /// The members that Slurm says are running or have ended, and of which there is no record.
    pub fn unrecorded(&self) -> Result<Vec<&Queued>, &Unasked> {
        let recorded: BTreeSet<u64> = match self.kind {
            Kind::Array => self.ids.iter().map(|it| it.1).collect(),
            Kind::Heterogeneous => (self.ids.iter().map(|it| it.1))
                .filter(|id| {
                    !job_records::find(&self.places, self.own.job.uid, *id)
                        .records
                        .is_empty()
                })
                .collect(),
        };
        let is_unrecorded = |it: &&Queued| !it.is_pending() && !recorded.contains(&it.job_id);
        Ok(self.queued()?.iter().filter(is_unrecorded).collect())
    }

    fn chosen(&self, runs: Vec<Report>, member: &Target) -> Option<Report> {
        let mut runs = runs.into_iter().filter(|it| member.covers(&it.job));
        let report = match self.run {
            Some(run) => runs.find(|it| it.run == run),
            None => runs.next_back(),
        }?;
        match &self.id.step {
            Some(step) => report.of_step(step),
            None => Some(report),
        }
    }
}

/// The offsets and job ids of all components. One without a record gets the id that it most likely had.
fn components(places: &Places, one: &Job) -> BTreeSet<(u32, u64)> {
    /// Slurm allows no more, and a record may be forged.
    const MOST: u32 = 128;
    let whole = one.component.unwrap_or_default();
    let (first, count) = (whole.job_id, whole.count.min(MOST));
    let mut ids = std::collections::BTreeMap::from([(whole.offset, one.job_id)]);
    for job_id in (first..).take(count as usize + SPARE_IDS as usize) {
        if ids.len() < count as usize && job_id != one.job_id {
            let found = job_records::find(places, one.uid, job_id);
            let jobs = found.records.iter().map(|it| &it.job);
            let mut parts = jobs
                .filter(|it| it.cluster == one.cluster)
                .filter_map(|it| it.component);
            ids.extend(
                parts
                    .find(|it| it.job_id == first)
                    .map(|it| (it.offset, job_id)),
            );
        }
    }
    for offset in 0..count {
        ids.entry(offset).or_insert(first + u64::from(offset));
    }
    ids.into_iter().collect()
}
