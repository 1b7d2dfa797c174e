//! The file in `trace=` that a step's trace goes to.

use std::path::PathBuf;

use steptally_core::record::Record;
use steptally_linux::sys::with_steady_identity;
use steptally_sampler::OpenTrace;
use steptally_store::{file_name, new_private_file};

/// Only root may read the file, as it shows where the stacks of setuid programs are.
pub fn opener(folder: PathBuf, record: &Record) -> OpenTrace {
    let Record {
        job,
        step,
        started_ms,
        ..
    } = record;
    let node = file_name(&record.node);
    let name = format!("{}.{step}.{node}.{started_ms}.trace", job.job_id);
    Box::new(move || {
        let place = folder
            .parent()
            .zip(folder.file_name().and_then(|it| it.to_str()));
        let (parent, last) = place.ok_or("trace= must end in a folder's name")?;
        with_steady_identity(|| new_private_file(parent, last, &name))
            .map_err(|error| format!("cannot write to {error}"))
    })
}
