//! One file of records, read a line at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Take};
use std::path::PathBuf;

use steptally_core::record::Record;
use steptally_core::report::weight_bytes;

use crate::error::{Refusal, StoreError};
use crate::folder::Folder;
use crate::guard::check_line;
use crate::limits::{BAD_LINES, FILE_BYTES, LINE_BYTES};

pub struct RecordFile {
    reader: BufReader<Take<File>>,
    path: PathBuf,
    line: Vec<u8>,
    number: usize,
}

/// A line with its end, or a piece of one that is too long.
pub struct Line<'a> {
    pub text: &'a [u8],
    pub number: usize,
    /// Why it must not be parsed.
    pub refusal: Option<Refusal>,
}

impl RecordFile {
    /// `None` if there is no such file.
    pub fn open(folder: &Folder, name: &str) -> Result<Option<Self>, StoreError> {
        let path = folder.path.join(name);
        match folder.plain_file(name)? {
            Some((_, bytes)) if bytes > FILE_BYTES => {
                Err(StoreError::refused(path, Refusal::LargeFile { bytes }))
            }
            // Its owner may add to it while we read.
            found => Ok(found.map(|(file, bytes)| Self {
                reader: BufReader::with_capacity(64 << 10, file.take(bytes)),
                path,
                line: Vec::new(),
                number: 0,
            })),
        }
    }

    pub fn unread_bytes(&self) -> u64 {
        self.reader.get_ref().limit()
    }

    pub fn next_line(&mut self) -> Result<Option<Line<'_>>, StoreError> {
        let is_continued = self.line.last().is_some_and(|it| *it != b'\n');
        self.line.clear();
        let mut piece = self.reader.by_ref().take(LINE_BYTES + 1);
        if let Err(source) = piece.read_until(b'\n', &mut self.line) {
            let path = self.path.clone();
            return Err(StoreError { path, source });
        }
        self.number += usize::from(!is_continued);
        let (text, number) = (&self.line[..], self.number);
        let refusal = match is_continued {
            true => Some(Refusal::LongLine { line: number }),
            false => check_line(text, number).err(),
        };
        Ok((!text.is_empty()).then_some(Line {
            text,
            number,
            refusal,
        }))
    }

    /// Passes on records until `take` returns false. A file is one problem, however many of its
    /// lines are bad, and its good lines still count.
    pub fn read(
        mut self,
        parse: impl Fn(&[u8]) -> Result<Record, String>,
        mut take: impl FnMut(Record, u64) -> bool,
    ) -> Result<(), StoreError> {
        let (mut problem, mut good, mut bad) = (None, 0, 0);
        while bad < BAD_LINES
            && let Some(line) = self.next_line()?
        {
            let parsed = match line.refusal {
                Some(refusal) => Err(io::Error::other(refusal)),
                None if line.text.trim_ascii().is_empty() => continue,
                None => parse(line.text)
                    .map_err(|it| io::Error::other(format!("line {}: {}", line.number, brief(it)))),
            };
            match parsed {
                Ok(mut record) => {
                    good += 1;
                    record.timeline.shrink_to_fit();
                    record.tasks.shrink_to_fit();
                    record.commands.shrink_to_fit();
                    let bytes = weight_bytes(&record, line.text.len());
                    if !take(record, bytes) {
                        break;
                    }
                }
                Err(error) => {
                    bad += 1;
                    problem.get_or_insert(error);
                }
            }
        }
        let path = self.path;
        let problem = problem.or_else(|| (good == 0).then(|| io::Error::other("it is empty")));
        problem.map_or(Ok(()), |source| Err(StoreError { path, source }))
    }
}

/// The parser quotes the value that it stumbled on, which may be megabytes long.
fn brief(mut message: String) -> String {
    const LONGEST: usize = 300;
    if let Some((end, _)) = message.char_indices().nth(LONGEST) {
        message = format!("{}...", &message[..end]);
    }
    message
}
