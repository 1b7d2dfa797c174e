//! What a scan of threads and files finds. It holds no path and no argument.

use serde::{Deserialize, Serialize};

use crate::observation::ProcessId;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DetailScan {
    /// The time that it stands for: since the last one, or since one last found nothing to read.
    pub span_ns: u64,
    /// Those that have run lately.
    pub processes: Vec<ProcessDetail>,
    /// The threads of all live processes.
    pub thread_count: u64,
    pub pressure: Pressure,
}

/// For how long some thread of a v2 cgroup has been held up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pressure {
    pub cpu_ns: Option<u64>,
    pub memory_ns: Option<u64>,
    pub io_ns: Option<u64>,
}

/// Each part that was not read is `None`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessDetail {
    pub id: ProcessId,
    pub threads: Vec<ThreadTimes>,
    pub open_files: Option<OpenFiles>,
    pub mapped_files: Option<Vec<MappedFile>>,
    pub heap: Option<HeapSetting>,
}

/// From a thread's `schedstat` and `stat`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadTimes {
    pub tid: u32,
    pub run_ns: u64,
    pub wait_ns: u64,
    pub is_runnable: bool,
    pub is_blocked: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

/// The files on storage that a process has open for reading.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenFiles {
    /// All that the process has read, from whatever source.
    pub read_bytes: u64,
    /// It can also read from a pipe or a socket.
    pub has_stream: bool,
    pub files: Vec<OpenFile>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenFile {
    pub id: FileId,
    pub size_bytes: u64,
    /// It stays at 0 under `pread`.
    pub position: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappedFile {
    pub id: FileId,
    /// As much of the file as its mappings reach.
    pub size_bytes: u64,
    /// It is a program or a library.
    pub is_code: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeapSetting {
    /// `None` if the runtime was left to choose.
    pub max_bytes: Option<u64>,
}
