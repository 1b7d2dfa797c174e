//! `steptally advise`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::advice::{Advice, Run, Settings};
use steptally_core::record::Margins;

use super::rewrite;
use crate::arguments::AdviseOptions;
use crate::job_spec::{JobSpec, Target};
use crate::lookup::Selection;
use crate::print::{print_json, print_lines, sentence};
use crate::terminal::wrap;

/// What `advise --json` prints. For a heterogeneous job it is the advice on the first component.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Advice")]
pub struct WithComponents<'a> {
    #[serde(flatten)]
    first: &'a Advice,
    /// For a heterogeneous job: each component that has a record.
    #[serde(skip_serializing_if = "Option::is_none")]
    components: Option<&'a [ComponentAdvice]>,
}

#[derive(Serialize, JsonSchema)]
struct ComponentAdvice {
    offset: u32,
    #[serde(flatten)]
    advice: Advice,
}

pub fn print(options: &AdviseOptions) -> Result<ExitCode> {
    let jobs = Selection::of(options)?;
    let mut settings = Settings::default();
    settings.margins = Margins {
        memory: options.mem_margin,
        time: options.time_margin,
    };
    if let Some(path) = &options.script {
        let is_part =
            |it: &JobSpec| it.step.is_some() || matches!(it.target, Target::Component(_, 1..));
        ensure!(
            !jobs.named.iter().any(is_part),
            "a script asks for a whole job; name one, and not a step or a component"
        );
        let reports = |part, take: &mut dyn FnMut(_)| jobs.for_each_of_part(part, take);
        return rewrite::print(path, &reports, settings).map(|()| ExitCode::SUCCESS);
    }
    let mut runs = BTreeMap::<u32, Vec<Run>>::new();
    jobs.for_each(&mut |offset, report| runs.entry(offset).or_default().push(Run::of(&report)))?;
    let advised = |(offset, runs): (u32, Vec<Run>)| {
        let advice = Advice::with_settings(&runs, &settings)?;
        Some(ComponentAdvice { offset, advice })
    };
    let parts: Vec<ComponentAdvice> = runs.into_iter().filter_map(advised).collect();
    let first = &parts
        .first()
        .context("there is no run to advise on")?
        .advice;
    let components = parts.iter().any(|it| it.offset > 0).then_some(&parts[..]);
    if options.reading.json {
        print_json(&WithComponents { first, components })?;
    } else {
        print_lines(components.map_or_else(|| lines(first), component_lines))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn component_lines(parts: &[ComponentAdvice]) -> Vec<String> {
    let of_offset = |offset: u32| match parts.iter().find(|it| it.offset == offset) {
        Some(part) => [vec![format!("# Component {offset}:")], lines(&part.advice)].concat(),
        None => vec![format!("# Component {offset} has no record to advise on.")],
    };
    let last = parts.last().map_or(0, |it| it.offset);
    Vec::from_iter((0..=last).map(of_offset)).join(&"#SBATCH hetjob".to_owned())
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
        lines.push(match advice.is_at_least {
            true => "# No change can be advised yet.".into(),
            false => "# No option to change.".into(),
        });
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
