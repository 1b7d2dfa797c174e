//! All handling of files that a user may have tampered with: by descriptor, following no link.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags, Uid};
use rustix::io::Errno;
use steptally_core::record::Record;

use crate::error::StoreError;
use crate::found::Found;

/// The longest line that is read. No record comes near it, even with thousands of tasks.
const LONGEST_LINE: u64 = 16 << 20;
const LARGEST_FILE: u64 = 256 << 20;
/// The most memory that one file may take once parsed. Its owner can write anything in it.
pub const HEAVIEST_BYTES: u64 = 512 << 20;

#[derive(Debug)]
pub struct Folder {
    fd: OwnedFd,
    pub path: PathBuf,
}

impl Folder {
    /// Opens a path that the admin or the caller chose, so links in it are followed.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let fd = fs::open(
            path,
            OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        );
        let fd = fd.map_err(|error| StoreError {
            path: path.to_owned(),
            source: error.into(),
        })?;
        Ok(Self {
            fd,
            path: path.to_owned(),
        })
    }

    pub fn child(&self, name: &str) -> Result<Self, StoreError> {
        let fd = self.open_at(name, OFlags::PATH | OFlags::DIRECTORY, 0)?;
        Ok(Self {
            fd,
            path: self.path.join(name),
        })
    }

    /// Makes a subfolder unless it exists, and returns whether it was made just now.
    pub fn make(&self, name: &str, mode: u32) -> Result<bool, StoreError> {
        match fs::mkdirat(&self.fd, name, Mode::from_raw_mode(mode)) {
            Ok(()) => Ok(true),
            Err(Errno::EXIST) => Ok(false),
            Err(error) => Err(self.error(name, error)),
        }
    }

    pub fn ensure(&self, name: &str, mode: u32) -> Result<Self, StoreError> {
        self.child(name)
            .or_else(|_| self.make(name, mode).and_then(|_| self.child(name)))
    }

    pub fn give(&self, name: &str, uid: u32) -> Result<(), StoreError> {
        let given = fs::chownat(
            &self.fd,
            name,
            Some(Uid::from_raw(uid)),
            None,
            AtFlags::SYMLINK_NOFOLLOW,
        );
        given.map_err(|error| {
            let _ = fs::unlinkat(&self.fd, name, AtFlags::REMOVEDIR);
            self.error(name, error)
        })
    }

    pub fn stat(&self) -> Result<fs::Stat, StoreError> {
        fs::fstat(&self.fd).map_err(|error| self.error("", error))
    }

    pub fn require_owner(self, uid: u32) -> Result<Self, StoreError> {
        match self.stat()?.st_uid {
            owner if owner == uid => Ok(self),
            owner => Err(StoreError {
                path: self.path,
                source: io::Error::other(format!(
                    "it belongs to uid {owner} and not to uid {uid}; remove it"
                )),
            }),
        }
    }

    /// The names of the entries, without the drafts that `replace` writes.
    pub fn names(&self) -> Result<Vec<String>, StoreError> {
        let mut names = self.all_names()?;
        names.retain(|name| !name.starts_with('.'));
        Ok(names)
    }

    pub fn all_names(&self) -> Result<Vec<String>, StoreError> {
        let listing = fs::Dir::new(self.open_at(".", OFlags::RDONLY | OFlags::DIRECTORY, 0)?);
        let entries = listing
            .map_err(|error| self.error("", error))?
            .map_while(Result::ok);
        let names = entries.filter_map(|it| it.file_name().to_str().ok().map(str::to_owned));
        Ok(names.filter(|name| name != "." && name != "..").collect())
    }

    /// Replaces a file. Readers see the old content or the new, whenever we are killed.
    pub fn replace(
        &self,
        name: &str,
        content: &[u8],
        mode: u32,
        prepare: impl FnOnce(&File),
    ) -> Result<(), StoreError> {
        let draft = format!(".{name}");
        let create = || self.open_at(&draft, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode);
        let mut file = File::from(create().or_else(|_| {
            self.remove(&draft);
            create()
        })?);
        prepare(&file);
        // A network file system reports a full disk only when the data is sent.
        let written = file.write_all(content).and_then(|()| {
            if self.is_remote() {
                file.sync_data()
            } else {
                Ok(())
            }
        });
        let renamed = written.and_then(|()| Ok(fs::renameat(&self.fd, &draft, &self.fd, name)?));
        renamed.map_err(|error| {
            self.remove(&draft);
            self.error(name, error)
        })
    }

    pub fn touch(&self, name: &str, mode: u32) -> Result<(), StoreError> {
        self.open_at(name, OFlags::RDONLY | OFlags::CREATE, mode)
            .map(drop)
    }

    pub fn remove(&self, name: &str) {
        let _ = fs::unlinkat(&self.fd, name, AtFlags::empty());
    }

    /// The lines of a plain file. One that is absent has none.
    pub fn lines(&self, name: &str) -> Result<Vec<Vec<u8>>, StoreError> {
        let file = match self.open_at(name, OFlags::RDONLY, 0) {
            Err(error) if error.source.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => File::from(other?),
        };
        if !file
            .metadata()
            .is_ok_and(|it| it.is_file() && it.len() <= LARGEST_FILE)
        {
            return Err(self.error(
                name,
                io::Error::other("not a plain file of a record's size"),
            ));
        }
        let mut reader = BufReader::with_capacity(64 << 10, file.take(LARGEST_FILE));
        let (mut lines, mut total_bytes) = (Vec::new(), 0);
        while total_bytes <= HEAVIEST_BYTES {
            let mut line = Vec::new();
            match reader
                .by_ref()
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut line)
            {
                Ok(0) => return Ok(lines),
                Ok(_) if line.trim_ascii().is_empty() => {}
                Ok(_) => {
                    total_bytes += weight_bytes(&line);
                    lines.push(line);
                }
                Err(error) => return Err(self.error(name, error)),
            }
        }
        Err(self.error(
            name,
            io::Error::other("it holds more than any job's records"),
        ))
    }

    pub fn read_records(&self, name: &str, found: &mut Found) {
        self.read_with(name, found, |line| {
            Record::from_line(line).map_err(|it| it.to_string())
        });
    }

    /// A file is one problem, however many of its lines are bad. Its good lines still count.
    pub fn read_with(
        &self,
        name: &str,
        found: &mut Found,
        parse: impl Fn(&[u8]) -> Result<Record, String>,
    ) {
        let lines = match self.lines(name) {
            Ok(lines) => lines,
            Err(error) => return found.problems.push(error),
        };
        found.weight_bytes += lines.iter().map(|it| weight_bytes(it)).sum::<u64>();
        let mut problem = lines.is_empty().then(|| "it is empty".to_owned());
        for (index, line) in lines.iter().enumerate() {
            match parse(line) {
                Ok(record) => found.records.push(record),
                Err(_) if problem.is_some() => {}
                Err(_) if line.len() as u64 >= LONGEST_LINE => {
                    problem = Some(format!("line {}: too long for a record", index + 1));
                }
                Err(error) => problem = Some(format!("line {}: {error}", index + 1)),
            }
        }
        let problem = problem.map(|it| self.error(name, io::Error::other(it)));
        found.problems.extend(problem);
    }

    /// The status of an entry itself, even if it is a link.
    pub fn stat_of(&self, name: &str) -> Result<fs::Stat, StoreError> {
        fs::statat(&self.fd, name, AtFlags::SYMLINK_NOFOLLOW).map_err(|it| self.error(name, it))
    }

    /// Removes a file, a link or an empty folder.
    pub fn unlink(&self, name: &str) -> Result<(), StoreError> {
        match fs::unlinkat(&self.fd, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => fs::unlinkat(&self.fd, name, AtFlags::REMOVEDIR),
            other => other,
        }
        .map_err(|error| self.error(name, error))
    }

    fn is_remote(&self) -> bool {
        const LOCAL: [u32; 5] = [0x0102_1994, 0xef53, 0x5846_5342, 0x9123_683e, 0x794c_7630];
        // tmpfs, ext4, XFS, Btrfs and overlayfs.
        !fs::fstatfs(&self.fd).is_ok_and(|it| LOCAL.contains(&(it.f_type as u32)))
    }

    fn open_at(&self, name: &str, flags: OFlags, mode: u32) -> Result<OwnedFd, StoreError> {
        // Opening a FIFO would block without NONBLOCK.
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
        fs::openat(&self.fd, name, flags, Mode::from_raw_mode(mode))
            .map_err(|error| self.error(name, error))
    }

    fn error(&self, name: &str, source: impl Into<io::Error>) -> StoreError {
        StoreError {
            path: self.path.join(name),
            source: source.into(),
        }
    }
}

/// About what a line takes once it is parsed. `{}` is two bytes that become a whole structure.
fn weight_bytes(line: &[u8]) -> u64 {
    let structures = memchr::memchr2_iter(b'{', b'[', line).count();
    (size_of::<Record>() + line.len() + 128 * structures) as u64
}

/// A folder that only we can enter, in a place such as /tmp where anyone could have made it.
pub fn own_folder(parent: &Path, name: &str) -> Result<PathBuf, StoreError> {
    let folder = Folder::open(parent)?.ensure(name, 0o700)?;
    Ok(folder
        .require_owner(rustix::process::geteuid().as_raw())?
        .path)
}

/// A new file that only we can read, in a folder of ours that nobody else can write to. The folder
/// is made if it is missing, and may not be a link.
pub fn new_private_file(parent: &Path, folder: &str, name: &str) -> Result<File, StoreError> {
    let folder = Folder::open(parent)?.ensure(folder, 0o700)?;
    let folder = folder.require_owner(rustix::process::geteuid().as_raw())?;
    if folder.stat()?.st_mode & 0o022 != 0 {
        return Err(StoreError {
            path: folder.path,
            source: io::Error::other("others can write to it; give it mode 700"),
        });
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
    folder.open_at(name, flags, 0o600).map(File::from)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_private_file_goes_through_no_link_and_into_no_folder_of_others() {
        let scratch = tempfile::tempdir().unwrap();
        let new = |folder, name| new_private_file(scratch.path(), folder, name);
        assert_eq!(
            new("own", "a").unwrap().metadata().unwrap().mode() & 0o077,
            0
        );
        assert!(new("own", "a").is_err(), "it replaced a file");

        symlink("own", scratch.path().join("link")).unwrap();
        assert!(new("link", "b").is_err());
        std::fs::set_permissions(scratch.path().join("own"), PermissionsExt::from_mode(0o777))
            .unwrap();
        assert!(
            new("own", "b")
                .unwrap_err()
                .to_string()
                .ends_with("mode 700")
        );
    }

    #[test]
    fn a_small_file_cannot_take_gigabytes_to_read() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = Folder::open(scratch.path()).unwrap();
        for text in ["x\n".repeat(1 << 20), "{},".repeat(5 << 20)] {
            std::fs::write(scratch.path().join("file"), text).unwrap();
            let error = folder.lines("file").unwrap_err().to_string();
            assert!(error.ends_with("more than any job's records"), "{error}");
        }
    }
}
