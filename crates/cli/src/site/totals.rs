//! Adds up the runs of a period, one at a time and in any order.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;

use steptally_core::limit::Margin;
use steptally_core::record::{FORMAT, Outcome};
use steptally_core::units::MIB;

use super::cluster::Cluster;
use super::nodes::NodeCounts;
use super::period::Period;
use super::report::{
    FindingCount, JobHours, JobName, LeftOutJob, MarginCount, RankedRow, SiteReport, TrendPoint,
    WarnedJob,
};
use super::sums::{ExactHours, Sum};
use crate::list::row::Job;
use crate::plausible;
use crate::runs::row::RunRow;

/// A forged name must not make the report huge.
const LONGEST_NAME: usize = 256;
/// Rankings weigh the resources as a common node has them. Weights from the totals would let one
/// user's records change the order of the others.
const GIB_A_CORE: f64 = 4.0;
const CORES_A_GPU: f64 = 16.0;

pub struct Totals<'a> {
    period: &'a Period,
    cluster: Option<&'a Cluster>,
    all: Sum,
    unproven_jobs: u64,
    unlimited_jobs: u64,
    killed_jobs: u64,
    unmeasured_gpu_hours: ExactHours,
    users: HashMap<u32, Sum>,
    accounts: HashMap<String, Sum>,
    partitions: HashMap<String, Sum>,
    rules: HashMap<(String, u32), Sum>,
    trend: Vec<Sum>,
    findings: BTreeMap<String, Count>,
    /// With all jobs that passed the margin, and how many of them were warned.
    margins: Vec<(Margin, Count, u64)>,
    would_kill: Vec<WarnedJob>,
    left_out: Vec<LeftOutJob>,
    pub nodes: NodeCounts,
}

#[derive(Default)]
struct Count {
    jobs: u64,
    uids: HashSet<u32>,
}

impl Count {
    fn add(&mut self, uid: u32) {
        self.jobs += 1;
        self.uids.insert(uid);
    }
}

impl<'a> Totals<'a> {
    pub fn new(period: &'a Period, margins: &[Margin], cluster: Option<&'a Cluster>) -> Self {
        Self {
            period,
            cluster,
            all: Sum::default(),
            unproven_jobs: 0,
            unlimited_jobs: 0,
            killed_jobs: 0,
            unmeasured_gpu_hours: ExactHours::default(),
            users: HashMap::new(),
            accounts: HashMap::new(),
            partitions: HashMap::new(),
            rules: HashMap::new(),
            trend: vec![Sum::default(); period.edges_ms.len() - 1],
            findings: BTreeMap::new(),
            margins: margins
                .iter()
                .map(|it| (*it, Count::default(), 0))
                .collect(),
            would_kill: Vec::new(),
            left_out: Vec::new(),
            nodes: NodeCounts::default(),
        }
    }

    pub fn covers(&self, job: &Job) -> bool {
        let until_ms = job.may_run_until_ms(self.period.span_ms().end);
        self.period
            .shares(job.started_ms..until_ms)
            .next()
            .is_some()
    }

    /// The run must be one that it [covers](Self::covers).
    pub fn add(&mut self, run: RunRow) {
        if let Some(reason) = plausible::why_impossible(&run, self.cluster) {
            let job = job_name(&run.job);
            return self.left_out.push(LeftOutJob { job, reason });
        }
        let RunRow {
            job, assessment, ..
        } = run;
        let (uid, hours, overage) = (job.about.uid, &assessment.hours, &assessment.overage);
        let mut share = 0.0;
        for (interval, part) in self.period.shares(job.started_ms..job.ended_ms()) {
            self.trend[interval].add(hours, part);
            share += part;
        }
        let label = |text: &Option<String>| cut(text.as_deref().unwrap_or_default());
        let rule = job.in_workflow.as_ref();
        let sums = [
            &mut self.all,
            self.users.entry(uid).or_default(),
            // Slurm takes an account's name in any case.
            self.accounts
                .entry(label(&job.about.account).to_ascii_lowercase())
                .or_default(),
            self.partitions
                .entry(label(&job.about.partition))
                .or_default(),
        ];
        let of_rule = rule.map(|it| self.rules.entry((cut(&it.rule), uid)).or_default());
        sums.into_iter()
            .chain(of_rule)
            .for_each(|it| it.add(hours, share));
        self.unmeasured_gpu_hours
            .add(assessment.unmeasured_gpu_hours * share);
        self.unproven_jobs += u64::from(!assessment.shows_need);
        self.unlimited_jobs += u64::from(job.limit_bytes.is_none());
        self.killed_jobs += u64::from(job.outcome == Outcome::OverLimit);
        for (_, count, warned) in self.margins.iter_mut().filter(|it| overage.passes(it.0)) {
            count.add(uid);
            *warned += u64::from(overage.would_kill);
        }
        self.would_kill
            .extend(overage.would_kill.then(|| WarnedJob {
                job: job_name(&job),
                state: job.about.state,
                node: cut(&overage.node),
                limit_bytes: overage.limit_bytes,
                peak_bytes: overage.peak_bytes,
                over_share: overage.share(),
            }));
        for code in assessment.findings {
            self.findings.entry(code).or_default().add(uid);
        }
        let nodes = assessment
            .nodes
            .into_iter()
            .map(|(node, kind)| (cut(&node), kind));
        self.nodes.add(cut(&job.about.cluster), nodes);
    }

    /// All but the nodes and the notes.
    pub fn report(mut self, mut user_name: impl FnMut(u32) -> String) -> SiteReport {
        let total = usage(&self.all);
        let warned = self.would_kill.iter_mut().map(|it| &mut it.job);
        for job in warned.chain(self.left_out.iter_mut().map(|it| &mut it.job)) {
            job.user = user_name(job.uid);
        }
        (self.would_kill).sort_by(|a, b| {
            b.over_share
                .total_cmp(&a.over_share)
                .then(a.job.cmp(&b.job))
        });
        self.left_out.sort();
        let mut findings =
            Vec::from_iter(self.findings.into_iter().map(|(code, count)| FindingCount {
                code,
                jobs: count.jobs,
                users: count.uids.len() as u64,
            }));
        findings.sort_by_key(|it| std::cmp::Reverse(it.jobs));
        let point = |(sum, since_ms): (&Sum, &u64)| TrendPoint {
            since_ms: *since_ms,
            usage: usage(sum),
        };
        let margin = |(margin, count, warned_jobs): (_, Count, _)| MarginCount {
            margin: spelled(margin),
            jobs: count.jobs,
            users: count.uids.len() as u64,
            warned_jobs,
        };
        SiteReport {
            format: FORMAT,
            since_ms: self.period.span_ms().start,
            until_ms: self.period.span_ms().end,
            total,
            unproven_jobs: self.unproven_jobs,
            unlimited_jobs: self.unlimited_jobs,
            unmeasured_gpu_hours: self.unmeasured_gpu_hours.total(),
            users: ranked(self.users, |uid| (user_name(uid), None)),
            accounts: ranked(self.accounts, |name| (name, None)),
            partitions: ranked(self.partitions, |name| (name, None)),
            rules: ranked(self.rules, |(rule, uid)| (rule, Some(user_name(uid)))),
            interval: self.period.interval,
            trend: self
                .trend
                .iter()
                .zip(&self.period.edges_ms)
                .map(point)
                .collect(),
            findings,
            killed_jobs: self.killed_jobs,
            would_kill: self.would_kill,
            margins: self.margins.into_iter().map(margin).collect(),
            nodes: Vec::new(),
            left_out: self.left_out,
            notes: Vec::new(),
        }
    }
}

fn usage(sum: &Sum) -> JobHours {
    JobHours {
        jobs: sum.jobs,
        hours: sum.resources(),
    }
}

fn ranked<K: Hash>(
    sums: HashMap<K, Sum>,
    mut names: impl FnMut(K) -> (String, Option<String>),
) -> Vec<RankedRow> {
    let mut groups = Vec::from_iter(sums.into_iter().map(|(key, sum)| {
        let (name, user) = names(key);
        RankedRow {
            name,
            user,
            usage: usage(&sum),
        }
    }));
    let rank = |group: &RankedRow| {
        let hours = &group.usage.hours;
        hours.gib_hours.recoverable / GIB_A_CORE
            + hours.core_hours.recoverable
            + hours.gpu_hours.recoverable * CORES_A_GPU
    };
    groups.sort_by(|a, b| {
        rank(b)
            .total_cmp(&rank(a))
            .then((&a.name, &a.user).cmp(&(&b.name, &b.user)))
    });
    groups
}

fn job_name(job: &Job) -> JobName {
    let about = &job.about;
    JobName {
        cluster: cut(&about.cluster),
        job_id: about.job_id,
        job: about.job.clone(),
        started_ms: job.started_ms,
        uid: about.uid,
        user: String::new(),
        name: about.name.as_deref().map(cut),
    }
}

fn cut(name: &str) -> String {
    name.chars().take(LONGEST_NAME).collect()
}

fn spelled(margin: Margin) -> String {
    match margin {
        Margin::Share(share) => format!("{}%", (share * 1e8).round() / 1e6),
        Margin::Bytes(0) => "0".into(),
        Margin::Bytes(bytes) if bytes.is_multiple_of(1024 * MIB) => {
            format!("{}G", bytes / MIB / 1024)
        }
        Margin::Bytes(bytes) if bytes.is_multiple_of(MIB) => format!("{}M", bytes / MIB),
        Margin::Bytes(bytes) => format!("{}K", bytes.div_ceil(1024)),
    }
}
