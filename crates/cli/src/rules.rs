//! Which rule of which workflow a job is for, from its name and its comment.

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::report::Report;

use crate::places::Places;

/// The workflow of a job that does not say which run submitted it.
pub const UNKNOWN_RUN: &str = "unknown";
const LARGEST_PATTERN_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Manager {
    Snakemake,
    Nextflow,
    /// A pattern found the rule.
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct RuleJob {
    pub manager: Manager,
    /// A rule of Snakemake's, or a process of Nextflow's with `_` for each `:`.
    pub rule: String,
    /// The id of the workflow's run.
    pub workflow: String,
    /// The text that the rule was found in. Each attempt at a task has the same.
    #[serde(skip)]
    pub task: String,
}

/// A regular expression that captures the rule, in its group `rule` or else its first, and may
/// capture the workflow's run, in `run`.
#[derive(Debug, Clone)]
pub struct Pattern(Option<Regex>);

impl Pattern {
    /// An empty text finds nothing, so that a variable can be cleared.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Ok(Self(None));
        }
        let regex = RegexBuilder::new(text)
            .size_limit(LARGEST_PATTERN_BYTES)
            .build();
        let regex = regex.map_err(|error| {
            let text = error.to_string();
            let cause = text.lines().last().unwrap_or_default();
            format!(
                "it is not a regular expression: {}",
                cause.trim_start_matches("error: ")
            )
        })?;
        match rule_group(&regex) {
            Some(_) => Ok(Self(Some(regex))),
            None => Err("put the rule's name in brackets, as in ^wf-(?<rule>[^.]+)".into()),
        }
    }

    pub fn of_site(text: &str) -> Result<Self, String> {
        Self::parse(text).map_err(|why| format!("ignoring rule_pattern= in plugstack.conf: {why}"))
    }

    fn find<'a>(&self, text: &'a str) -> Option<(&'a str, Option<&'a str>)> {
        let regex = self.0.as_ref()?;
        let groups = regex.captures(text)?;
        let run = groups.name("run").map(|it| it.as_str());
        Some((
            groups.get(rule_group(regex)?)?.as_str(),
            run.filter(|it| !it.is_empty()),
        ))
    }
}

fn rule_group(regex: &Regex) -> Option<usize> {
    let place = |wanted| regex.capture_names().skip(1).position(|it| it == wanted);
    Some(place(Some("rule")).or(place(None))? + 1)
}

/// The user's patterns come before the managers that we know, and the site's after them.
#[derive(Debug, Default)]
pub struct Rules {
    own: Vec<Pattern>,
    site: Option<Pattern>,
}

impl Rules {
    pub fn new(own: &[Pattern], places: &Places) -> Self {
        let site = places.rule_pattern.as_deref().map(Pattern::of_site);
        Self {
            own: own.to_vec(),
            site: site.and_then(|it| it.inspect_err(|why| log::warn!("{why}")).ok()),
        }
    }

    pub fn find(&self, report: &Report) -> Option<RuleJob> {
        let comment = report.request().and_then(|it| it.comment.as_deref());
        self.of(
            report.job.name.as_deref(),
            comment,
            report.job.submitter.as_deref(),
        )
    }

    pub fn of(
        &self,
        name: Option<&str>,
        comment: Option<&str>,
        submitter: Option<&str>,
    ) -> Option<RuleJob> {
        let job = |manager, rule: &str, run: Option<&str>, task: &str| {
            (!rule.is_empty()).then(|| RuleJob {
                manager,
                rule: rule.into(),
                workflow: run.or(submitter).unwrap_or(UNKNOWN_RUN).into(),
                task: task.into(),
            })
        };
        let by_pattern = |pattern: &Pattern| {
            [name, comment].into_iter().flatten().find_map(|text| {
                let (rule, run) = pattern.find(text)?;
                job(Manager::Other, rule, run, text)
            })
        };
        // Snakemake gives all jobs of a run the run's id as their name.
        let snakemake = || {
            job(
                Manager::Snakemake,
                between(comment?, "rule_", "_wildcards_")?,
                name,
                comment?,
            )
        };
        // No process has a hyphen in its name, but a job that runs Nextflow may be nf-core-rnaseq.
        let is_process = |it: &&str| !it.contains('-') || name.is_some_and(|it| it.contains("_("));
        let nextflow = || {
            job(
                Manager::Nextflow,
                between(name?, "nf-", "_(").filter(is_process)?,
                None,
                name?,
            )
        };
        (self.own.iter().find_map(by_pattern))
            .or_else(snakemake)
            .or_else(nextflow)
            .or_else(|| by_pattern(self.site.as_ref()?))
    }
}

/// What follows `start`, up to the first `end` if there is one.
fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    text.strip_prefix(start)?.split(end).next()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(rules: &Rules, name: &str, comment: &str) -> String {
        let job = rules.of(Some(name), Some(comment), Some("login-7-9"));
        job.map_or("none".into(), |it| {
            format!("{:?} {} {}", it.manager, it.rule, it.workflow)
        })
    }

    #[test]
    fn wildcards_and_tags_are_not_part_of_a_rule() {
        for (name, comment, expected) in [
            ("id", "rule_bwa_mem", "Snakemake bwa_mem id"),
            (
                "id",
                "rule_bwa_mem_wildcards_s1_wildcards_2",
                "Snakemake bwa_mem id",
            ),
            ("nf-x", "rule_rule_a", "Snakemake rule_a nf-x"),
            ("nf-A_B", "", "Nextflow A_B login-7-9"),
            ("nf-A_B_(s1_(r2))", "mine", "Nextflow A_B login-7-9"),
            ("nf-A_(a_tag_that_was_cu", "", "Nextflow A login-7-9"),
            ("nf-", "rule_", "none"),
            ("nf-core-rnaseq", "", "none"),
            ("conf-1", "my rule_a", "none"),
        ] {
            assert_eq!(found(&Rules::default(), name, comment), expected);
        }
    }

    #[test]
    fn a_users_pattern_comes_first_and_the_sites_last() {
        let rules = Rules {
            own: vec![Pattern::parse(r"^(?<run>r\d+)/(\w+)").unwrap()],
            site: Pattern::parse("^(wf|rule)[-_](?<rule>[a-z]+)").ok(),
        };
        assert_eq!(found(&rules, "r1/sort.3", "rule_a"), "Other sort r1");
        assert_eq!(found(&rules, "id", "rule_a_b"), "Snakemake a_b id");
        assert_eq!(found(&rules, "id", "wf-sort.3"), "Other sort login-7-9");
        for (bad, why) in [
            ("wf-*", "brackets"),
            ("(?<run>.*)", "brackets"),
            ("(a", "unclosed"),
        ] {
            assert!(Pattern::parse(bad).unwrap_err().contains(why), "{bad}");
        }
    }
}
