//! `steptally advise --script`.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use steptally_core::advice::{Advice, Run, Settings};
use steptally_core::name::printable;
use steptally_core::record::Request;
use steptally_core::report::Report;

use crate::script::{self, Body, Change, Part};

/// More remarks of one kind than this are counted.
const MOST_REMARKS: usize = 10;

/// Hands each report of one component of the jobs to its second argument.
pub type Reports<'a> = &'a dyn Fn(u32, &mut dyn FnMut(Report)) -> Result<()>;

/// Prints the new script on stdout, and why on stderr.
pub fn print(path: &Path, reports: Reports<'_>, mut settings: Settings) -> Result<()> {
    let script = script::read(path)?;
    let body = Body::of(&script);
    settings.following_options = body.following_options();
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
    part: &Part,
    reports: Reports<'_>,
    settings: &Settings,
) -> Result<(Change, Vec<String>)> {
    let written = part.request();
    let (mut runs, mut latest) = (Vec::new(), (0, None));
    reports(component, &mut |mut report| {
        let made = report.records().find_map(|it| it.request.clone());
        let first = report.steps.iter_mut().flat_map(|it| &mut it.nodes).next();
        // An older record has no request, and the script is the next best thing.
        if let Some(record) = first.filter(|_| made.is_none()) {
            record.request = Some(written.clone());
        }
        if report.started_ms >= latest.0 {
            latest = (report.started_ms, made);
        }
        runs.push(Run::of(&report));
    })?;
    let advice = Advice::with_settings(&runs, settings).unwrap_or_default();
    let mut remarks = advice.reasons.clone();
    remarks.extend(advice.warnings.iter().map(|it| format!("warning: {it}")));
    remarks.extend(advice.further_findings().map(String::from));
    remarks.extend(
        latest
            .1
            .filter(|it| it.is_as_made)
            .and_then(|it| mismatch(&it, &written)),
    );
    let (options, remove) = (advice.options, advice.remove);
    Ok((Change { options, remove }, remarks))
}

/// Options on sbatch's command line, or in its variables, override a script's.
fn mismatch(made: &Request, written: &Request) -> Option<String> {
    // sbatch itself fills in some that were not given.
    let differs =
        |made: Option<u32>, written: Option<u32>| made.unwrap_or(1) != written.unwrap_or(1);
    let names = [
        ("memory", made.memory != written.memory),
        ("CPUs", differs(made.cpus_per_task, written.cpus_per_task)),
        (
            "tasks",
            differs(made.tasks, written.tasks) && written.tasks_per_node.is_none(),
        ),
        (
            "nodes",
            differs(made.nodes, written.nodes) && written.nodes.is_some(),
        ),
        ("time", made.time_seconds != written.time_seconds),
    ];
    let names = Vec::from_iter(
        names
            .into_iter()
            .filter_map(|(name, differs)| differs.then_some(name)),
    );
    (!names.is_empty()).then(|| {
        format!(
            "the job's request differs from this script in {}. If sbatch's command line set that, \
             change it there, as it overrides the script",
            names.join(" and ")
        )
    })
}
