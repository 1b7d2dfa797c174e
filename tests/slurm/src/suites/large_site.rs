//! Many steps, and a shared file system that squashes root and whose operations are scarce.
//!
//! `TEST_STEPS` sets the number of steps in the soak; the loop of sruns has half as many.

use std::thread;

use anyhow::{Result, anyhow, ensure};

use super::limits::expect_said;
use crate::case::{Case, case};
use crate::job::{self, Batch, ROOMY};
use crate::node;
use crate::process::{self, stdout_of};
use crate::rig::{self, with_plugin_options};
use crate::share::{FUSE, Share};
use crate::slurm::{self, as_admin_reading};

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(a_tiny_job_writes_once).needs(FUSE),
        case!(a_loop_of_sruns_writes_a_few_times).needs(FUSE),
        case!(short_jobs_that_go_well_can_be_skipped).needs(FUSE),
        case!(soak),
    ];
    cases.map(Case::alone).into()
}

fn steps() -> usize {
    rig::setting("TEST_STEPS").parse().unwrap_or(128)
}

/// Runs a batch job to its very end, and prints what it asked of the share.
fn on_share(share: &Share, options: &str, script: &str) -> Result<(Batch, usize)> {
    let before = share.requests();
    let job = with_plugin_options(&format!("dir={} {options}", share.path), || {
        let job = Batch::submit(ROOMY, script)?;
        expect_said(&job.output()?, "peak memory", 1)?;
        node::expect_empty_spool().map(|()| job)
    })?;
    let mut requests = share.requests();
    requests
        .iter_mut()
        .for_each(|(kind, count)| *count -= before.get(kind).unwrap_or(&0));
    requests.retain(|_, count| *count > 0);
    println!("{script}: {requests:?}");
    Ok((job, requests.get("rename").copied().unwrap_or(0)))
}

fn a_tiny_job_writes_once() -> Result<()> {
    let share = Share::mount()?;
    for script in ["echo the first job", "srun true"] {
        let (job, writes) = on_share(&share, "", script)?;
        let report = job::report(&format!("{} --dir {}", job.id, share.path))?;
        report.expect_outcome("completed")?;
        ensure!(writes == 1, "it wrote {writes} times");
    }
    Ok(())
}

fn a_loop_of_sruns_writes_a_few_times() -> Result<()> {
    let (share, count) = (Share::mount()?, steps() / 2);
    let (job, writes) = on_share(
        &share,
        "",
        &format!("for i in $(seq {count}); do srun true; done"),
    )?;
    let report = job::report(&format!("{} --dir {}", job.id, share.path))?;
    ensure!(
        report.steps.len() == count + 1,
        "{} steps",
        report.steps.len()
    );
    // At 15 s, at each doubling of that, and at the end.
    let elapsed = report.step("batch")?.nodes[0].elapsed_seconds;
    let most = 2.0 + (elapsed / 15.0).log2().max(-1.0);
    ensure!(
        writes as f64 <= most,
        "it wrote {writes} times in {elapsed} s"
    );
    Ok(())
}

fn short_jobs_that_go_well_can_be_skipped() -> Result<()> {
    let share = Share::mount()?;
    on_share(&share, "record_after=1h", "srun true")?;
    ensure!(share.requests().is_empty(), "{:?}", share.requests());
    let (job, _) = on_share(&share, "record_after=1h", "srun true; srun false || true")?;
    let report = job::report(&format!("{} --dir {}", job.id, share.path))?;
    ensure!(
        report.steps.len() == 3,
        "a job with a failed step lost some: {report:?}"
    );
    Ok(())
}

/// Half are jobs of their own, and half are steps of one job.
fn soak() -> Result<()> {
    const AT_ONCE: usize = 32;
    let (dir, each) = (rig::fresh_path("soak"), steps() / 2);
    let job = with_plugin_options(&format!("dir={dir}"), || {
        let share_of = |worker| {
            (worker..each)
                .step_by(AT_ONCE)
                .try_for_each(|_| stdout_of("srun --mem=50M true").map(drop))
        };
        thread::scope(|scope| {
            let workers: Vec<_> = (0..AT_ONCE)
                .map(|it| scope.spawn(move || share_of(it)))
                .collect();
            workers
                .into_iter()
                .try_for_each(|it| it.join().map_err(|_| anyhow!("a worker panicked"))?)
        })?;
        let script = format!("seq {each} | xargs -P{AT_ONCE} -n1 srun --overlap --mem=0 true");
        let job = Batch::submit(ROOMY, &script)?;
        job.output()?.succeeded().map(|_| job)
    })?;
    node::expect_no_step()?;
    node::expect_empty_spool()?;
    let cgroups = as_admin_reading("find /sys/fs/cgroup -name 'steptally-step-*'")?;
    ensure!(cgroups.is_empty(), "cgroups are left: {cgroups:.600}");
    let listing = process::run(&format!("steptally list --dir {dir} --csv"))?.succeeded()?;
    ensure!(listing.stderr.is_empty(), "{}", listing.stderr);
    let jobs = listing
        .stdout
        .lines()
        .filter(|it| it.contains(",completed,"))
        .count();
    let sound = ".step != \"batch\" and .complete and .outcome == \"completed\" and .memory.peak_bytes != null";
    let kind = rig::memory_cgroup();
    let sound = format!("{sound} and .cgroup.kind == \"{kind}\"");
    let records = as_admin_reading(&format!(
        "find {dir} -type f -exec cat {{}} + | jq -c 'select({sound})' | wc -l"
    ))?;
    let drafts = as_admin_reading(&format!("find {dir} -name '.*'"))?;
    let unsound = as_admin_reading(&format!(
        "find {dir} -type f -exec cat {{}} + | jq -c 'select(.complete | not) | [.step, .outcome, .events]'"
    ))?;
    println!(
        "{records} valid records (cgroup: {kind}) of {} steps, in {jobs} jobs of which the last is {}",
        2 * each,
        job.id
    );
    ensure!(
        records == (2 * each).to_string() && jobs == each + 1 && drafts.is_empty(),
        "drafts: {drafts}; incomplete: {unsound:.1000}"
    );
    slurm::expect_all_nodes_in_service()
}
