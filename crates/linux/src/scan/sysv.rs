//! SysV shared memory segments, which exist whether or not a process holds them.

use std::collections::HashMap;

use super::object::{ObjectKey, ObjectStat};
use crate::procfs::node::{SysVRow, sysv_rows};
use crate::root::Root;

#[derive(Debug, Clone, Copy)]
pub struct Segment {
    pub stat: ObjectStat,
    pub creator_pid: u32,
    /// `SHM_DEST`: the segment goes when the last process detaches.
    pub is_removed: bool,
}

pub fn sysv_segments(root: &Root) -> HashMap<ObjectKey, Segment> {
    let table = std::fs::read(root.proc("sysvipc/shm")).unwrap_or_default();
    let segment = |row: SysVRow| Segment {
        stat: ObjectStat {
            key: ObjectKey::SysV { id: row.id },
            bytes: row.bytes,
            uid: row.creator_uid,
            born_ms: row.changed_ms,
            is_file: false,
            is_folder: false,
            is_open_to_others: false,
        },
        creator_pid: row.creator_pid,
        is_removed: row.is_removed,
    };
    sysv_rows(&table)
        .map(segment)
        .map(|it| (it.stat.key, it))
        .collect()
}
