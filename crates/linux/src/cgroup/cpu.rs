//! A cgroup's CPU time.

use std::fs::File;
use std::path::Path;

use super::version::Version;
use crate::procfs::{Reader, number, values, words};

/// The file that holds a cgroup's CPU time, kept open.
#[derive(Debug)]
pub struct CpuFile(Version, File);

impl CpuFile {
    pub fn open(version: Version, folder: &Path) -> Option<Self> {
        let name = if version == Version::V1 {
            "cpuacct.usage"
        } else {
            "cpu.stat"
        };
        File::open(folder.join(name))
            .ok()
            .map(|file| Self(version, file))
    }

    pub fn cpu_ns(&self, reader: &mut Reader) -> Option<u64> {
        let text = reader.reread(&self.1).ok()?;
        match self.0 {
            Version::V1 => words(text).next().and_then(number),
            Version::V2 => values(text, ["usage_usec"])[0].map(|it| it.saturating_mul(1000)),
        }
    }
}
