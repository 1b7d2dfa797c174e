//! One scan: the threads of each process, and what else it is asked for.

use std::path::Path;

use steptally_accounting::detail::{DetailScan, HeapSetting, Pressure, ProcessDetail, ThreadTimes};
use steptally_accounting::observation::ProcessId;
use steptally_core::runtime::Runtime;

use super::files::FileFinder;
use crate::procfs::process::Stat;
use crate::procfs::{Reader, number, numbered_entries, words};

const MOST_THREADS: usize = 4096;

#[derive(Debug, Clone, Copy, Default)]
pub struct DetailTarget {
    pub id: ProcessId,
    pub has_more_threads: bool,
    pub wants_open_files: bool,
    pub wants_mapped_files: bool,
    pub runtime: Option<&'static Runtime>,
}

/// `cgroup` is the step's folder in a v2 hierarchy.
pub fn scan(targets: &[DetailTarget], cgroup: Option<&Path>, reader: &mut Reader) -> DetailScan {
    let mut finder = FileFinder::default();
    let detail = |target: &DetailTarget| {
        let pid = target.id.pid;
        // This also passes over a process in exec, whose files may not answer.
        let stat = (Stat::of(pid, reader).ok()).filter(|it| it.id(pid) == target.id)?;
        Some(ProcessDetail {
            id: target.id,
            threads: threads(target, stat, reader),
            open_files: (target.wants_open_files)
                .then(|| finder.open(pid, reader))
                .flatten(),
            mapped_files: (target.wants_mapped_files)
                .then(|| finder.mapped(pid, reader))
                .flatten(),
            heap: target.runtime.and_then(|it| heap(pid, it, reader)),
        })
    };
    DetailScan {
        processes: targets.iter().filter_map(detail).collect(),
        pressure: cgroup.map(|it| pressure(it, reader)).unwrap_or_default(),
        ..DetailScan::default()
    }
}

/// `stat` is the process's, which shows the state of its main thread.
fn threads(target: &DetailTarget, stat: Stat, reader: &mut Reader) -> Vec<ThreadTimes> {
    let pid = target.id.pid;
    let tids = match target.has_more_threads {
        true => {
            Vec::from_iter(numbered_entries(reader.root().process(pid, "task")).take(MOST_THREADS))
        }
        false => vec![pid],
    };
    let times = |tid: u32| {
        let text = reader.read_process(pid, format_args!("task/{tid}/schedstat"));
        let text = text.ok()?;
        let [run_ns, wait_ns] = [0, 1].map(|index| words(text).nth(index).and_then(number));
        let stat = match tid == pid {
            true => stat,
            false => Stat::parse(
                reader
                    .read_process(pid, format_args!("task/{tid}/stat"))
                    .ok()?,
            )?,
        };
        Some(ThreadTimes {
            tid,
            run_ns: run_ns?,
            wait_ns: wait_ns?,
            is_runnable: stat.is_runnable,
            is_blocked: stat.is_blocked,
        })
    };
    tids.into_iter().filter_map(times).collect()
}

/// Only the size leaves this function: a record holds no arguments and no environment.
fn heap(pid: u32, runtime: &Runtime, reader: &mut Reader) -> Option<HeapSetting> {
    let mut text =
        |name| Some(String::from_utf8_lossy(reader.read_process(pid, name).ok()?).into_owned());
    let arguments = text("cmdline").filter(|it| !it.is_empty())?;
    let environment = text("environ").unwrap_or_default();
    let is_its = |entry: &&str| {
        entry
            .split_once('=')
            .is_some_and(|it| runtime.variables.contains(&it.0))
    };
    let entries = environment.split('\0').filter(is_its);
    // A variable is a setting in itself, or a list of options.
    let values = entries.clone().filter_map(|it| Some(it.split_once('=')?.1));
    let from_variables = entries.chain(values.flat_map(str::split_whitespace));
    Some(HeapSetting {
        max_bytes: runtime.heap_bytes(arguments.split('\0').chain(from_variables)),
    })
}

fn pressure(cgroup: &Path, reader: &mut Reader) -> Pressure {
    let mut total_ns = |name: &str| {
        // The first line is that of `some`.
        let text = reader.read(cgroup.join(name)).ok()?;
        let microseconds = words(text).find_map(|it| it.strip_prefix(b"total="));
        number(microseconds?)?.checked_mul(1000)
    };
    Pressure {
        cpu_ns: total_ns("cpu.pressure"),
        memory_ns: total_ns("memory.pressure"),
        io_ns: total_ns("io.pressure"),
    }
}
