//! Holds what is read to the limits.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Refusal, StoreError};
use crate::limits::{LINE_BYTES, LINE_OBJECTS, LINE_VALUES};

/// The memory that parsed records may take, shared by the threads that read them.
#[derive(Debug)]
pub struct Room {
    limit_bytes: u64,
    taken_bytes: AtomicU64,
}

impl Room {
    pub fn new(limit_bytes: u64) -> Self {
        Self {
            limit_bytes,
            taken_bytes: AtomicU64::new(0),
        }
    }

    /// Returns whether it fitted.
    pub fn take(&self, bytes: u64) -> bool {
        self.taken_bytes.fetch_add(bytes, Ordering::Relaxed);
        !self.is_overrun()
    }

    pub fn refusal(&self, path: PathBuf) -> StoreError {
        let limit_bytes = self.limit_bytes;
        StoreError::refused(path, Refusal::HeavyJob { limit_bytes })
    }

    pub fn is_overrun(&self) -> bool {
        self.taken_bytes.load(Ordering::Relaxed) > self.limit_bytes
    }
}

/// Refuses a line that would swell when parsed: `{}` is two bytes that become a whole structure.
pub fn check_line(text: &[u8], line: usize) -> Result<(), Refusal> {
    let is_crowded = || {
        memchr::memchr2_iter(b'{', b'[', text).count() > LINE_OBJECTS
            || memchr::memchr_iter(b',', text).count() > LINE_VALUES
    };
    if text.len() as u64 > LINE_BYTES {
        Err(Refusal::LongLine { line })
    } else if text.len() > LINE_OBJECTS && is_crowded() {
        Err(Refusal::CrowdedLine { line })
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use steptally_core::record::{Cpu, Io, Record, Task};
    use steptally_core::units::GIB;

    use super::*;

    #[test]
    fn the_most_tasks_that_slurm_starts_on_a_node_fit_in_a_line() {
        let task = Task {
            task: 1_000_000,
            count: 100_000,
            cpu: Cpu {
                user_seconds: 1_000_000.001,
                system_seconds: 100_000.001,
            },
            largest_bytes: 100 * GIB,
            peak_share_bytes: 100 * GIB,
            io: Io {
                read_bytes: 1000 * GIB,
                write_bytes: 1000 * GIB,
            },
            exit_code: Some(100),
            signal: None,
        };
        let record = Record {
            tasks: vec![task; 65_533],
            ..Record::default()
        };
        assert_eq!(check_line(record.to_line().as_bytes(), 1), Ok(()));
    }

    #[test]
    fn a_short_line_of_very_many_parts_is_refused() {
        for text in ["{},".repeat(300_000), "\"\",".repeat(1_100_000)] {
            let refusal = Refusal::CrowdedLine { line: 3 };
            assert_eq!(check_line(text.as_bytes(), 3), Err(refusal));
        }
    }
}
