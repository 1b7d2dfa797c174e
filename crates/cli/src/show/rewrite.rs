//! `steptally advise --script`.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use steptally_core::advice::{Advice, Run, Settings};
use steptally_core::name::printable;
use steptally_core::record::Request;
use steptally_core::report::Report;

use crate::advice_words;
use crate::script::{self, Body, Change, ScriptPart};

/// More remarks of one kind than this are counted.
const MOST_REMARKS: usize = 10;

/// Hands each report of one component of the jobs to its second argument.
pub type Reports<'a> = &'a dyn Fn(u32, &mut dyn FnMut(Report)) -> Result<()>;

/// Prints the new script on stdout, and why on stderr.
pub fn print(path: &Path, reports: Reports<'_>, mut settings: Settings) -> Result<()> {
    let script = script::read(path)?;
    let body = Body::of(&script);
    settings.following_options = body.following_options();
    settings.script_counts_cpus = body.counts_cpus();
    let is_heterogeneous = script.parts.len() > 1;
    let (mut changes, mut remarks) = (Vec::new(), Vec::new());
    for (component, part) in (0..).zip(&script.parts) {
        let (change, mut said) = match change_for(component, part, reports, &settings) {
            Err(_) if component > 0 => (
                Change::default(),
                vec!["it is left as it is, as no step left a record of it".into()],
            ),
            result => result?,
        };
        if is_heterogeneous {
            said = said
                .iter()
                .map(|it| format!("part {component}: {it}"))
                .collect();
        }
        changes.push(change);
        remarks.extend(said);
    }
    let (bytes, left) = script::rewrite(&script, &changes);
    remarks.extend(left);
    let mut of_body = body.remarks(&changes);
    if of_body.len() > MOST_REMARKS {
        let more = of_body.split_off(MOST_REMARKS).len();
        of_body.push(format!("and {more} more lines like these"));
    }
    remarks.extend(of_body);
    if bytes == script.bytes {
        remarks.push("the script is unchanged".into());
    }
    if bytes.windows(2).any(|it| it == b"\r\n") {
        remarks.push(
            "its DOS line breaks are kept, and sbatch refuses those: dos2unix removes them".into(),
        );
    }
    std::io::stdout().write_all(&bytes)?;
    std::io::stdout().flush()?;
    remarks
        .iter()
        .for_each(|it| log::warn!("{}", printable(it)));
    Ok(())
}

fn change_for(
    component: u32,
    part: &ScriptPart,
    reports: Reports<'_>,
    settings: &Settings,
) -> Result<(Change, Vec<String>)> {
    let written = part.request();
    let (mut runs, mut latest) = (Vec::new(), (0, None));
    reports(component, &mut |mut report| {
        let made = report.request().cloned();
        let first = report.steps.iter_mut().flat_map(|it| &mut it.nodes).next();
        if let Some(record) = first {
            record.request = Some(completed(made.clone(), &written));
        }
        if report.started_ms >= latest.0 {
            latest = (report.started_ms, made.filter(|it| it.is_as_made));
        }
        runs.push(Run::of(&report));
    })?;
    let advice = Advice::with_settings(&runs, settings).unwrap_or_default();
    let mut remarks = advice.reasons.clone();
    remarks.extend(advice_words::retries(&advice));
    remarks.extend(advice.retry_share.map(|_| {
        "warning: the script has the first attempt. Slurm does not retry a job that is killed: submit those again with the options of the retries".into()
    }));
    remarks.extend(advice.warnings.iter().map(|it| format!("warning: {it}")));
    remarks.extend(advice.further_findings().map(String::from));
    let mut change = Change {
        options: advice.options,
        remove: advice.remove,
    };
    let overriding = latest
        .1
        .map(|it| overriding(&it, &written))
        .unwrap_or_default();
    if !overriding.is_empty() {
        remarks.push(format!(
            "the job ran with {}, which is not what this script says. The script now has the advice \
             for that, so drop it from sbatch's command line",
            overriding.join(" ")
        ));
    }
    change.keep(overriding);
    Ok((change, remarks))
}

/// A job's environment lacks some options, and an older record has none. The script has them, and may
/// have gained others since.
fn completed(recorded: Option<Request>, written: &Request) -> Request {
    let mut request = recorded.unwrap_or_else(|| written.clone());
    request.others.extend(written.others.iter().cloned());
    if !request.is_as_made {
        request.gpus.clone_from(&written.gpus);
        (request.nodes, request.max_nodes) = (written.nodes, written.max_nodes);
        (request.time_seconds, request.is_exclusive) = (written.time_seconds, written.is_exclusive);
    }
    request
}

/// The options with which sbatch's command line, or its variables, overrode the script.
fn overriding(made: &Request, written: &Request) -> Vec<String> {
    let minutes = |it: &Request| it.time_seconds.map(|it| (it / 60) as u32);
    // sbatch itself fills in the tasks and the nodes, from other options.
    let counts = [
        ("cpus-per-task", made.cpus_per_task, written.cpus_per_task),
        ("ntasks", written.tasks.and(made.tasks), written.tasks),
        ("nodes", written.nodes.and(made.nodes), written.nodes),
        ("time", minutes(made), minutes(written)),
    ];
    let counts = counts
        .into_iter()
        .filter(|(_, made, written)| made != written);
    let counts = counts.filter_map(|(name, made, _)| Some(format!("--{name}={}", made?)));
    let memory = made.memory.filter(|it| Some(*it) != written.memory);
    let gpus = made.gpus.iter().filter(|it| !written.gpus.contains(it));
    memory
        .map(|it| it.option())
        .into_iter()
        .chain(counts)
        .chain(gpus.cloned())
        .collect()
}
