//! Perf events that were opened together, each on one thread and its future descendants.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;

use rustix::fs::{OFlags, fcntl_setfl};
use steptally_accounting::observation::Counted;

use crate::root::Root;
use crate::{query, sys};

/// The alarm is raised by as many faults of one thread as bring in this much in small pages.
const ALARM_BYTES: u64 = 256 << 10;

#[derive(Debug)]
pub struct EventSet {
    files: Vec<File>,
    /// No thread that still exists was refused.
    pub is_complete: bool,
    /// Every event raises the alarm in the thread that opened it.
    pub has_alarm: bool,
}

impl EventSet {
    /// The threads must all be listed before the first event is opened. One that is born later
    /// may inherit an event, and would count twice with one of its own.
    pub fn open(root: &Root, threads: &[u32]) -> Self {
        let mut set = Self {
            files: Vec::new(),
            is_complete: true,
            has_alarm: true,
        };
        let period = ALARM_BYTES.div_ceil(rustix::param::page_size() as u64);
        for thread in threads {
            match query::open_fault_counter(root, *thread, period) {
                Ok(event) => {
                    set.has_alarm &= sys::route_alarm_here(event.as_fd()).is_ok();
                    set.files.push(event.into());
                }
                Err(error) => set.is_complete &= error.raw_os_error() == Some(libc::ESRCH),
            }
        }
        set
    }

    pub fn descriptors(&self) -> usize {
        self.files.len()
    }

    pub fn arm(&self, on: bool) {
        for file in &self.files {
            let _ = fcntl_setfl(file, if on { OFlags::ASYNC } else { OFlags::empty() });
        }
    }

    pub fn read(&self) -> Option<Counted> {
        let mut sum = Counted::default();
        for mut file in &self.files {
            let mut words = [[0; 8]; 2];
            file.read_exact(words.as_flattened_mut()).ok()?;
            let [faults, cpu_ns] = words.map(u64::from_ne_bytes);
            sum = plus(sum, Counted { cpu_ns, faults });
        }
        Some(sum)
    }
}

pub fn plus(one: Counted, other: Counted) -> Counted {
    Counted {
        cpu_ns: one.cpu_ns + other.cpu_ns,
        faults: one.faults + other.faults,
    }
}

pub fn minus(one: Counted, other: Counted) -> Counted {
    Counted {
        cpu_ns: one.cpu_ns.saturating_sub(other.cpu_ns),
        faults: one.faults.saturating_sub(other.faults),
    }
}
