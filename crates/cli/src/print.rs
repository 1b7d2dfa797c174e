//! Text and JSON on standard output. A closed pipe is an error here, never a panic.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::terminal::wrap;

pub fn print_json(value: &impl Serialize) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut out, value).map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

pub fn print_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for line in lines {
        writeln!(out, "{}", line.as_ref())?;
    }
    Ok(out.flush()?)
}

/// `-` is standard output.
pub fn write_page(path: &Path, page: &str) -> Result<()> {
    match path == Path::new("-") {
        true => print_lines([page]),
        false => std::fs::write(path, page)
            .with_context(|| format!("cannot write to {}", path.display())),
    }
}

/// Prints the sections that are not empty, with an empty line between them.
pub fn print_sections(sections: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let filled: Vec<_> = sections.into_iter().filter(|it| !it.is_empty()).collect();
    print_lines(filled.join(&String::new()))
}

pub fn labelled(rows: Vec<(&str, String)>) -> Vec<String> {
    const WIDTH: usize = 13;
    let row =
        |(label, text): (&str, String)| wrap(&format!("{label:WIDTH$}"), &" ".repeat(WIDTH), &text);
    rows.into_iter().flat_map(row).collect()
}

pub fn sentence(text: &str) -> String {
    // The name of a setting keeps its case.
    let is_name = text
        .split(' ')
        .next()
        .is_some_and(|word| word.contains(['.', '_']));
    let mut letters = text.chars();
    let first = letters
        .next()
        .map(|it| if is_name { it } else { it.to_ascii_uppercase() });
    first.into_iter().chain(letters).chain(['.']).collect()
}
