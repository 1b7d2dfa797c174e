//! Where a large job's records come from, and how much of them may stay in memory.

use std::fmt::Debug;
use std::io;
use std::panic::RefUnwindSafe;

use crate::record::Record;
use crate::report::weight::weight_bytes;

/// The records of one job, which can be gone through more than once.
pub trait NodeRecords: Debug + Send + Sync + RefUnwindSafe {
    /// Passes on all the records of one node at a time, in order of the nodes' names.
    fn each_node(
        &self,
        detail: Detail,
        each: &mut dyn FnMut(Vec<Record>) -> Result<(), TooHeavy>,
    ) -> Result<(), TooHeavy>;

    /// The most memory that what is kept of them may take.
    fn memory_bytes(&self) -> u64;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// What [`Record::outline_from_line`] gives will do.
    Outline,
    Whole,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the job's records would take more memory than the limit")]
pub struct TooHeavy;

/// The memory that is left for what is kept.
pub(super) struct Budget(pub u64);

impl Budget {
    pub fn spend(&mut self, bytes: u64) -> Result<(), TooHeavy> {
        self.0 = self.0.checked_sub(bytes).ok_or(TooHeavy)?;
        Ok(())
    }

    /// For an entry in a table of totals.
    pub fn spend_on_entry(&mut self, name: &str) -> Result<(), TooHeavy> {
        self.spend(400 + 2 * name.len() as u64)
    }

    /// Returns what the record cost.
    pub fn spend_on(&mut self, record: &mut Record) -> Result<u64, TooHeavy> {
        // These hold no text, and are most of the JSON.
        let tasks = std::mem::take(&mut record.tasks);
        let timeline = std::mem::take(&mut record.timeline);
        let mut text = ByteCount(0);
        let _ = serde_json::to_writer(&mut text, record);
        (record.tasks, record.timeline) = (tasks, timeline);
        let bytes = weight_bytes(record, text.0);
        self.spend(bytes).map(|()| bytes)
    }
}

struct ByteCount(usize);

impl io::Write for ByteCount {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
