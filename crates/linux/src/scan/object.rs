//! What identifies a shared memory object, and its size.

use std::fmt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};

use crate::procfs::number;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ObjectKey {
    File { device: u64, inode: u64 },
    SysV { id: u64 },
}

impl ObjectKey {
    pub fn device(self) -> Option<u64> {
        match self {
            Self::File { device, .. } => Some(device),
            Self::SysV { .. } => None,
        }
    }

    /// Reads what [`fmt::Display`] writes.
    pub fn parse(word: &[u8]) -> Option<Self> {
        let mut parts = word.split(|byte| *byte == b'-');
        match (parts.next()?, number(parts.next()?)?) {
            (b"sysv", id) => Some(Self::SysV { id }),
            (b"file", device) => Some(Self::File {
                device,
                inode: number(parts.next()?)?,
            }),
            _ => None,
        }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { device, inode } => write!(f, "file-{device}-{inode}"),
            Self::SysV { id } => write!(f, "sysv-{id}"),
        }
    }
}

/// What the kernel says of an object in a memory file system.
#[derive(Debug, Clone, Copy)]
pub struct ObjectStat {
    pub key: ObjectKey,
    /// The memory that is resident or swapped, mapped or not.
    pub bytes: u64,
    pub uid: u32,
    /// Unix time of the object's creation or, on kernels that do not keep that, of its last change.
    pub born_ms: u64,
    pub is_file: bool,
    pub is_folder: bool,
    /// Its group, or anyone, may write to it.
    pub is_open_to_others: bool,
}

impl ObjectStat {
    /// `None` unless the name is still this object's.
    pub fn named(name: &Path, key: ObjectKey) -> Option<Self> {
        Self::of(name, AtFlags::SYMLINK_NOFOLLOW).filter(|it| it.key == key)
    }

    /// `None` unless the link under /proc still leads to this object.
    pub fn linked(link: &Path, key: ObjectKey) -> Option<Self> {
        Self::of(link, AtFlags::empty()).filter(|it| it.key == key)
    }

    /// This never asks a network file system's server.
    pub fn of(path: &Path, flags: AtFlags) -> Option<Self> {
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
        let stat = statx(CWD, path, flags | AtFlags::STATX_DONT_SYNC, wanted).ok()?;
        let has_birth = StatxFlags::from_bits_retain(stat.stx_mask).contains(StatxFlags::BTIME);
        let born = if has_birth {
            stat.stx_btime
        } else {
            stat.stx_ctime
        };
        let kind = u32::from(stat.stx_mode) & libc::S_IFMT;
        Some(Self {
            key: ObjectKey::File {
                device: makedev(stat.stx_dev_major, stat.stx_dev_minor),
                inode: stat.stx_ino,
            },
            bytes: stat.stx_blocks * 512,
            uid: stat.stx_uid,
            born_ms: born.tv_sec.max(0) as u64 * 1000 + u64::from(born.tv_nsec) / 1_000_000,
            is_file: kind == libc::S_IFREG,
            is_folder: kind == libc::S_IFDIR,
            is_open_to_others: stat.stx_mode & 0o022 != 0,
        })
    }
}
