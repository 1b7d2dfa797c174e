//! The end of an salloc. No step sees it, so salloc itself records the allocation and prints the summary.

use std::time::Duration;

use steptally_core::record::{Job, Record};
use steptally_core::view;
use steptally_linux::sys::set_own_umask;
use steptally_linux::worker::Worker;
use steptally_sampler::DEADLINE;
use steptally_slurm::conf::SlurmConf;
use steptally_slurm::environment::{Environment, OwnEnvironment};
use steptally_slurm::options::{Options, Summary};
use steptally_slurm::rollout::Membership;
use steptally_store::{Archive, Owner, home_folder, mark_interrupted};

use crate::allocation_record::allocation_record;
use crate::slurm::controller::{self, Controller};
use crate::slurm::job_view::Asker;
use crate::slurm::logging;
use crate::{summary_choice, user_options};

pub fn finish(job_id: u64, options: Options) {
    let Some(cluster) = SlurmConf::find().and_then(|it| it.cluster()) else {
        return;
    };
    // SAFETY: they take nothing and cannot fail.
    let (uid, gid) = unsafe { (libc::getuid(), libc::getgid()) };
    let job = Job {
        gid: Some(gid),
        ..OwnEnvironment.describe(cluster, job_id, uid)
    };
    let is_measured =
        options.measured.has(&Membership::claimed_by(&job)) && !options.off_switch().exists();
    let allocations = if is_measured {
        allocations(&job)
    } else {
        Vec::new()
    };
    let summary = (user_options::chosen().summary)
        .unwrap_or_else(|| summary_choice::wished(options.summary, &OwnEnvironment));
    let (root, record_after) = (options.dir, options.record_after.as_secs_f64());
    let summary_lines = on_worker(DEADLINE, move || {
        let archive = Archive { root };
        let has_steps = || !(archive.find_for_summary(&job)).is_ok_and(|it| it.records.is_empty());
        let is_long = allocations
            .iter()
            .all(|it| it.elapsed_seconds >= record_after);
        if is_long || has_steps() {
            set_own_umask(0o022);
            allocations.iter().for_each(|it| store(&archive, it));
        }
        let own = allocations.into_iter().find(|it| it.job.job_id == job_id);
        (summary == Summary::Job).then(|| summarise(&archive, &job, own))
    });
    if summary != Summary::Off {
        let lines = options
            .problems
            .iter()
            .chain(summary_lines.iter().flatten().flatten());
        lines.for_each(|line| logging::tell_user(line));
    }
}

fn summarise(archive: &Archive, job: &Job, allocation: Option<Record>) -> Vec<String> {
    let reports = archive.find_for_summary(job).and_then(|mut found| {
        let mut records = Vec::from_iter(found.records.drain(..).chain(allocation));
        mark_interrupted(&mut records);
        found.reports(records)
    });
    match reports {
        Ok(reports) => reports.last().map(view::summary).unwrap_or_default(),
        Err(error) => vec![error.instead_of_summary(job)],
    }
}

/// A record for each component that has ended. There are none if slurmctld does not answer.
fn allocations(first: &Job) -> Vec<Record> {
    let jobs = [vec![first.clone()], OwnEnvironment.later_components(first)].concat();
    let of_job = |job: Job| {
        let info = Controller::get()?.load_job(job.job_id.try_into().ok()?)?;
        let view = info.view(Asker::of(&job, 0));
        // salloc's environment has these only on some releases.
        let job = Job {
            sluid: info.sluid_text(&view),
            name: info.name,
            account: info.membership.account,
            partition: info.membership.partition,
            qos: info.qos,
            ..job
        };
        view.state.has_ended().then(|| allocation_record(job, view))
    };
    let records = move || jobs.into_iter().filter_map(of_job).collect();
    on_worker(controller::DEADLINE, records).unwrap_or_default()
}

/// Only a step can make the user's folder in a dir= that is root's. Readers look in their home too.
fn store(site: &Archive, record: &Record) {
    let owner = Owner::of(&record.job);
    // dir= itself is for root to make.
    if !site.root.is_dir() || site.put(owner, record).is_err() {
        let _ = home_folder().map(|root| Archive { root }.put(owner, record));
    }
}

/// slurmctld and dir= may both hang.
fn on_worker<T: Send + 'static>(
    deadline: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    Worker::start("tally-salloc", || ())
        .ok()?
        .call(deadline, |()| work())
}
