//! `steptally advise`.

use std::collections::HashSet;
use std::process::ExitCode;

use anyhow::{Context, Result};
use steptally_core::advice::{Advice, Run};
use steptally_core::name::{escape, printable};
use steptally_core::report::Report;

use crate::arguments::AdviseOptions;
use crate::job_spec::JobSpec;
use crate::places::{Places, own_uid};
use crate::print::{print_json, print_lines, sentence};
use crate::terminal::wrap;
use crate::{lookup, scan};

pub fn print(options: &AdviseOptions) -> Result<ExitCode> {
    let places = Places::find(options.reading.dir.as_deref());
    let cluster = options.cluster.as_deref();
    let jobs = match &options.name {
        Some(name) => recent_jobs(&places, name, options)?,
        None => lookup::named_or_last(&places, &options.jobs)?,
    };
    let mut runs = Vec::new();
    let mut seen = HashSet::new();
    for named in &jobs {
        let tasks = lookup::with_array_tasks(&places, named);
        for job in tasks.iter().filter(|it| seen.insert(it.to_string())) {
            match lookup::report_of(&places, job, cluster, None) {
                Ok(report) => runs.push(Run::of(&report)),
                // The array's index outlives tasks that were pruned.
                Err(_) if tasks.len() > 1 => log::warn!("skipping job {job}, which has no record"),
                Err(error) => return Err(error),
            }
        }
    }
    let advice = Advice::of(&runs).context("there is no run to advise on")?;
    if options.reading.json {
        print_json(&advice)?;
    } else {
        print_lines(lines(&advice))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn recent_jobs(places: &Places, name: &str, options: &AdviseOptions) -> Result<Vec<JobSpec>> {
    let (name, since_ms) = (escape(name.as_bytes()), options.starttime);
    let cluster = options.cluster.as_ref();
    let is_wanted = |it: &Report| {
        it.job.name.as_ref() == Some(&name)
            && cluster.is_none_or(|cluster| cluster.eq_ignore_ascii_case(&it.job.cluster))
            && it.started_ms >= since_ms
    };
    let ids = scan::jobs(places, &[own_uid()], Some(since_ms), |it| {
        is_wanted(&it).then_some(it.job.job_id)
    });
    if ids.is_empty() {
        let what = format!(
            "a recent job named \"{}\" (-S looks further back)",
            printable(&name)
        );
        return Err(lookup::not_found(&what, places));
    }
    Ok(ids.into_iter().map(JobSpec::whole).collect())
}

/// All but the options are comments, so that the whole can be pasted into a script.
fn lines(advice: &Advice) -> Vec<String> {
    let comment = |text: String| wrap("# ", "#   ", &text);
    let mut lines: Vec<String> = advice
        .options()
        .iter()
        .map(|it| format!("#SBATCH {it}"))
        .collect();
    if advice.runs > 1 {
        lines.extend(comment(format!(
            "From {} runs; the largest decides.",
            advice.runs
        )));
    }
    lines.extend(advice.reasons.iter().flat_map(|it| comment(sentence(it))));
    lines.extend(
        advice
            .warnings
            .iter()
            .flat_map(|it| comment(format!("Warning: {it}."))),
    );
    lines.extend(
        advice
            .admin_line
            .iter()
            .flat_map(|it| comment(format!("For your admin: {it}"))),
    );
    lines
}
