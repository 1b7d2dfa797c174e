//! One run of a job, as `list` and `site` need it and as the index keeps it.

use steptally_core::assessment::Assessment;
use steptally_core::record::{self, ArrayTask, Component};
use steptally_core::report::{Detail, Report};

use crate::list::row::Job;
use crate::rules::Rules;

#[derive(Debug, Clone, Default)]
pub struct RunRow {
    /// Without its user's name and its rule, which depend on who asks.
    pub job: Job,
    pub array_job_id: Option<u64>,
    pub het_job_id: Option<u64>,
    pub comment: Option<String>,
    pub submitter: Option<String>,
    /// How many runs its job has had.
    pub runs: usize,
    /// It is blank if only outlines were read.
    pub assessment: Assessment,
}

impl RunRow {
    pub fn of(report: Report, detail: Detail) -> Self {
        Self {
            array_job_id: report.job.array.map(|it| it.job_id),
            het_job_id: (report.job.component.filter(|_| report.job.array.is_none()))
                .map(|it| it.job_id),
            comment: report.request().and_then(|it| it.comment.clone()),
            submitter: report.job.submitter.clone(),
            runs: report.runs,
            assessment: match detail {
                Detail::Whole => Assessment::of(&report),
                Detail::Outline => Assessment::default(),
            },
            job: Job::without_rule(report),
        }
    }

    pub fn find_rule(&mut self, rules: &Rules) {
        let name = self.job.about.name.as_deref();
        self.job.in_workflow = rules.of(name, self.comment.as_deref(), self.submitter.as_deref());
    }

    /// All by which an id can name the job.
    pub fn identity(&self) -> record::Job {
        let (about, number) = (&self.job.about, self.job.about.place.1);
        record::Job {
            cluster: about.cluster.clone(),
            job_id: about.job_id,
            array: (self.array_job_id).map(|job_id| ArrayTask {
                job_id,
                task_id: number,
            }),
            component: self.het_job_id.map(|job_id| Component {
                job_id,
                offset: number,
                count: 0,
            }),
            sluid: self.job.more.sluid.clone(),
            node_list: about
                .node_list
                .clone()
                .filter(|_| self.job.more.has_slurms_node_list),
            ..record::Job::default()
        }
    }
}
