//! Advice as a Nextflow config.

use steptally_core::units::MIB;

use super::config_file::{Dialect, Entry};
use crate::rules::Manager;

/// Nextflow cuts a job's name to 256 characters, of which `nf-` are three.
const LONGEST_NAME: usize = 253;

pub const DIALECT: Dialect = Dialect {
    manager: Manager::Nextflow,
    comment_mark: "//",
    usage: "Give it to nextflow run with -c.",
    objection: |_| None,
    body,
};

fn body(entries: &[Entry<'_>], retries: u32) -> Vec<String> {
    let blocks = entries.iter().flat_map(|it| block(it, retries));
    ["process {".into()]
        .into_iter()
        .chain(blocks)
        .chain(["}".into()])
        .collect()
}

fn block(Entry { name, advice }: &Entry<'_>, retries: u32) -> Vec<String> {
    let memory = advice
        .mem_attempts_bytes
        .iter()
        .map(|it| format!("'{} MB'", it.div_ceil(MIB)));
    let time = advice
        .attempts
        .iter()
        .filter_map(|it| Some(format!("'{}m'", it.time_seconds? / 60)));
    let settings = [
        ("memory", by_attempt(memory)),
        (
            "cpus",
            advice
                .has_cpus_per_task
                .then(|| advice.cpus_per_task.to_string()),
        ),
        ("time", by_attempt(time)),
        // Here they outrank the pipeline's own, without which a lean first attempt could be the only one.
        ("errorStrategy", (retries > 0).then(|| "'retry'".into())),
        ("maxRetries", (retries > 0).then(|| retries.to_string())),
    ];
    let mut lines = vec![format!("    withName: '{}' {{", selector(name))];
    lines.extend(DIALECT.remarks(8, advice));
    lines.extend(
        settings
            .into_iter()
            .filter_map(|(key, value)| Some(format!("        {key} = {}", value?))),
    );
    lines.push("    }".into());
    lines
}

/// A value, or a closure. Any further attempt gets the last value.
fn by_attempt(values: impl Iterator<Item = String>) -> Option<String> {
    match &Vec::from_iter(values)[..] {
        [] => None,
        [one] => Some(one.clone()),
        all => Some(format!(
            "{{ [{}][Math.min(task.attempt, {}) - 1] }}",
            all.join(", "),
            all.len()
        )),
    }
}

/// A regular expression for just this process, as it stands in a Groovy string.
fn selector(name: &str) -> String {
    let spelled = |letter: char| match u32::from(letter) {
        // A job's name has this for each colon.
        _ if letter == '_' => "[_:]".into(),
        _ if letter.is_alphanumeric() || letter == '-' => letter.into(),
        code @ ..=0xff => format!("\\\\x{code:02x}"),
        code => format!("\\\\x{{{code:x}}}"),
    };
    let rest = (name.len() >= LONGEST_NAME).then(|| String::from(".*"));
    name.chars().map(spelled).chain(rest).collect()
}
