//! Advice as a Snakemake profile.

use std::fmt::Write;

use steptally_core::record::MemoryUnit;
use steptally_core::units::MIB;

use super::config_file::{Dialect, Entry};
use crate::rules::Manager;

pub const DIALECT: Dialect = Dialect {
    manager: Manager::Snakemake,
    comment_mark: "#",
    usage: "Save it as profiles/lean/config.yaml, and add --workflow-profile profiles/lean.",
    objection,
    body,
};

/// Snakemake turns a profile into arguments such as `RULE:mem_mb=1`, and splits those at the first sign.
fn objection(name: &str) -> Option<&'static str> {
    (name.contains([':', '=']) || name.starts_with('-')).then_some(
        "no profile can name a rule that has a : or an = in its name, or begins with a -",
    )
}

fn body(entries: &[Entry<'_>], retries: u32) -> Vec<String> {
    let mut lines = Vec::from_iter((retries > 0).then(|| format!("retries: {retries}")));
    lines.push("set-resources:".into());
    lines.extend(entries.iter().flat_map(resources));
    // A program that is told of more threads than it has CPUs would crowd them.
    let sized = entries.iter().filter(|it| it.advice.has_cpus_per_task);
    let threads = Vec::from_iter(
        sized.map(|it| format!("  {}: {}", quoted(&it.name), it.advice.cpus_per_task)),
    );
    lines.extend((!threads.is_empty()).then(|| "set-threads:".into()));
    [lines, threads].concat()
}

fn resources(Entry { name, advice }: &Entry<'_>) -> Vec<String> {
    let attempts = || advice.attempts.iter();
    // The first of these overrides the second, and both go to sbatch as they are, where they mean MiB.
    let memory = match attempts().any(|it| it.memory.per == MemoryUnit::Cpu) {
        true => "mem_mb_per_cpu",
        false => "mem_mb",
    };
    let settings = [
        (
            memory,
            by_attempt(attempts().map(|it| it.memory.bytes.div_ceil(MIB))),
        ),
        (
            "cpus_per_task",
            advice
                .has_cpus_per_task
                .then(|| advice.cpus_per_task.to_string()),
        ),
        (
            "runtime",
            by_attempt(attempts().filter_map(|it| Some(it.time_seconds? / 60))),
        ),
    ];
    let mut lines = vec![format!("  {}:", quoted(name))];
    lines.extend(DIALECT.remarks(4, advice));
    lines.extend(
        settings
            .into_iter()
            .filter_map(|(key, value)| Some(format!("    {key}: {}", value?))),
    );
    lines
}

/// A number, or a Python expression. Any further attempt gets the last figure.
fn by_attempt(figures: impl Iterator<Item = u64>) -> Option<String> {
    match &Vec::from_iter(figures)[..] {
        [] => None,
        [one] => Some(one.to_string()),
        all => Some(format!("\"{all:?}[min(attempt, {}) - 1]\"", all.len())),
    }
}

/// A YAML string that reads the same in any encoding.
fn quoted(text: &str) -> String {
    let mut yaml = String::from('"');
    for letter in text.chars() {
        let _ = match u32::from(letter) {
            _ if letter == '"' || letter == '\\' => write!(yaml, "\\{letter}"),
            0x20..0x7f => write!(yaml, "{letter}"),
            code @ ..=0xff => write!(yaml, "\\x{code:02x}"),
            code @ ..=0xffff => write!(yaml, "\\u{code:04x}"),
            code => write!(yaml, "\\U{code:08x}"),
        };
    }
    yaml + "\""
}
