//! The shared memory objects that one process has open or mapped.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;
use steptally_accounting::memory::Hold;

use super::object::{ObjectKey, ObjectStat};
use super::position::Position;
use crate::procfs::maps::Mapping;
use crate::procfs::mounts::Mount;
use crate::procfs::{kib, number, numbered_entries, values};
use crate::root::Root;

#[derive(Debug, Default)]
pub struct Holdings {
    pub objects: Vec<Holding>,
    /// The inodes of its sockets.
    pub sockets: Vec<u64>,
    /// What its faults can have made. Read only if it maps an object for writing.
    pub faulted_bytes: u64,
}

/// One descriptor or mapping of an object.
#[derive(Debug, Clone)]
pub struct Holding {
    pub key: ObjectKey,
    pub thread: u32,
    /// A link under /proc through which the object can be measured.
    pub link: PathBuf,
    /// The object's own name, if it is a file that may outlast its holders.
    pub name: Option<PathBuf>,
    pub is_hugetlb: bool,
    pub is_anonymous: bool,
    pub hold: Hold,
    /// The figures of a mapping. They stand in for the link where the kernel denies us that.
    pub mapped: Option<Mapped>,
    pub position: Option<Position>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Mapped {
    pub resident_bytes: u64,
    pub proportional_bytes: u64,
    /// The end of the mapped range within the object.
    pub extent_bytes: u64,
}

/// A process's sockets, and the files that it has open for writing. A file that it only reads is somebody else's.
pub fn open_files(root: &Root, thread: u32, mounts: &[Mount]) -> Holdings {
    let mut sockets = Vec::new();
    let (folder, shm) = (root.process(thread, "fd"), root.dev("shm"));
    let holding = |fd: u32| {
        let link = folder.join(fd.to_string());
        let target = std::fs::read_link(&link).ok()?;
        if let Some(rest) = target.as_os_str().as_bytes().strip_prefix(b"socket:[") {
            sockets.extend(rest.strip_suffix(b"]").and_then(number));
            return None;
        }
        let is_memfd = target.as_os_str().as_bytes().starts_with(b"/memfd:");
        let is_shm = target.starts_with(&shm);
        if !(is_memfd || is_shm || mounts.iter().any(|it| target.starts_with(&it.point))) {
            return None;
        }
        let mode = std::fs::symlink_metadata(&link).ok()?.mode();
        let (is_readable, is_writable) = (mode & libc::S_IRUSR != 0, mode & libc::S_IWUSR != 0);
        let key = ObjectStat::of(&link, AtFlags::empty())
            .filter(|it| it.is_file && is_writable)?
            .key;
        let is_mounted = mounts.iter().any(|it| key.device() == Some(it.device));
        (is_memfd || is_shm || is_mounted).then(|| Holding {
            key,
            is_hugetlb: is_hugetlb(&link),
            thread,
            is_anonymous: false,
            hold: Hold::Writes,
            link,
            name: Some(target).filter(|_| !is_memfd),
            mapped: None,
            position: Position::read(root, thread, fd, is_readable),
        })
    };
    let objects = numbered_entries(&folder).filter_map(holding).collect();
    Holdings {
        objects,
        sockets,
        faulted_bytes: 0,
    }
}

/// Reads `maps`, and the far dearer `smaps` only if the links are denied to us and the process
/// has touched some of these pages.
pub fn mappings(root: &Root, thread: u32, has_touched: bool, mounts: &[Mount]) -> Vec<Holding> {
    let holdings = read_mappings(root, thread, "maps", mounts);
    let is_denied = |it: &Holding| ObjectStat::of(&it.link, AtFlags::empty()).is_none();
    if has_touched && holdings.first().is_some_and(is_denied) {
        read_mappings(root, thread, "smaps", mounts)
    } else {
        holdings
    }
}

fn read_mappings(root: &Root, thread: u32, file: &str, mounts: &[Mount]) -> Vec<Holding> {
    let lines = File::open(root.process(thread, file)).map(|it| BufReader::new(it).split(b'\n'));
    let mut holdings: Vec<Holding> = Vec::new();
    let mut is_in_object = false;
    for line in lines.into_iter().flatten().map_while(Result::ok) {
        if let Some(mapping) = Mapping::parse(&line) {
            let holding = shared_object(root, thread, &mapping, mounts);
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

fn shared_object(
    root: &Root,
    thread: u32,
    mapping: &Mapping<'_>,
    mounts: &[Mount],
) -> Option<Holding> {
    let is_any = |prefixes: &[&[u8]]| prefixes.iter().any(|it| mapping.path.starts_with(it));
    let is_anonymous = is_any(&[b"/dev/zero", b"/anon_hugepage", b"[anon_shmem:"]);
    let is_nameless = is_anonymous || is_any(&[b"/SYSV", b"/memfd:"]);
    let is_named = mapping.path.starts_with(b"/dev/shm/")
        || mounts.iter().any(|it| it.device == mapping.device);
    if !mapping.is_shared || !(is_nameless || is_named) {
        return None;
    }
    let link = root.process(
        thread,
        format_args!("map_files/{:x}-{:x}", mapping.start, mapping.end),
    );
    Some(Holding {
        key: match mapping.path {
            path if path.starts_with(b"/SYSV") => ObjectKey::SysV { id: mapping.inode },
            _ => ObjectKey::File {
                device: mapping.device,
                inode: mapping.inode,
            },
        },
        name: (!is_nameless)
            .then(|| root.resolve(std::ffi::OsStr::from_bytes(mapping.path).into())),
        is_hugetlb: is_hugetlb(&link),
        thread,
        is_anonymous,
        hold: if mapping.is_writable {
            Hold::Maps
        } else {
            Hold::Reads
        },
        link,
        position: None,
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
