//! All handling of files that a user may have tampered with: by descriptor, following no link.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags, Uid};
use rustix::io::Errno;

use crate::error::{Refusal, StoreError};

#[derive(Debug)]
pub struct Folder {
    fd: OwnedFd,
    pub path: PathBuf,
    /// Whose all that is in it should be, once `require_owner` has said so.
    owner: Option<u32>,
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
            owner: None,
        })
    }

    pub fn child(&self, name: &str) -> Result<Self, StoreError> {
        let fd = self.open_at(name, OFlags::PATH | OFlags::DIRECTORY, 0)?;
        Ok(Self {
            fd,
            path: self.path.join(name),
            owner: self.owner,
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

    pub fn require_owner(self, expected: u32) -> Result<Self, StoreError> {
        match self.stat()?.st_uid {
            owner if owner == expected => Ok(Self {
                owner: Some(owner),
                ..self
            }),
            owner => {
                let refusal = Refusal::OtherOwner { owner, expected };
                Err(StoreError::refused(self.path, refusal))
            }
        }
    }

    /// The names of the entries, without the drafts that `replace` writes.
    pub fn names(&self) -> Result<Vec<String>, StoreError> {
        let mut names = self.all_names()?;
        names.retain(|name| !name.starts_with('.'));
        Ok(names)
    }

    /// The names that are numbers, lowest first.
    pub fn numbered(&self) -> Result<Vec<String>, StoreError> {
        let numbered = self
            .all_names()?
            .into_iter()
            .filter_map(|it| Some((it.parse().ok()?, it)));
        let mut entries: Vec<(u64, String)> = numbered.collect();
        entries.sort_unstable();
        Ok(entries.into_iter().map(|it| it.1).collect())
    }

    pub fn all_names(&self) -> Result<Vec<String>, StoreError> {
        self.entries()?.collect()
    }

    /// Like [`Folder::all_names`], but it lists only as far as it is asked.
    /// A file server may refuse only once the listing has begun.
    pub fn entries(&self) -> Result<impl Iterator<Item = Result<String, StoreError>>, StoreError> {
        let listing = fs::Dir::new(self.open_at(".", OFlags::RDONLY | OFlags::DIRECTORY, 0)?);
        let entries = listing.map_err(|error| self.error("", error))?;
        Ok(entries.filter_map(|entry| match entry {
            Ok(entry) => {
                let name = entry.file_name().to_str().ok();
                name.filter(|it| ![".", ".."].contains(it))
                    .map(|it| Ok(it.to_owned()))
            }
            Err(error) => Some(Err(self.error("", error))),
        }))
    }

    /// Replaces a file. Readers see the old content or the new, whenever we are killed.
    pub fn replace(
        &self,
        name: &str,
        content: &[u8],
        mode: u32,
        prepare: impl FnOnce(&File),
    ) -> Result<(), StoreError> {
        self.replace_by(name, mode, |out| {
            prepare(out.get_ref());
            out.write_all(content)
        })
    }

    /// Like [`Folder::replace`], for content that comes in pieces.
    pub fn replace_by(
        &self,
        name: &str,
        mode: u32,
        write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
    ) -> Result<(), StoreError> {
        const BUFFER_BYTES: usize = 1 << 20;
        let draft = format!(".{name}");
        let create = || self.open_at(&draft, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode);
        let file = File::from(create().or_else(|_| {
            self.remove(&draft);
            create()
        })?);
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, &file);
        // A network file system reports a full disk only when the data is sent.
        let written = write(&mut out).and_then(|()| out.flush()).and_then(|()| {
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

    /// A plain file and its size, or `None` if it is absent.
    pub fn plain_file(&self, name: &str) -> Result<Option<(File, u64)>, StoreError> {
        let file = match self.open_at(name, OFlags::RDONLY, 0) {
            Err(error) if error.source.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => File::from(other?),
        };
        match file.metadata() {
            Ok(it) if it.is_file() => Ok(Some((file, it.len()))),
            Ok(_) => Err(self.error(name, io::Error::other("not a plain file"))),
            Err(error) => Err(self.error(name, error)),
        }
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
        let source = source.into();
        let is_denied = source.kind() == io::ErrorKind::PermissionDenied;
        let reason = is_denied.then(|| self.other_owner(name)).flatten();
        reason.unwrap_or_else(|| StoreError {
            path: self.path.join(name),
            source,
        })
    }

    /// This folder or its entry `name`, if that is not its user's.
    fn other_owner(&self, name: &str) -> Option<StoreError> {
        let expected = self.owner?;
        let refused = |path: PathBuf, stat: rustix::io::Result<fs::Stat>| {
            let owner = Some(stat.ok()?.st_uid).filter(|it| *it != expected)?;
            let refusal = Refusal::OtherOwner { owner, expected };
            Some(StoreError::refused(path, refusal))
        };
        refused(self.path.clone(), fs::fstat(&self.fd)).or_else(|| {
            let entry = fs::statat(&self.fd, name, AtFlags::SYMLINK_NOFOLLOW);
            refused(self.path.join(name), entry)
        })
    }
}

/// Unix time of the last write.
pub fn changed_ms(stat: &fs::Stat) -> u64 {
    u64::try_from(stat.st_mtime).map_or(0, |seconds| seconds.saturating_mul(1000))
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
}
