//! Adds records to a node's file, which passes through a line at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufWriter, Write};

use memchr::memmem;
use steptally_core::record::{self, Record};
use steptally_core::units::MIB;

use crate::error::{Refusal, StoreError};
use crate::folder::Folder;
use crate::record_file::RecordFile;

/// A delivery that ran out of time would be tried again by each later job on the node, and hold it
/// up. So it rewrites no more than this, whatever a user has put in the file.
const FULL_BYTES: u64 = 16 * MIB;

/// Merges into the first of the files `names` that has room. A full one stays as it is, and readers
/// take the latest checkpoint from any of them.
pub fn merge_into(
    folder: &Folder,
    names: impl Iterator<Item = String>,
    mode: u32,
    records: &[Record],
) -> Result<(), StoreError> {
    let records = record::latest(records.to_vec());
    let added_bytes: u64 = records.iter().map(|it| it.to_line().len() as u64).sum();
    for name in names {
        let old = match RecordFile::open(folder, &name) {
            Ok(Some(old)) if old.unread_bytes() + added_bytes > FULL_BYTES => continue,
            Err(error) if matches!(error.refusal(), Some(Refusal::LargeFile { .. })) => continue,
            other => other?,
        };
        // It parses little more than the checkpoints that it replaces.
        let parse_bytes = 2 * added_bytes + MIB / 4;
        let write = |out: &mut BufWriter<&File>| write_merged(old, &records, parse_bytes, out);
        return folder.replace_by(&name, mode, write);
    }
    Err(StoreError {
        path: folder.path.clone(),
        source: io::Error::other("all of this node's files are full"),
    })
}

/// Lines that we do not replace stay as they are, whatever release wrote them.
fn write_merged(
    old: Option<RecordFile>,
    new: &[Record],
    mut parse_bytes: u64,
    out: &mut impl Write,
) -> io::Result<()> {
    let progress = |it: &Record| (it.has_ended(), it.updated_ms());
    let places: BTreeMap<_, _> = (new.iter().enumerate())
        .map(|(place, it)| (it.key(), place))
        .collect();
    let mut is_outdated = vec![false; new.len()];
    let starts = BTreeSet::from_iter(new.iter().map(|it| it.started_ms));
    let start_key = memmem::Finder::new(r#""started_ms":"#);
    let start_of = |text: &[u8]| {
        let value = &text[start_key.find(text)? + start_key.needle().len()..];
        let digits = value.split(|it| !it.is_ascii_digit()).next()?;
        str::from_utf8(digits).ok()?.parse().ok()
    };
    let mut is_mid_line = false;
    if let Some(mut old) = old {
        while let Some(line) = old.next_line().map_err(|it| it.source)? {
            let may_match = line.refusal.is_none()
                && line.text.len() as u64 <= parse_bytes
                && start_of(line.text).is_some_and(|it| starts.contains(&it));
            if may_match {
                parse_bytes -= line.text.len() as u64;
                let stored = Record::outline_from_line(line.text).ok();
                match stored.and_then(|it| Some((*places.get(&it.key())?, progress(&it)))) {
                    Some((place, stored)) if progress(&new[place]) >= stored => continue,
                    Some((place, _)) => is_outdated[place] = true,
                    None => {}
                }
            }
            out.write_all(line.text)?;
            is_mid_line = !line.text.ends_with(b"\n");
        }
    }
    if is_mid_line {
        out.write_all(b"\n")?;
    }
    let mut current = new.iter().zip(is_outdated).filter(|it| !it.1);
    current.try_for_each(|(record, _)| out.write_all(record.to_line().as_bytes()))
}
