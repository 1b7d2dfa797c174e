//! Prints a job's `JS1:` value.

use anyhow::{Context, Result, bail};
use steptally_core::view::job_label;
use steptally_slurm::conf::SlurmConf;

use super::allocation::Allocation;
use super::figures::Figures;
use super::options::JobstatsOptions;
use super::{sacct, value};
use crate::clusters::Clusters;
use crate::job_spec::JobSpec;
use crate::lookup::{self, Gap, Subject};
use crate::places::Places;
use crate::print::print_lines;

pub fn print(options: &JobstatsOptions) -> Result<()> {
    let (places, spec) = (Places::find(options.dir.as_deref()), &options.job);
    let clusters = Clusters::of(options.cluster().into_iter());
    let subjects = lookup::subjects(&places, spec, &clusters, options.run)?;
    let report = match lookup::only(subjects, spec)? {
        Subject::One(report) => report,
        Subject::Many(members) => bail!(
            "{spec} is several jobs, and each has its own value; name one, such as {}",
            job_label(&members.own.job)
        ),
    };
    let (target, cluster) = (JobSpec::alone(&report.job).target, &report.job.cluster);
    let rows = match cluster.as_str() {
        "local" => Vec::new(),
        _ => sacct::rows(&target, places.foreign(cluster), true).unwrap_or_default(),
    };
    let is_same = |it: &sacct::Row| it.has_ended() && it.holds(&report);
    let (gap, allocation) = match rows.into_iter().find(is_same) {
        Some(row) => (row.gap_in(&report), row.allocation),
        None => (Gap::of(&report), Allocation::on_record(&report)),
    };
    if let Some(gap) = gap {
        log::warn!("the figures of job {spec} may be too low: {gap}");
    }
    let figures = Figures::of(&report, &allocation, SlurmConf::find().as_ref());
    print_lines([value::encode(&figures).with_context(|| format!("job {spec} has no value"))?])
}
