//! What a Snakemake profile and a Nextflow config have in common.

use anyhow::{Result, bail};
use steptally_core::advice::Advice;
use steptally_core::name::printable;
use steptally_core::record::MemoryUnit;

use super::sized::{SizedRule, WorkflowAdvice};
use super::text;
use crate::advice_words;
use crate::list::row::Job;
use crate::names::unescape;
use crate::print::print_lines;
use crate::rules::Manager;

const COMMENT_WIDTH: usize = 100;

pub struct Dialect {
    pub manager: Manager,
    pub comment_mark: &'static str,
    pub usage: &'static str,
    /// Why a rule of this name cannot be configured.
    pub objection: fn(&str) -> Option<&'static str>,
    /// The lines that follow the opening comments, given the number of retries.
    pub body: fn(&[Entry<'_>], u32) -> Vec<String>,
}

/// A rule to configure.
pub struct Entry<'a> {
    /// As its workflow spells it.
    pub name: String,
    pub advice: &'a Advice,
}

impl Dialect {
    /// Comments are plain ASCII, as both languages act on some other text even there: Groovy on
    /// `\u000a`, and YAML on characters that it does not allow.
    pub fn comment(&self, indent: usize, text: &str) -> Vec<String> {
        let is_plain = |it: char| it == ' ' || it.is_ascii_graphic() && it != '\\';
        let start = format!("{:indent$}{} ", "", self.comment_mark);
        let rest = format!("{start}  ");
        let options = textwrap::Options::new(COMMENT_WIDTH)
            .initial_indent(&start)
            .subsequent_indent(&rest)
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .break_words(false);
        let text = text.replace(|it| !is_plain(it), "?");
        textwrap::wrap(&text, options)
            .into_iter()
            .map(Into::into)
            .collect()
    }

    pub fn remarks(&self, indent: usize, advice: &Advice) -> Vec<String> {
        advice_words::remarks(advice)
            .flat_map(|it| self.comment(indent, &it))
            .collect()
    }

    /// Its name, or why a rule that has advice cannot be written.
    fn name_of(&self, rule: &SizedRule, advice: &Advice) -> Result<String, &'static str> {
        let name = String::from_utf8(unescape(&rule.rule)).or(Err("its name is not UTF-8"))?;
        if advice
            .attempts
            .iter()
            .any(|it| it.memory.per == MemoryUnit::Gpu)
        {
            Err("it asks for memory per GPU, which only an option of its own can change")
        } else {
            (self.objection)(&name).map_or(Ok(name), Err)
        }
    }
}

/// Where there are jobs of the file's own manager, the others are not meant, unless the user has given
/// a pattern for them. Where there are none, the user may be moving from one manager to the other.
pub fn keep_its_jobs(dialect: &Dialect, jobs: &mut Vec<Job>, has_own_pattern: bool) {
    let is_its = |job: &Job| {
        job.in_workflow
            .as_ref()
            .is_some_and(|it| it.manager == dialect.manager)
    };
    if has_own_pattern || !jobs.iter().any(is_its) {
        let found = jobs.iter_mut().flat_map(|it| &mut it.in_workflow);
        (found.filter(|it| it.manager == Manager::Other))
            .for_each(|it| it.manager = dialect.manager);
    }
    match jobs.iter().any(is_its) {
        true => jobs.retain(is_its),
        false => log::warn!(
            "none of these jobs came from {:?}; check that the names match your workflow's",
            dialect.manager
        ),
    }
}

/// Prints the file on stdout, and what it leaves out and what it is worth on stderr as well.
pub fn print(dialect: &Dialect, advice: WorkflowAdvice, retries: u32) -> Result<()> {
    let mut rules = advice.rules;
    for rule in &mut rules {
        if let Some(Err(why)) = rule.advice.as_ref().map(|it| dialect.name_of(rule, it)) {
            rule.withhold(why);
        }
    }
    let advice = WorkflowAdvice::with_rules(advice.workflows, rules);
    let mut said = Vec::from_iter(advice.rules.iter().filter_map(|rule| {
        let why = rule.withheld.as_ref()?;
        Some(format!(
            "Rule {} keeps its own request, as {why}.",
            printable(&rule.rule)
        ))
    }));
    said.extend(text::worth(&advice));
    said.iter().for_each(|it| log::warn!("{it}"));
    let entries = Vec::from_iter(advice.rules.iter().filter_map(|rule| {
        let advice = rule.advice.as_ref()?;
        let name = dialect.name_of(rule, advice).ok()?;
        Some(Entry { name, advice })
    }));
    if entries.is_empty() {
        bail!("no rule has advice, so there is nothing to write");
    }
    let warned = advice
        .rules
        .iter()
        .filter(|it| it.advice.as_ref().is_some_and(|it| !it.warnings.is_empty()));
    let warned = Vec::from_iter(warned.map(|it| printable(&it.rule)));
    if !warned.is_empty() {
        log::warn!(
            "The file's comments have warnings for {}.",
            warned.join(", ")
        );
    }
    let opening = [
        format!("Written by steptally advise. {}", dialect.usage),
        text::basis(&advice),
    ];
    let comments = opening
        .iter()
        .chain(&said)
        .flat_map(|it| dialect.comment(0, it));
    print_lines(comments.chain((dialect.body)(&entries, retries)))
}
