//! The folder below which the kernel's files are found.

use std::ffi::OsString;
use std::fmt::{Display, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The running system, which is the default, or a folder that is laid out like one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Root(Option<Arc<Path>>);

impl Root {
    pub const SYSTEM: Self = Self(None);

    /// The pids in a folder are not the kernel's, so none is ever passed to a system call.
    pub fn folder(path: &Path) -> Self {
        Self(Some(path.into()))
    }

    pub fn is_system(&self) -> bool {
        self.0.is_none()
    }

    pub fn proc(&self, name: impl Display) -> PathBuf {
        self.below("/proc/", name)
    }

    /// A file in the folder of a process or thread.
    pub fn process(&self, pid: u32, name: impl Display) -> PathBuf {
        self.proc(format_args!("{pid}/{name}"))
    }

    pub fn sys(&self, name: impl Display) -> PathBuf {
        self.below("/sys/", name)
    }

    pub fn dev(&self, name: impl Display) -> PathBuf {
        self.below("/dev/", name)
    }

    /// Where to find a path that one of the kernel's files names, such as a mount point.
    pub fn resolve(&self, path: PathBuf) -> PathBuf {
        match &self.0 {
            Some(folder) => folder.join(path.strip_prefix("/").unwrap_or(&path)),
            None => path,
        }
    }

    fn below(&self, top: &str, name: impl Display) -> PathBuf {
        // The path of any process's file fits, so that it costs one allocation.
        let mut path = OsString::with_capacity(64);
        path.extend(self.0.as_deref().map(Path::as_os_str));
        path.push(top);
        // Writing to a string cannot fail.
        let _ = write!(path, "{name}");
        path.into()
    }
}
