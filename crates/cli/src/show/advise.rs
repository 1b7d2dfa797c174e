//! `steptally advise`.

use std::collections::HashSet;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use steptally_core::advice::{Advice, Run, Settings};
use steptally_core::name::{escape, printable};
use steptally_core::record::Margins;
use steptally_core::report::Report;

use super::rewrite;
use crate::arguments::AdviseOptions;
use crate::job_spec::{JobSpec, Part};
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
    let reports = |component: u32, take: &mut dyn FnMut(Report)| {
        let mut seen = HashSet::new();
        for named in &jobs {
            let named = match (component, named.part) {
                (0, _) => named.clone(),
                _ => JobSpec {
                    part: Some(Part::Component(component)),
                    ..JobSpec::whole(named.id)
                },
            };
            let tasks = lookup::with_array_tasks(&places, &named);
            for job in tasks.iter().filter(|it| seen.insert(it.to_string())) {
                match lookup::report_of(&places, job, cluster, None) {
                    Ok(report) => take(report),
                    // The array's index outlives tasks that were pruned.
                    Err(_) if tasks.len() > 1 => {
                        log::warn!("skipping job {job}, which has no record")
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    };
    let mut settings = Settings::default();
    settings.margins = Margins {
        memory: options.mem_margin,
        time: options.time_margin,
    };
    if let Some(path) = &options.script {
        let is_part =
            |it: &JobSpec| it.step.is_some() || matches!(it.part, Some(Part::Component(1..)));
        ensure!(
            !jobs.iter().any(is_part),
            "a script asks for a whole job; name one, and not a step or a component"
        );
        return rewrite::print(path, &reports, settings).map(|()| ExitCode::SUCCESS);
    }
    let mut runs = Vec::new();
    reports(0, &mut |report| runs.push(Run::of(&report)))?;
    let advice = Advice::with_settings(&runs, &settings).context("there is no run to advise on")?;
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
        .options
        .iter()
        .map(|it| format!("#SBATCH {it}"))
        .collect();
    lines.extend(advice.remove.iter().map(|it| format!("# Remove {it}.")));
    if advice.options.is_empty() {
        lines.push("# No option to change.".into());
    }
    if advice.runs > 1 {
        lines.extend(comment(format!(
            "From {} runs; the largest decides.",
            advice.runs
        )));
    }
    lines.extend(advice.reasons.iter().flat_map(|it| comment(sentence(it))));
    let findings = advice.further_findings();
    lines.extend(findings.flat_map(|it| comment(format!("Found: {it}."))));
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
