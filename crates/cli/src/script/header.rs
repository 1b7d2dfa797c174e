//! Finds a script's `#SBATCH` words where sbatch finds them: before its first command.

use std::ops::Range;

use anyhow::{Result, ensure};
use steptally_core::record::Request;
use steptally_slurm::command_line::{Given, Options};
use steptally_slurm::request;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
pub const DIRECTIVE: &[u8] = b"#SBATCH";

#[derive(Debug)]
pub struct Script {
    pub bytes: Vec<u8>,
    /// Each with its line break.
    pub lines: Vec<Range<usize>>,
    /// One for each component of a heterogeneous job.
    pub parts: Vec<ScriptPart>,
    /// The index of the line of the first command.
    pub header_lines: usize,
}

#[derive(Debug, Default)]
pub struct ScriptPart {
    pub words: Vec<Word>,
    pub options: Vec<Given>,
    other_options: Vec<(String, String)>,
    /// How many of the script's lines come before a new directive of this part.
    pub end_line: usize,
}

#[derive(Debug)]
pub struct Word {
    /// Without quotes and escapes.
    pub text: String,
    pub span: Range<usize>,
    pub line: usize,
}

impl AsRef<str> for Word {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl Script {
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        let mut at = if bytes.starts_with(BYTE_ORDER_MARK) {
            BYTE_ORDER_MARK.len()
        } else {
            0
        };
        let span_of = |line: &[u8]| {
            at += line.len();
            at - line.len()..at
        };
        let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
        let lines: Vec<_> = text
            .split_inclusive(|it| *it == b'\n')
            .map(span_of)
            .collect();
        let is_command = |it: &Range<usize>| {
            bytes[it.clone()]
                .trim_ascii()
                .first()
                .is_some_and(|it| *it != b'#')
        };
        let header_lines = lines.iter().position(is_command).unwrap_or(lines.len());
        // Python heeds that comment only on the first two lines.
        let second = lines[..header_lines].get(1).map(|it| &bytes[it.clone()]);
        let has_coding_line = second.is_some_and(|it| it.windows(6).any(|it| it == b"coding"));
        let mut parts = Vec::new();
        let mut part = ScriptPart {
            end_line: if has_coding_line {
                2
            } else {
                text.starts_with(b"#!").into()
            },
            ..ScriptPart::default()
        };
        for (line, span) in lines.iter().enumerate().take(header_lines) {
            if !bytes[span.clone()].starts_with(DIRECTIVE) {
                continue;
            }
            let mut words = words(&bytes, span.start + DIRECTIVE.len()..span.end, line)?;
            let is_separator =
                |it: &Word| ["hetjob", "packjob"].contains(&&*it.text.to_ascii_lowercase());
            if words.first().is_some_and(is_separator) {
                words.remove(0);
                parts.push(std::mem::take(&mut part));
            }
            part.words.extend(words);
            part.end_line = line + 1;
        }
        parts.push(part);
        for part in &mut parts {
            part.find_options()?;
        }
        Ok(Self {
            bytes,
            lines,
            parts,
            header_lines,
        })
    }

    pub fn line(&self, index: usize) -> &[u8] {
        &self.bytes[self.lines[index].clone()]
    }
}

impl ScriptPart {
    fn find_options(&mut self) -> Result<()> {
        let found = Options::among(&self.words);
        (self.options, self.other_options) = (found.resources, found.others);
        if let Some(stray) = self.words.get(found.word_count) {
            let (line, text) = (stray.line + 1, &stray.text);
            anyhow::bail!(
                "line {line} has {text:?}, which is neither an option nor a value; sbatch refuses that"
            );
        }
        Ok(())
    }

    pub fn request(&self) -> Request {
        let mut found = Request::default();
        for option in &self.options {
            request::set(&mut found, option.name, &option.value);
        }
        for (name, value) in &self.other_options {
            request::set(&mut found, name, value);
        }
        found
    }
}

/// sbatch knows quotes and backslashes, and takes any other `#` for the start of a comment.
fn words(bytes: &[u8], span: Range<usize>, line: usize) -> Result<Vec<Word>> {
    let mut words = Vec::new();
    let (mut text, mut start, mut quote, mut is_escaped) = (Vec::new(), None, None, false);
    let end = span.start + bytes[span.clone()].trim_ascii_end().len();
    for at in span.start..=end {
        let is_plain = quote.is_none() && !is_escaped;
        let byte = bytes
            .get(at)
            .copied()
            .filter(|it| at < end && !(is_plain && *it == b'#'));
        match byte.filter(|it| !(is_plain && it.is_ascii_whitespace())) {
            None => {
                words.extend(start.take().filter(|_| !text.is_empty()).map(|start| Word {
                    text: String::from_utf8_lossy(&std::mem::take(&mut text)).into_owned(),
                    span: start..at,
                    line,
                }));
                if byte.is_none() {
                    break;
                }
                continue;
            }
            Some(byte) if std::mem::take(&mut is_escaped) => text.push(byte),
            Some(b'\\') => is_escaped = true,
            Some(byte) if quote == Some(byte) => quote = None,
            Some(byte @ (b'"' | b'\'')) if quote.is_none() => quote = Some(byte),
            Some(byte) => text.push(byte),
        }
        start.get_or_insert(at);
    }
    ensure!(
        quote.is_none(),
        "line {} has a quote that is not closed; sbatch refuses that",
        line + 1
    );
    Ok(words)
}
