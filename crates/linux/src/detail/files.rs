//! The files on storage that a process reads or maps. None is opened, and only cached
//! attributes are asked for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, makedev, statx};
use steptally_accounting::detail::{FileId, MappedFile, OpenFile, OpenFiles};
use steptally_core::units::MIB;

use crate::procfs::maps::Mapping;
use crate::procfs::{Reader, in_radix, lines, mounts, numbered_entries, process, values};

const MOST_DESCRIPTORS: usize = 1024;
const MOST_MAPS_BYTES: u64 = 4 * MIB;
/// Of each process, only so many of the largest open and mapped files are kept.
const MOST_OPEN_FILES: usize = 32;
const MOST_MAPPED_FILES: usize = 128;
/// A mapping may reach far beyond the end of its file. Under this size that does not matter.
const SMALL_MAPPING_BYTES: u64 = 4 * MIB;

/// What one scan has learnt that its processes have in common.
#[derive(Default)]
pub struct FileFinder {
    /// The devices whose files are memory in use, and no cache.
    memory_devices: Option<Vec<u64>>,
    sizes: HashMap<(u64, u64), Option<u64>>,
}

impl FileFinder {
    pub fn open(&mut self, pid: u32, reader: &mut Reader) -> Option<OpenFiles> {
        let folder = reader.root().process(pid, "fd");
        let mut found = OpenFiles::default();
        for fd in numbered_entries(&folder).take(MOST_DESCRIPTORS) {
            let link = folder.join(fd.to_string());
            let Some((kind, id, size_bytes)) = stat(&link) else {
                continue;
            };
            let Ok(info) = reader.read_process(pid, format_args!("fdinfo/{fd}")) else {
                continue;
            };
            let flags = process::status_field(info, "flags").and_then(|it| in_radix(it, 8));
            let (flags, [position]) = (flags.unwrap_or(0) as i32, values(info, ["pos"]));
            if flags & libc::O_ACCMODE == libc::O_WRONLY || flags & libc::O_DIRECT != 0 {
                continue;
            }
            found.has_stream |= matches!(kind, FileType::Fifo | FileType::Socket);
            let is_new = found.files.iter().all(|it| it.id != id);
            if kind == FileType::RegularFile && size_bytes > 0 && is_new {
                let name = std::fs::read_link(&link).unwrap_or_default();
                if !self.is_memory(id.device, name.as_os_str().as_bytes(), pid, reader) {
                    found.files.push(OpenFile {
                        id,
                        size_bytes,
                        position: position.unwrap_or(0),
                    });
                }
            }
        }
        found.files.sort_by_key(|it| Reverse(it.size_bytes));
        found.files.truncate(MOST_OPEN_FILES);
        found.read_bytes = process::io(reader.read_process(pid, "io").ok()?)?.read_bytes;
        Some(found)
    }

    pub fn mapped(&mut self, pid: u32, reader: &mut Reader) -> Option<Vec<MappedFile>> {
        let (file, mut maps) = (
            File::open(reader.root().process(pid, "maps")).ok()?,
            Vec::new(),
        );
        file.take(MOST_MAPS_BYTES).read_to_end(&mut maps).ok()?;
        let mut files: BTreeMap<FileId, MappedFile> = BTreeMap::new();
        for mapping in lines(&maps).filter_map(Mapping::parse) {
            let (device, inode) = (mapping.device, mapping.inode);
            if inode == 0 || self.is_memory(device, mapping.path, pid, reader) {
                continue;
            }
            let mut reach_bytes = mapping.offset.saturating_add(mapping.end - mapping.start);
            if reach_bytes > SMALL_MAPPING_BYTES {
                let size = self.sizes.entry((device, inode));
                let size_bytes = *size.or_insert_with(|| mapped_size(pid, &mapping, reader));
                reach_bytes = reach_bytes.min(size_bytes.unwrap_or(u64::MAX));
            }
            let id = FileId { device, inode };
            let file = files.entry(id).or_insert(MappedFile {
                id,
                size_bytes: 0,
                is_code: false,
            });
            file.size_bytes = file.size_bytes.max(reach_bytes);
            file.is_code |= mapping.is_executable;
        }
        let mut files = Vec::from_iter(files.into_values());
        files.sort_by_key(|it| Reverse(it.size_bytes));
        files.truncate(MOST_MAPPED_FILES);
        Some(files)
    }

    fn is_memory(&mut self, device: u64, name: &[u8], pid: u32, reader: &Reader) -> bool {
        let devices = self.memory_devices.get_or_insert_with(|| {
            let listing = std::fs::read(reader.root().process(pid, "mountinfo"));
            let mounts = mounts::parse(&listing.unwrap_or_default()).into_iter();
            let in_memory = mounts.filter(|it| ["tmpfs", "hugetlbfs"].contains(&it.kind.as_str()));
            in_memory.map(|it| it.device).collect()
        });
        let nameless: [&[u8]; 5] = [b"/memfd:", b"/dev/", b"/SYSV", b"/anon_hugepage", b"["];
        devices.contains(&device) || nameless.iter().any(|it| name.starts_with(it))
    }
}

/// Only root may follow `map_files`. Others can see the file if the process still has it open.
fn mapped_size(pid: u32, mapping: &Mapping<'_>, reader: &Reader) -> Option<u64> {
    let range = format_args!("map_files/{:x}-{:x}", mapping.start, mapping.end);
    let by_descriptor = || {
        let folder = reader.root().process(pid, "fd");
        let open = numbered_entries(&folder).take(MOST_DESCRIPTORS);
        let mut open = open.filter_map(|fd| stat(&folder.join(fd.to_string())));
        open.find(|(_, id, _)| (id.device, id.inode) == (mapping.device, mapping.inode))
    };
    let (_, _, size_bytes) = stat(&reader.root().process(pid, range)).or_else(by_descriptor)?;
    Some(size_bytes)
}

fn stat(link: &Path) -> Option<(FileType, FileId, u64)> {
    let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::SIZE;
    let stat = statx(CWD, link, AtFlags::STATX_DONT_SYNC, wanted).ok()?;
    let id = FileId {
        device: makedev(stat.stx_dev_major, stat.stx_dev_minor),
        inode: stat.stx_ino,
    };
    Some((
        FileType::from_raw_mode(stat.stx_mode.into()),
        id,
        stat.stx_size,
    ))
}
