//! The shared memory objects that one process has open or mapped.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};

use crate::procfs::maps::Mapping;
use crate::procfs::mounts::Mount;
use crate::procfs::{kib, numbered_entries, values};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    File { device: u64, inode: u64 },
    SysV { id: u64 },
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { device, inode } => write!(f, "file-{device}-{inode}"),
            Self::SysV { id } => write!(f, "sysv-{id}"),
        }
    }
}

/// What the kernel says of an object in a memory file system.
#[derive(Debug, Clone, Copy)]
pub struct Facts {
    pub key: Key,
    /// Resident or swapped, mapped or not.
    pub bytes: u64,
    pub uid: u32,
    /// Unix time of its creation or, on kernels that do not keep that, of its last change.
    pub born_ms: u64,
    pub is_file: bool,
    pub is_folder: bool,
}

impl Facts {
    /// Never asks a network file system's server.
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
            key: Key::File {
                device: makedev(stat.stx_dev_major, stat.stx_dev_minor),
                inode: stat.stx_ino,
            },
            bytes: stat.stx_blocks * 512,
            uid: stat.stx_uid,
            born_ms: born.tv_sec.max(0) as u64 * 1000 + u64::from(born.tv_nsec) / 1_000_000,
            is_file: kind == libc::S_IFREG,
            is_folder: kind == libc::S_IFDIR,
        })
    }
}

#[derive(Debug, Clone)]
pub struct Holding {
    pub key: Key,
    /// A link under /proc through which the object can be measured.
    pub link: PathBuf,
    /// Its own name, if it is a file that may outlast its holders.
    pub name: Option<PathBuf>,
    pub is_hugetlb: bool,
    pub is_writable: bool,
    /// For a mapping. It stands in for the link where the kernel denies us that.
    pub mapped: Option<Mapped>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Mapped {
    pub resident_bytes: u64,
    pub proportional_bytes: u64,
    /// The end of the mapped range within the object.
    pub extent_bytes: u64,
}

/// Files that it has open for writing. One that it only reads is somebody else's.
pub fn open_files(thread: u32, mounts: &[Mount]) -> Vec<Holding> {
    let folder = PathBuf::from(format!("/proc/{thread}/fd"));
    let holding = |fd: u32| {
        let link = folder.join(fd.to_string());
        let target = std::fs::read_link(&link).ok()?;
        let is_memfd = target.as_os_str().as_bytes().starts_with(b"/memfd:");
        let is_shm = target.starts_with("/dev/shm");
        if !(is_memfd || is_shm || mounts.iter().any(|it| target.starts_with(&it.point))) {
            return None;
        }
        let is_writable = std::fs::symlink_metadata(&link).ok()?.mode() & libc::S_IWUSR != 0;
        let key = Facts::of(&link, AtFlags::empty())
            .filter(|it| it.is_file && is_writable)?
            .key;
        let is_mounted = mounts
            .iter()
            .any(|it| matches!(key, Key::File { device, .. } if device == it.device));
        (is_memfd || is_shm || is_mounted).then(|| Holding {
            key,
            is_hugetlb: is_hugetlb(&link),
            is_writable,
            link,
            name: Some(target).filter(|_| !is_memfd),
            mapped: None,
        })
    };
    numbered_entries(&folder).filter_map(holding).collect()
}

/// Reads `maps`, and the far dearer `smaps` only if the links are denied to us and it has
/// touched some of these pages.
pub fn mappings(thread: u32, has_touched: bool, mounts: &[Mount]) -> Vec<Holding> {
    let holdings = read_mappings(thread, "maps", mounts);
    let is_denied = |it: &Holding| Facts::of(&it.link, AtFlags::empty()).is_none();
    if has_touched && holdings.first().is_some_and(is_denied) {
        read_mappings(thread, "smaps", mounts)
    } else {
        holdings
    }
}

fn read_mappings(thread: u32, file: &str, mounts: &[Mount]) -> Vec<Holding> {
    let lines =
        File::open(format!("/proc/{thread}/{file}")).map(|it| BufReader::new(it).split(b'\n'));
    let mut holdings: Vec<Holding> = Vec::new();
    let mut is_in_object = false;
    for line in lines.into_iter().flatten().map_while(Result::ok) {
        if let Some(mapping) = Mapping::parse(&line) {
            let holding = shared_object(thread, &mapping, mounts);
            is_in_object = holding.is_some();
            holdings.extend(holding);
        } else if let Some(holding) = holdings.last_mut().filter(|_| is_in_object) {
            let [rss, pss, shared, private] =
                values(&line, ["Rss", "Pss", "Shared_Hugetlb", "Private_Hugetlb"]).map(kib);
            let mapped = holding.mapped.get_or_insert_default();
            mapped.resident_bytes += rss + shared + private;
            mapped.proportional_bytes += pss + private;
            holding.is_hugetlb |= shared + private > 0;
        }
    }
    holdings
}

fn shared_object(thread: u32, mapping: &Mapping<'_>, mounts: &[Mount]) -> Option<Holding> {
    const NAMELESS: [&[u8]; 5] = [
        b"/SYSV",
        b"/memfd:",
        b"/dev/zero",
        b"/anon_hugepage",
        b"[anon_shmem:",
    ];
    let is_nameless = NAMELESS
        .iter()
        .any(|prefix| mapping.path.starts_with(prefix));
    let is_named = mapping.path.starts_with(b"/dev/shm/")
        || mounts.iter().any(|it| it.device == mapping.device);
    if !mapping.is_shared || !(is_nameless || is_named) {
        return None;
    }
    let link = PathBuf::from(format!(
        "/proc/{thread}/map_files/{:x}-{:x}",
        mapping.start, mapping.end
    ));
    Some(Holding {
        key: match mapping.path {
            path if path.starts_with(b"/SYSV") => Key::SysV { id: mapping.inode },
            _ => Key::File {
                device: mapping.device,
                inode: mapping.inode,
            },
        },
        name: (!is_nameless).then(|| std::ffi::OsStr::from_bytes(mapping.path).into()),
        is_hugetlb: is_hugetlb(&link),
        is_writable: mapping.is_writable,
        link,
        mapped: Some(Mapped {
            extent_bytes: mapping.offset.saturating_add(mapping.end - mapping.start),
            ..Mapped::default()
        }),
    })
}

fn is_hugetlb(link: &Path) -> bool {
    const HUGETLBFS_MAGIC: u32 = 0x9584_58f6;
    rustix::fs::statfs(link).is_ok_and(|it| it.f_type as u32 == HUGETLBFS_MAGIC)
}
