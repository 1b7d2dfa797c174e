//! Reads the kernel's files into one reused buffer.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::io::Errno;
use steptally_accounting::observation::ProcessId;

use super::text::{number, words};
use crate::root::Root;

/// A root, and a buffer that is reused for every read. The default reads the running system.
#[derive(Debug, Default)]
pub struct Reader {
    root: Root,
    buffer: Vec<u8>,
    /// How many files of single processes have been read.
    pub reads: u64,
    /// Of the processes that /proc hides. Nothing else tells them from later ones with their pids.
    pub(crate) pidfds: HashMap<ProcessId, OwnedFd>,
    shortage: Option<Errno>,
}

impl Reader {
    pub fn new(root: Root) -> Self {
        Self {
            root,
            ..Self::default()
        }
    }

    pub fn root(&self) -> &Root {
        &self.root
    }

    /// Reads a file in the folder of a process or thread.
    pub fn read_process(&mut self, pid: u32, name: impl Display) -> io::Result<&[u8]> {
        let file = self.open(self.root.process(pid, name))?;
        self.reread_process(&file)
    }

    /// The same for one that is kept open.
    pub fn reread_process(&mut self, file: &File) -> io::Result<&[u8]> {
        self.reads += 1;
        self.reread(file)
    }

    /// For files that the kernel writes in one piece, so that one read gets all that fits.
    pub fn reread(&mut self, file: &File) -> io::Result<&[u8]> {
        self.buffer.resize(self.buffer.len().max(4096), 0);
        loop {
            match file.read_at(&mut self.buffer, 0)? {
                length if length < self.buffer.len() => return Ok(&self.buffer[..length]),
                length => self.buffer.resize(length * 2, 0),
            }
        }
    }

    /// `path` is one that the root has made.
    pub fn read(&mut self, path: impl AsRef<Path>) -> io::Result<&[u8]> {
        let file = self.open(path)?;
        self.reread(&file)
    }

    pub fn open(&mut self, path: impl AsRef<Path>) -> io::Result<File> {
        File::open(path).inspect_err(|error| {
            let is_shortage =
                |it: &Errno| matches!(*it, Errno::MFILE | Errno::NFILE | Errno::NOMEM);
            self.shortage = Errno::from_io_error(error)
                .filter(is_shortage)
                .or(self.shortage);
        })
    }

    /// Whether an open has failed since the last call for want of descriptors or memory. To most
    /// callers that looks like a process that has gone.
    pub fn take_shortage(&mut self) -> Option<io::Error> {
        self.shortage.take().map(io::Error::from)
    }

    /// For files that the kernel writes line by line, where only an empty read is the end.
    pub fn reread_lines(&mut self, file: &File) -> io::Result<&[u8]> {
        let mut filled = 0;
        loop {
            self.buffer.resize(self.buffer.len().max(filled + 4096), 0);
            match file.read_at(&mut self.buffer[filled..], filled as u64)? {
                0 => return Ok(&self.buffer[..filled]),
                length => filled += length,
            }
        }
    }
}

/// A file that holds one number. `None` if it is absent or says `max`.
pub fn number_in(path: impl AsRef<Path>) -> Option<u64> {
    words(Reader::default().read(path).ok()?)
        .next()
        .and_then(number)
}

/// The entries of a folder that are named by numbers: processes, threads or descriptors.
pub fn numbered_entries(folder: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
