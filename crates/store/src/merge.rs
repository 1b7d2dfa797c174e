//! Adds records to a node's file, which passes through a line at a time.

use std::collections::BTreeMap;
use std::io::{self, Write};

use steptally_core::record::{self, Record};

use crate::error::{Refusal, StoreError};
use crate::folder::Folder;
use crate::limits::{BAD_LINES, FILE_BYTES};
use crate::record_file::RecordFile;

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
            Ok(Some(old)) if old.unread_bytes() + added_bytes >= FILE_BYTES => continue,
            Err(error) if matches!(error.refusal(), Some(Refusal::LargeFile { .. })) => continue,
            other => other?,
        };
        return folder.replace_by(&name, mode, |out| write_merged(old, &records, out));
    }
    Err(StoreError {
        path: folder.path.clone(),
        source: io::Error::other("all of this node's files are full"),
    })
}

/// Lines that we do not replace stay as they are, whatever release wrote them.
fn write_merged(old: Option<RecordFile>, new: &[Record], out: &mut impl Write) -> io::Result<()> {
    let progress = |it: &Record| (it.has_ended(), it.updated_ms());
    let places: BTreeMap<_, _> = (new.iter().enumerate())
        .map(|(place, it)| (it.key(), place))
        .collect();
    let mut is_outdated = vec![false; new.len()];
    let (mut bad, mut is_mid_line) = (0, false);
    if let Some(mut old) = old {
        while let Some(line) = old.next_line().map_err(|it| it.source)? {
            let may_parse = line.refusal.is_none() && bad < BAD_LINES;
            match may_parse.then(|| Record::outline_from_line(line.text)) {
                Some(Ok(stored)) => match places.get(&stored.key()) {
                    Some(&place) if progress(&new[place]) >= progress(&stored) => continue,
                    Some(&place) => is_outdated[place] = true,
                    None => {}
                },
                _ => bad += 1,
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
