//! Where each gauge of a process is read from. docs/gauges.md says how to add one.

use steptally_accounting::gauge::{Gauge, Gauges};

use crate::procfs::Reader;
use crate::procfs::process::Stat;

fn source_of(gauge: Gauge) -> Source {
    match gauge {
        Gauge::MajorFaults => Source::Stat(|stat| Some(stat.major_faults)),
        // The kernel prints 0 for a process that is being reaped.
        Gauge::Threads => Source::Stat(|stat| Some(stat.threads).filter(|it| *it > 0)),
    }
}

/// Each function returns `None` for what the kernel did not tell.
#[derive(Debug, Clone, Copy)]
pub enum Source {
    /// From `stat`, which has been read already.
    Stat(fn(&Stat) -> Option<u64>),
    /// From the text of this file in the process's folder, at the cost of one more read.
    File(&'static str, fn(&[u8]) -> Option<u64>),
}

impl Source {
    pub fn read(self, pid: u32, stat: &Stat, reader: &mut Reader) -> Option<u64> {
        match self {
            Self::Stat(value) => value(stat),
            Self::File(name, parse) => parse(reader.read_process(pid, name).ok()?),
        }
    }
}

/// The gauges of a process whose `stat` has just been read.
pub fn read(pid: u32, stat: &Stat, reader: &mut Reader) -> Gauges {
    Gauges::from_fn(|gauge| source_of(gauge).read(pid, stat, reader))
}
