//! The file in `trace=` that a step's trace goes to.

use std::fs::{DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use steptally_core::record::Record;
use steptally_sampler::OpenTrace;
use steptally_store::file_name;

/// Only root may read the file, as it shows where the stacks of setuid programs are.
pub fn opener(folder: PathBuf, record: &Record) -> OpenTrace {
    let Record {
        job,
        step,
        started_ms,
        ..
    } = record;
    let node = file_name(&record.node);
    let path = folder.join(format!("{}.{step}.{node}.{started_ms}.trace", job.job_id));
    Box::new(move || {
        (DirBuilder::new().recursive(true).mode(0o700).create(folder))
            .and_then(|()| {
                OpenOptions::new()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(&path)
            })
            .map_err(|error| format!("cannot write to {}: {error}", path.display()))
    })
}
