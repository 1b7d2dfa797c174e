//! Applies advice to a script's header.

use std::ops::Range;

use steptally_core::gpu_allocation::is_for_gpus;
use steptally_core::record::MemoryUnit;
use steptally_slurm::command_line::Given;

use super::header::{DIRECTIVE, Script, ScriptPart};

/// What to do to one part of a script.
#[derive(Debug, Clone, Default)]
pub struct Change {
    /// Such as `--mem=1G`.
    pub options: Vec<String>,
    /// Such as `--ntasks-per-node`.
    pub remove: Vec<String>,
}

impl Change {
    /// Adds those of these options that it does not itself set or drop.
    pub fn keep(&mut self, options: Vec<String>) {
        let as_they_were = Self {
            options,
            remove: Vec::new(),
        };
        let kept = (as_they_were.values())
            .filter(|(name, _)| self.value_of(name).is_none() && !self.removes(name));
        let kept = Vec::from_iter(kept.map(|(name, value)| format!("--{name}={value}")));
        self.options.extend(kept);
    }

    fn values(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.options.iter()).filter_map(|it| it.strip_prefix("--")?.split_once('='))
    }

    fn value_of(&self, name: &str) -> Option<&str> {
        self.values().find(|it| it.0 == name).map(|it| it.1)
    }

    /// The forms of memory exclude each other, and so do those of CPUs.
    fn removes(&self, name: &str) -> bool {
        let groups = [
            &MemoryUnit::ALL.map(MemoryUnit::name)[..],
            &["cpus-per-task", "cpus-per-gpu"],
        ];
        let is_replaced = |group: &&[&str]| {
            group.contains(&name)
                && self
                    .values()
                    .any(|it| it.0 != name && group.contains(&it.0))
        };
        groups.iter().any(is_replaced)
            || self
                .remove
                .iter()
                .any(|it| it.strip_prefix("--") == Some(name))
    }
}

/// A span of the script, and what takes its place.
type Edit = (Range<usize>, String);

/// The new script, and a remark on each part that had to stay as it is.
pub fn rewrite(script: &Script, changes: &[Change]) -> (Vec<u8>, Vec<String>) {
    let (mut edits, mut remarks) = (Vec::new(), Vec::new());
    for (part, change) in script.parts.iter().zip(changes) {
        match obstacle(script, part, change) {
            Some(obstacle) => remarks.push(format!(
                "{obstacle}. The options belong together, so none is changed; the advice is {}",
                change.options.join(" ")
            )),
            None => edits.extend(part_edits(script, part, change)),
        }
    }
    edits.sort_by_key(|(span, _)| (span.start, span.end));
    let (mut bytes, mut copied) = (Vec::new(), 0);
    for (span, text) in edits {
        bytes.extend(&script.bytes[copied..span.start]);
        bytes.extend(text.as_bytes());
        copied = span.end;
    }
    bytes.extend(&script.bytes[copied..]);
    (bytes, remarks)
}

fn obstacle(script: &Script, part: &ScriptPart, change: &Change) -> Option<String> {
    let is_touched = |it: &&Given| change.value_of(it.name).is_some() || change.removes(it.name);
    let is_plain = |it: char| it.is_ascii_alphanumeric() || ":-.".contains(it);
    let is_figure =
        |it: &str| it.chars().all(is_plain) && it.starts_with(|it: char| it.is_ascii_digit());
    let is_endless =
        |it: &str| ["unlimited", "infinite", "-1"].contains(&&*it.to_ascii_lowercase());
    // Such as `gpu`, `a100:2` or `gpu:2,tmp:10G`.
    let is_gres = |item: &str| {
        let count = item.rsplit(':').next().unwrap_or_default();
        item.chars().all(|it| is_plain(it) || "_/".contains(it))
            && (is_figure(count) || !count.contains(char::is_uppercase) && item.starts_with("gpu"))
    };
    let is_literal = |it: &Given| match is_for_gpus(it.name) {
        true => it.value.split(',').all(is_gres),
        false => is_figure(&it.value) || is_endless(&it.value),
    };
    let mut touched = part.options.iter().filter(is_touched);
    if let Some(option) = touched.find(|it| !is_literal(it)) {
        let (line, value) = (part.words[option.word].line + 1, &option.value);
        return Some(format!(
            "line {line}: --{} is {value:?}, which something else fills in",
            option.name
        ));
    }
    let is_memory = |name: &str| MemoryUnit::named(name).is_some();
    let form = change.values().map(|it| it.0).find(|it| is_memory(it));
    let others = script.parts.iter().filter(|it| !std::ptr::eq(*it, part));
    let mut of_others = others.flat_map(|it| &it.options).map(|it| it.name);
    if let Some(other) = of_others.find(|it| is_memory(it) && form.is_some_and(|form| form != *it))
    {
        return Some(format!(
            "another part has --{other}, and sbatch takes only one way of asking for memory in a script"
        ));
    }
    // sbatch reads these after its own, so they would win.
    let is_foreign = |index: &usize| {
        let line = String::from_utf8_lossy(script.line(*index));
        let has_any = |flags: &[&str]| {
            line.split_whitespace()
                .any(|word| flags.iter().any(|it| word.starts_with(it)))
        };
        line.starts_with("#PBS") && has_any(&["-l"])
            || line.starts_with("#BSUB") && has_any(&["-n", "-M", "-W"])
    };
    let heeds_foreign =
        !change.options.is_empty() && part.words.iter().all(|it| it.text != "--ignore-pbs");
    let line = (0..script.header_lines)
        .find(is_foreign)
        .filter(|_| heeds_foreign)?;
    Some(format!(
        "line {} asks for resources in another scheduler's terms, which sbatch heeds",
        line + 1
    ))
}

fn part_edits(script: &Script, part: &ScriptPart, change: &Change) -> Vec<Edit> {
    let mut edits = Vec::new();
    let mut is_dropped = vec![false; part.words.len()];
    for option in &part.options {
        let last = option.word + usize::from(option.has_own_word);
        if let Some(value) = change.value_of(option.name) {
            let lead = if option.has_own_word {
                ""
            } else {
                &option.lead
            };
            edits.push((part.words[last].span.clone(), format!("{lead}{value}")));
        } else if change.removes(option.name) {
            is_dropped[option.word..=last].fill(true);
            // Other letters may share its word, as in -HN2.
            if !option.lead.starts_with("--") && option.lead.len() > 2 {
                is_dropped[option.word] = false;
                let letters = &option.lead[..option.lead.len() - 1];
                edits.push((part.words[option.word].span.clone(), letters.into()));
            }
        }
    }
    let marked: Vec<_> = part.words.iter().zip(is_dropped).collect();
    for on_line in marked.chunk_by(|a, b| a.0.line == b.0.line) {
        let line = script.lines[on_line[0].0.line].clone();
        let before = script.bytes[line.start..on_line[0].0.span.start].trim_ascii_end();
        let after = &script.bytes[on_line[on_line.len() - 1].0.span.end..line.end];
        if before == DIRECTIVE && after.trim_ascii().is_empty() && on_line.iter().all(|it| it.1) {
            edits.push((line, String::new()));
            continue;
        }
        for (word, _) in on_line.iter().filter(|it| it.1) {
            let start = script.bytes[..word.span.start].trim_ascii_end().len();
            edits.push((start..word.span.end, String::new()));
        }
    }
    edits.extend(new_lines(script, part, change));
    edits
}

fn new_lines(script: &Script, part: &ScriptPart, change: &Change) -> Option<Edit> {
    let line_break = if script.line(0).ends_with(b"\r\n") {
        "\r\n"
    } else {
        "\n"
    };
    let missing =
        (change.values()).filter(|(name, _)| part.options.iter().all(|it| it.name != *name));
    let text: String = missing
        .map(|(name, value)| format!("#SBATCH --{name}={value}{line_break}"))
        .collect();
    let at = (script.lines.get(part.end_line)).map_or(script.bytes.len(), |it| it.start);
    let lacks_break = part.end_line > 0 && !script.bytes[..at].ends_with(b"\n");
    (!text.is_empty()).then(|| {
        (
            at..at,
            if lacks_break {
                format!("{line_break}{text}")
            } else {
                text
            },
        )
    })
}
