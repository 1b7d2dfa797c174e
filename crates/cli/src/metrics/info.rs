//! What a job is called and whose it is. Only one series says so, and a change starts no other anew.

use steptally_core::record::{Command, Record};
use steptally_core::report::WATCHER;

use super::exposition::{Exposition, Metric};
use super::job::{NodeJob, is_job_long};

const INFO: Metric = Metric {
    name: "job_info",
    help: "1 for each job that has a running step on the node. Its labels describe the job.",
};

/// Labels that tell who does what, and so are left out unless the site asks for them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ExtraLabel {
    User,
    Account,
    Name,
    Comment,
    Command,
}

pub fn add(
    out: &mut Exposition,
    job: &NodeJob,
    extras: &[ExtraLabel],
    user_name: fn(u32) -> String,
) {
    // Slurm sets the script's labels, and an srun can set its own. The extern step has few.
    let mut records = Vec::from_iter(job.running_records());
    records.sort_by_key(|it| (it.step == "extern", !is_job_long(it), it.started_ms));
    let first = |of: &dyn Fn(&Record) -> Option<String>| {
        records.iter().find_map(|it| of(it)).unwrap_or_default()
    };
    let mut labels = (job.labels).with("partition", first(&|it| it.job.partition.clone()));
    if let Some(array) = records.iter().find_map(|it| it.job.array) {
        labels = (labels.with("array_job_id", array.job_id)).with("array_task_id", array.task_id);
    }
    for extra in extras {
        let (name, value) = match extra {
            ExtraLabel::User => ("user", first(&|it| Some(user_name(it.job.uid)))),
            ExtraLabel::Account => ("account", first(&|it| it.job.account.clone())),
            ExtraLabel::Name => (
                "name",
                first(&|it| it.job.name.clone().filter(|it| it != WATCHER)),
            ),
            ExtraLabel::Comment => ("comment", first(&|it| it.request.as_ref()?.comment.clone())),
            ExtraLabel::Command => ("command", busiest_command(&records).into()),
        };
        labels = labels.with(name, value);
    }
    out.set(INFO, &labels, 1.0);
}

fn busiest_command<'a>(records: &[&'a Record]) -> &'a str {
    let commands = records.iter().flat_map(|it| &it.commands);
    let named = commands.filter(|it| it.name != Command::OTHERS && it.name != Command::UNSEEN);
    let busiest = named.max_by(|a, b| a.cpu.total_seconds().total_cmp(&b.cpu.total_seconds()));
    busiest.map_or("", |it| &it.name)
}
