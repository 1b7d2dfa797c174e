//! A report as JSON with all its records, even where memory holds only some of them.
//!
//! Records are stored by node and printed by step, so a large job's pass through a temporary file.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use steptally_core::report::{Folded, Report};

use crate::print::print_json;

/// An entry begins with its length, and the place of its step's previous entry.
const HEADER_BYTES: u64 = 16;

/// `document` has the fields of `report` at its top level.
pub fn print(document: &impl Serialize, report: &Report) -> Result<()> {
    let Some(folded) = &report.folded else {
        return print_json(document);
    };
    let sorted = RecordsByStep::of(report, folded).with_context(|| {
        let folder = std::env::temp_dir();
        let folder = folder.display();
        format!("cannot sort this large job's records in {folder} (TMPDIR names another folder)")
    })?;
    let mut due = report.steps.iter().zip(&sorted.steps);
    ensure!(
        due.all(|(step, chain)| chain.count >= step.nodes_heard()),
        "some of the job's records went away while they were being read"
    );
    let mut splicer = Splicer {
        out: BufWriter::new(io::stdout().lock()),
        sorted,
        line: Vec::new(),
        place: Place::Outside,
        next_step: 0,
    };
    serde_json::to_writer_pretty(&mut splicer, document).map_err(io::Error::from)?;
    writeln!(splicer)?;
    Ok(splicer.flush()?)
}

struct RecordsByStep {
    file: File,
    /// In the order of the report's steps.
    steps: Vec<Chain>,
}

/// A step's entries in the file.
#[derive(Debug, Clone, Copy, Default)]
struct Chain {
    last: u64,
    count: usize,
}

impl RecordsByStep {
    fn of(report: &Report, folded: &Folded) -> Result<Self> {
        let names = report.steps.iter().enumerate();
        let indices: HashMap<&str, usize> = names.map(|(at, it)| (&it.step[..], at)).collect();
        let mut steps = vec![Chain::default(); report.steps.len()];
        let mut out = BufWriter::new(tempfile::tempfile()?);
        let (mut end, mut written) = (0, Ok(()));
        folded.each_record(|record| {
            // A running job may have begun further steps since the report was made.
            let Some(index) = indices.get(&record.step[..]).filter(|_| written.is_ok()) else {
                return;
            };
            let (chain, line) = (&mut steps[*index], record.to_line());
            let text = line.trim_end().as_bytes();
            let (length, previous) = ((text.len() as u64).to_le_bytes(), chain.last.to_le_bytes());
            written = out.write_all(&[&length, &previous, text].concat());
            (chain.last, chain.count) = (end, chain.count + 1);
            end += HEADER_BYTES + text.len() as u64;
        })?;
        written?;
        let file = out.into_inner()?;
        Ok(Self { file, steps })
    }

    /// One record to a line.
    fn write(&self, step: usize, out: &mut impl Write) -> io::Result<()> {
        let Chain { mut last, count } = self.steps[step];
        let mut entries = Vec::new();
        for _ in 0..count {
            let mut header = [[0; 8]; 2];
            self.file.read_exact_at(header.as_flattened_mut(), last)?;
            let [length, previous] = header.map(u64::from_le_bytes);
            entries.push((last + HEADER_BYTES, length as usize));
            last = previous;
        }
        while let Some((start, length)) = entries.pop() {
            let mut text = vec![0; length];
            self.file.read_exact_at(&mut text, start)?;
            let end = if entries.is_empty() { "\n" } else { ",\n" };
            out.write_all(&[b"        ", &text[..], end.as_bytes()].concat())?;
        }
        Ok(())
    }
}

/// Passes on indented JSON, with the content of each `steps[].nodes` replaced. A string holds no
/// line break, so a line's indentation tells how deep it is.
struct Splicer<W> {
    out: W,
    sorted: RecordsByStep,
    line: Vec<u8>,
    place: Place,
    next_step: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Outside,
    InSteps,
    InNodes,
}

impl<W: Write> Splicer<W> {
    fn end_line(&mut self) -> io::Result<()> {
        let before = self.place;
        self.place = match (before, &self.line[..]) {
            (Place::Outside, b"  \"steps\": [\n") => Place::InSteps,
            (Place::InSteps, b"      \"nodes\": [\n") => Place::InNodes,
            (Place::InSteps, b"  ]\n" | b"  ],\n") => Place::Outside,
            (Place::InNodes, b"      ]\n" | b"      ],\n") => Place::InSteps,
            _ => before,
        };
        if before != Place::InNodes || self.place != Place::InNodes {
            self.out.write_all(&self.line)?;
        }
        if before != Place::InNodes && self.place == Place::InNodes {
            self.sorted.write(self.next_step, &mut self.out)?;
            self.next_step += 1;
        }
        self.line.clear();
        Ok(())
    }
}

impl<W: Write> Write for Splicer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.split_inclusive(|it| *it == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                self.end_line()?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
