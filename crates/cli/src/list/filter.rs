//! Which jobs a list holds.

use std::collections::{BTreeSet, HashSet};

use steptally_core::assessment::Overage;
use steptally_linux::clock::unix_ms;
use steptally_slurm::host_list;

use super::row::Row;
use crate::arguments::ListOptions;
use crate::clusters::Clusters;
use crate::history;
use crate::job_spec::{JobSpec, Target};
use crate::runs::row::RunRow;
use crate::states::StateWord;
use crate::words::{has_label, items};

pub struct Filter<'a> {
    options: &'a ListOptions,
    pub jobs: Vec<JobSpec>,
    pub clusters: Clusters,
    pub states: Vec<StateWord>,
    nodes: HashSet<&'a str>,
    /// A job that has not started is in a span of time that reaches the present.
    now_ms: u64,
}

impl<'a> Filter<'a> {
    pub fn of(options: &'a ListOptions) -> Self {
        /// `-E now` was read a moment ago.
        const MOMENT_MS: u64 = 60_000;
        let mut jobs = options.choice.jobs();
        jobs.extend(Vec::from_iter(jobs.iter().filter_map(history::plain_id)));
        let now_ms = unix_ms();
        let is_present = |it: &u64| (now_ms.saturating_sub(MOMENT_MS)..now_ms).contains(it);
        Self {
            options,
            jobs,
            clusters: options.choice.clusters(),
            states: items(&options.state).copied().collect(),
            nodes: items(&options.nodelist).map(String::as_str).collect(),
            now_ms: options.endtime.filter(is_present).unwrap_or(now_ms),
        }
    }

    /// Whether the totals of a record are not enough to choose by.
    pub fn needs_events(&self) -> bool {
        self.options.margin.is_some() || self.states.contains(&StateWord::WOULD_KILL)
    }

    pub fn wants_only_over_limits(&self) -> bool {
        self.options.margin.is_some() || self.states == [StateWord::WOULD_KILL]
    }

    /// Each job that the ids cover has one of these as its own, its array's or its heterogeneous job's.
    pub fn ids(&self) -> Option<Vec<u64>> {
        let mut ids = Vec::new();
        for spec in &self.jobs {
            ids.push(spec.target.id()?);
            if let Target::Component(id, offset) = spec.target {
                ids.push(id.saturating_add(offset.into()));
            }
        }
        (!ids.is_empty()).then_some(ids)
    }

    /// Whether the ids and the clusters cover it.
    pub fn names(&self, run: &RunRow) -> bool {
        if self.jobs.is_empty() {
            return self.clusters.allow(&run.job.about.cluster);
        }
        let job = run.identity();
        (self.jobs.iter())
            .any(|it| it.covers(&job) && self.clusters.for_job(it).allow(&job.cluster))
    }

    /// All but the ids and the clusters. `queue_word` is what squeue calls the job now.
    pub fn allows(&self, row: &Row, queue_word: Option<&str>, overage: &Overage) -> bool {
        let (options, about) = (self.options, row.about());
        let is_within = |count: Option<u32>, range: &Option<std::ops::RangeInclusive<u32>>| {
            range
                .as_ref()
                .is_none_or(|range| count.is_some_and(|it| range.contains(&it)))
        };
        let has_name = || {
            about
                .name
                .iter()
                .any(|name| options.name.iter().any(|it| it.may_mean(name)))
        };
        let has_node = || {
            let nodes = about.node_list.as_deref().and_then(host_list::expand);
            nodes
                .iter()
                .flatten()
                .any(|it| self.nodes.contains(it.as_str()))
        };
        let ended_ms = match row {
            Row::Recorded(job) => Some(job.may_run_until_ms(self.now_ms)),
            Row::Unrecorded(_) => row.ended_ms(),
        };
        let is_in = |it: &StateWord| match *it {
            StateWord::WOULD_KILL => overage.would_kill,
            word => word.matches(about.state, row.outcome(), queue_word),
        };
        options
            .starttime
            .is_none_or(|it| ended_ms.is_none_or(|ended| ended >= it))
            && options
                .endtime
                .is_none_or(|it| row.started_ms().unwrap_or(self.now_ms) <= it)
            && about.is_of(&options.account, &options.partition)
            && has_label(&about.qos, &options.qos, str::eq_ignore_ascii_case)
            && options.margin.is_none_or(|it| overage.passes(it))
            && is_within(about.node_count, &options.nnodes)
            && is_within(about.cpus, &options.ncpus)
            && (self.states.is_empty() || self.states.iter().any(is_in))
            && (options.name.is_empty() || has_name())
            && (self.nodes.is_empty() || has_node())
    }

    /// Whether a text is a name or a pattern depends on the names that there are.
    pub fn settle_names(&self, rows: &mut Vec<Row>) {
        if self.options.name.is_empty() {
            return;
        }
        let names: BTreeSet<&str> = rows
            .iter()
            .filter_map(|it| it.about().name.as_deref())
            .collect();
        let chosen = self.options.name.iter().flat_map(|it| it.choose(&names));
        let chosen: HashSet<String> = chosen.flatten().map(String::from).collect();
        rows.retain(|it| {
            it.about()
                .name
                .as_ref()
                .is_some_and(|name| chosen.contains(name))
        });
    }
}
