//! `steptally advise`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::advice::{Advice, Replay, Run, Settings};
use steptally_core::snakemake;

use super::rewrite;
use crate::advice_words;
use crate::arguments::AdviseOptions;
use crate::job_spec::{JobSpec, Target};
use crate::lookup::Selection;
use crate::print::{print_json, print_lines, print_sections, sentence};
use crate::rules::Rules;
use crate::terminal::wrap;
use crate::workflow::find::LACKS_COMMENT;
use crate::workflow::sized::{RuleRun, SizedRule, WorkflowAdvice};
use crate::workflow::text;
use crate::workflow_runs::named;

/// What `advise --json` prints. For a heterogeneous job it is the advice on the first component.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Advice")]
pub struct WithComponents<'a> {
    #[serde(flatten)]
    first: &'a Replayed,
    /// For a heterogeneous job: each component that has a record.
    #[serde(skip_serializing_if = "Option::is_none")]
    components: Option<&'a [ComponentAdvice]>,
    /// For jobs of several rules. There are then no `options`, and the other figures cover all rules.
    #[serde(skip_serializing_if = "Option::is_none")]
    rules: Option<&'a [SizedRule]>,
}

#[derive(Serialize, JsonSchema)]
struct ComponentAdvice {
    offset: u32,
    #[serde(flatten)]
    advice: Replayed,
}

#[derive(Serialize, JsonSchema)]
struct Replayed {
    #[serde(flatten)]
    advice: Advice,
    /// Only if there are enough runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    replay: Option<Replay>,
}

/// The runs that one part of a script asks for.
#[derive(Default)]
struct Runs {
    plain: Vec<Run>,
    of_rules: Vec<RuleRun>,
    /// How many are Snakemake's, but do not say of which rule.
    uncommented: usize,
}

pub fn print(options: &AdviseOptions) -> Result<ExitCode> {
    let jobs = Selection::of(options)?;
    let settings = options.settings();
    let rules = Rules::new(&options.rules.pattern, &jobs.places);
    let mut parts = BTreeMap::<u32, Runs>::new();
    jobs.for_each(&mut |offset, report| {
        let runs = parts.entry(offset).or_default();
        match rules.find(&report) {
            Some(job) => runs.of_rules.push(RuleRun::of(job, &report)),
            None => {
                runs.uncommented +=
                    usize::from(report.job.name.as_deref().is_some_and(snakemake::is_run_id));
                runs.plain.push(Run::of(&report));
            }
        }
    })?;
    if parts.values().any(|it| it.uncommented > 1) {
        log::warn!(
            "these jobs may be of several rules, and one figure then suits only the largest. {LACKS_COMMENT}"
        );
    }
    let mixture = parts.get(&0).and_then(Runs::mixture);
    if let Some(path) = &options.script {
        let is_part =
            |it: &JobSpec| it.step.is_some() || matches!(it.target, Target::Component(_, 1..));
        ensure!(
            !jobs.named.iter().any(is_part),
            "a script asks for a whole job; name one, and not a step or a component"
        );
        if let Some(mixture) = mixture {
            bail!("{mixture}; name the jobs of one, or use --group-by rule in place of --script");
        }
        let reports = |part, take: &mut dyn FnMut(_)| jobs.for_each_of_part(part, take);
        return rewrite::print(path, &reports, settings).map(|()| ExitCode::SUCCESS);
    }
    match mixture {
        Some(mixture) => print_mixed(parts.remove(&0).unwrap_or_default(), mixture, options),
        None => print_parts(parts, options),
    }?;
    Ok(ExitCode::SUCCESS)
}

impl Runs {
    fn mixture(&self) -> Option<String> {
        let rules = BTreeSet::from_iter(self.of_rules.iter().map(|it| it.job.rule.as_str()));
        let (count, names) = (rules.len(), named(&Vec::from_iter(rules)));
        (count > 1).then(|| {
            format!(
                "these jobs are of {count} different rules ({names}), so no one request suits them"
            )
        })
    }

    fn advised(self, settings: &Settings) -> Option<Replayed> {
        let mut runs = self.plain;
        let is_varied = settings.retries > 0;
        runs.extend(
            self.of_rules
                .into_iter()
                .map(|it| if is_varied { it.into_run() } else { it.plain() }),
        );
        Some(Replayed {
            advice: Advice::with_settings(&runs, settings)?,
            replay: Some(Replay::of(&runs, settings)).filter(|it| it.jobs > 0),
        })
    }
}

fn print_parts(parts: BTreeMap<u32, Runs>, options: &AdviseOptions) -> Result<()> {
    let advised = |(offset, runs): (u32, Runs)| {
        let advice = runs.advised(&options.settings())?;
        Some(ComponentAdvice { offset, advice })
    };
    let parts: Vec<ComponentAdvice> = parts.into_iter().filter_map(advised).collect();
    let first = &parts
        .first()
        .context("there is no run to advise on")?
        .advice;
    let components = parts.iter().any(|it| it.offset > 0).then_some(&parts[..]);
    match options.reading.json {
        true => print_json(&WithComponents {
            first,
            components,
            rules: None,
        }),
        false => print_lines(components.map_or_else(|| lines(first), component_lines)),
    }
}

/// Each rule gets its own advice, and the jobs together get no options.
fn print_mixed(runs: Runs, mixture: String, options: &AdviseOptions) -> Result<()> {
    let settings = options.settings();
    let left_out = (!runs.plain.is_empty()).then(|| {
        format!(
            " The jobs with no rule ({}) are left out.",
            runs.plain.len()
        )
    });
    let mut all = runs.plain;
    all.extend(
        runs.of_rules
            .iter()
            .filter(|_| options.reading.json)
            .map(RuleRun::plain),
    );
    let by_rule = WorkflowAdvice::of(runs.of_rules, &settings);
    if !options.reading.json {
        let warning = format!(
            "Warning: {mixture}. Here is the advice for each, as with --group-by rule.{}",
            left_out.unwrap_or_default()
        );
        return print_sections(
            [wrap("", "  ", &warning)]
                .into_iter()
                .chain(text::sections(&by_rule)),
        );
    }
    let mut covering = Settings::default();
    covering.margins = settings.margins;
    let whole = Advice::with_settings(&all, &covering).unwrap_or_default();
    let advice = Advice {
        options: Vec::new(),
        remove: Vec::new(),
        worthwhile_options: Vec::new(),
        mem_attempts_bytes: Vec::new(),
        warnings: vec![mixture],
        ..whole
    };
    print_json(&WithComponents {
        first: &Replayed {
            advice,
            replay: None,
        },
        components: None,
        rules: Some(&by_rule.rules),
    })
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
fn lines(Replayed { advice, replay }: &Replayed) -> Vec<String> {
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
    lines.extend(advice_words::retries(advice).map(|it| format!("# {it}")));
    let basis = (advice.runs > 1).then(|| match advice.retry_share {
        Some(_) => format!("From {} runs.", advice.runs),
        None => format!("From {} runs; the largest decides.", advice.runs),
    });
    let worth = replay
        .iter()
        .filter_map(Replay::words)
        .map(|it| sentence(&it));
    let comments = basis
        .into_iter()
        .chain(advice_words::remarks(advice))
        .chain(worth);
    lines.extend(comments.flat_map(|it| wrap("# ", "#   ", &it)));
    lines
}
