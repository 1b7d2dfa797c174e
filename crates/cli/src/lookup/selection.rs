//! The jobs that one piece of advice rests on.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use steptally_core::name::printable;
use steptally_core::report::Report;

use super::members::Kind;
use super::missing::{not_found, sentences};
use super::subject::{Subject, named_or_last, report_of, subjects};
use crate::arguments::AdviseOptions;
use crate::clusters::Clusters;
use crate::job_records::warn_once;
use crate::job_spec::{JobSpec, Target};
use crate::names::Names;
use crate::places::{Places, own_uid};
use crate::scan;

/// More names than this are counted.
const MOST_NAMES: usize = 5;

pub struct Selection {
    pub places: Places,
    clusters: Clusters,
    /// Each means all of an array or a heterogeneous job that has the id.
    pub named: Vec<JobSpec>,
    /// Each means the one job that has the id.
    alone: Vec<JobSpec>,
}

impl Selection {
    pub fn of(options: &AdviseOptions) -> Result<Self> {
        let mut selection = Self {
            places: Places::find(options.reading.dir.as_deref()),
            clusters: options.choice.clusters(),
            named: Vec::new(),
            alone: Vec::new(),
        };
        match &options.name {
            Some(names) => selection.add_recent(names, options.since_ms().unwrap_or(0))?,
            None => selection.named = named_or_last(&selection.places, options.choice.jobs())?,
        }
        Ok(selection)
    }

    /// Hands over each job once, with the offset of the part of a script that asks for it.
    pub fn for_each(&self, take: &mut dyn FnMut(u32, Report)) -> Result<()> {
        let mut seen = HashSet::new();
        let mut take_once = |offset, spec: &JobSpec, report: Report| {
            let job = &report.job;
            if seen.insert((
                job.cluster.clone(),
                job.job_id,
                report.run,
                spec.step.clone(),
            )) {
                take(offset, report);
            }
        };
        for spec in &self.alone {
            take_once(0, spec, report_of(&self.places, spec, None, None)?);
        }
        for spec in &self.named {
            for subject in subjects(&self.places, spec, &self.clusters, None)? {
                let members = match subject {
                    Subject::One(report) => {
                        take_once(0, spec, report);
                        continue;
                    }
                    Subject::Many(members) => members,
                };
                members.for_each(|report| {
                    let component = report
                        .job
                        .component
                        .filter(|_| members.kind == Kind::Heterogeneous);
                    take_once(component.map_or(0, |it| it.offset), spec, report);
                    Ok(())
                })?;
                let absent = members.pending().into_iter().chain(members.unrecorded());
                let absent: Vec<_> = absent.flatten().cloned().collect();
                if !absent.is_empty() {
                    warn_once(format!(
                        "the advice rests on what has a record; {}",
                        sentences(&absent)
                    ));
                }
            }
        }
        Ok(())
    }

    /// Hands over the jobs that one part of a script asks for.
    pub fn for_each_of_part(&self, part: u32, take: &mut dyn FnMut(Report)) -> Result<()> {
        if part == 0 {
            return self.for_each(&mut |offset, report| {
                if offset == 0 {
                    take(report);
                }
            });
        }
        // A record may be too old to say that it is a component's.
        for spec in self.named.iter().chain(&self.alone) {
            let component = JobSpec {
                target: Target::Component(spec.target.id().unwrap_or_default(), part),
                ..spec.clone()
            };
            for subject in subjects(&self.places, &component, &self.clusters, None)? {
                take(subject.own().clone());
            }
        }
        Ok(())
    }

    fn add_recent(&mut self, names: &Names, since_ms: u64) -> Result<()> {
        let mut jobs = scan::jobs(&self.places, &[own_uid()], Some(since_ms), |it| {
            let job = it.job;
            let name = job.name.filter(|it| names.may_mean(it))?;
            let is_wanted = self.clusters.allow(&job.cluster) && it.started_ms >= since_ms;
            is_wanted.then_some((name, job.cluster, job.job_id, job.component))
        });
        let is_here = |cluster: &String| Some(cluster) == self.places.cluster.as_ref();
        if self.clusters == Clusters::Unnamed && jobs.iter().any(|it| is_here(&it.1)) {
            jobs.retain(|it| is_here(&it.1));
        }
        let chosen = names.choose_as_one(&jobs.iter().map(|it| it.0.as_str()).collect());
        if chosen.is_empty() {
            let what = format!("a recent job named \"{names}\" (-S looks further back)");
            return Err(not_found(&what, &self.places));
        }
        if chosen.len() > 1 {
            let mut some: Vec<String> = chosen
                .iter()
                .take(MOST_NAMES)
                .map(|it| printable(it))
                .collect();
            some.extend((chosen.len() > MOST_NAMES).then(|| "...".into()));
            log::warn!(
                "the advice covers jobs of {} names: {}",
                chosen.len(),
                some.join(", ")
            );
        }
        let mut ids = BTreeSet::new();
        for (name, cluster, job_id, component) in &jobs {
            let id = component.map_or(*job_id, |it| it.job_id);
            if chosen.contains(name.as_str()) && ids.insert((cluster, id)) {
                let list = if component.is_some() {
                    &mut self.named
                } else {
                    &mut self.alone
                };
                list.push(JobSpec {
                    cluster: Some(cluster.clone()),
                    ..JobSpec::whole(id)
                });
            }
        }
        Ok(())
    }
}
