//! How far a process has come in a file.

use crate::procfs::values;
use crate::root::Root;

/// Where a descriptor that is open for writing stands.
#[derive(Debug, Clone, Copy, Default)]
pub struct Position {
    pub offset_bytes: u64,
    /// What its process has read from anywhere, if reads move this descriptor too.
    pub read_bytes: u64,
}

impl Position {
    pub fn read(root: &Root, thread: u32, fd: u32, is_readable: bool) -> Option<Self> {
        let value = |file: &str, key| {
            let text = std::fs::read(root.process(thread, file)).ok()?;
            let [value] = values(&text, [key]);
            value
        };
        let offset_bytes = value(&format!("fdinfo/{fd}"), "pos")?;
        let read_bytes = match is_readable && offset_bytes > 0 {
            true => value("io", "rchar")?,
            false => 0,
        };
        Some(Self {
            offset_bytes,
            read_bytes,
        })
    }
}
