//! The advice for each rule, in words.

use steptally_core::advice::Advice;
use steptally_core::name::printable;
use steptally_core::units::{size, time};
use steptally_core::view::counted;

use super::sized::{SizedRule, WorkflowAdvice};
use crate::advice_words::{remarks, retries};
use crate::print::sentence;
use crate::table::table;
use crate::terminal::{Style, paint, wrap};
use crate::workflow_runs::named;

pub fn sections(advice: &WorkflowAdvice) -> Vec<Vec<String>> {
    let heading = [
        "Rule",
        "Jobs",
        "Highest need",
        "CPUs",
        "Time",
        "Memory",
        "On retries",
    ];
    let overview = table(heading, 1, advice.rules.iter().map(row).collect());
    let totals = [basis(advice)].into_iter().chain(worth(advice));
    let totals = totals.flat_map(|it| wrap("", "", &it)).collect();
    [overview, totals]
        .into_iter()
        .chain(advice.rules.iter().map(details))
        .collect()
}

/// `From 9 jobs in 2 workflow runs: a, b.`
pub fn basis(advice: &WorkflowAdvice) -> String {
    let jobs: usize = advice.rules.iter().map(|it| it.jobs).sum();
    let runs = Vec::from_iter(advice.workflows.iter().map(String::as_str));
    format!(
        "From {} in {}: {}.",
        counted(jobs as u64, "job", "jobs"),
        counted(runs.len() as u64, "workflow run", "workflow runs"),
        named(&runs)
    )
}

pub fn worth(advice: &WorkflowAdvice) -> Option<String> {
    let too_few = "no rule has enough jobs to replay this advice on the later ones";
    let is_sized = advice.rules.iter().any(|it| it.advice.is_some());
    is_sized.then(|| sentence(&advice.replay.words().unwrap_or(too_few.into())))
}

/// A limit is in whole minutes.
pub fn time_limit(seconds: u64) -> String {
    time(seconds as f64).replace(" 0 s", "")
}

fn row(rule: &SizedRule) -> [String; 7] {
    let figure = |of: fn(&Advice) -> Option<String>| {
        let text = rule.advice.as_ref().and_then(of);
        text.filter(|it| !it.is_empty()).unwrap_or("-".into())
    };
    [
        printable(&rule.rule),
        rule.jobs.to_string(),
        figure(|it| Some(size(it.need_bytes))),
        figure(|it| Some(it.cpus_per_task.to_string())),
        figure(|it| it.time_seconds.map(time_limit)),
        figure(|it| Some(size(it.mem_bytes))),
        figure(|it| {
            let retries = it.mem_attempts_bytes.iter().skip(1).map(|it| size(*it));
            Some(Vec::from_iter(retries).join(", "))
        }),
    ]
}

fn details(rule: &SizedRule) -> Vec<String> {
    let name = paint(Style::Bold, &printable(&rule.rule));
    let Some(advice) = &rule.advice else {
        let why = rule.withheld.as_deref().unwrap_or_default();
        return wrap("", "  ", &format!("{name}: no advice, as {why}."));
    };
    let retries = retries(advice).map(|it| format!("  {it}"));
    let remarks = remarks(advice).flat_map(|it| wrap("  ", "    ", &it));
    let options = format!("{name}: {}", advice.options.join(" "));
    [options]
        .into_iter()
        .chain(retries)
        .chain(remarks)
        .collect()
}
