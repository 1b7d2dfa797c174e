//! Joins the scans of threads and files with the samples, and writes the result into a record.

use std::collections::BTreeMap;

use steptally_core::record::{FileUse, Heaps, Record, Waiting};
use steptally_core::units::{MIB, seconds};

use super::files::Files;
use super::reads::{Reads, active_bytes, has_reads};
use super::scan::{DetailScan, Pressure};
use super::single_pass::SinglePass;
use super::threads::Threads;
use crate::observation::{CgroupMemory, ProcessId};
use crate::table::Table;
use crate::usage::Usage;

/// What a runtime holds beside its heap: compiled code, stacks, and a twentieth for its collector.
const BESIDE_HEAP_BYTES: u64 = 96 * MIB;

/// A runtime that stays smaller, as for `java -version`, says nothing about the step's heaps.
const NOTABLE_RUNTIME_BYTES: u64 = 48 * MIB;

/// The highest sums of memory in use, kernel memory and, at the same moment, one thing more.
#[derive(Debug, Default)]
struct Peaks {
    with_files_bytes: u64,
    /// The same without those that are mapped.
    with_read_bytes: u64,
    with_reread_bytes: u64,
    with_heaps_bytes: u64,
}

#[derive(Debug, Default)]
pub struct Details {
    threads: Threads,
    files: Files,
    /// The largest heap that each live runtime may have, if it was given a size.
    heaps: BTreeMap<ProcessId, Option<u64>>,
    /// The largest setting so far. It is `Some(None)` for good once a runtime with none has grown.
    heap_setting: Option<Option<u64>>,
    pressure: Pressure,
    thread_count: Option<u64>,
    most_threads: Option<u64>,
    cgroup: Option<CgroupMemory>,
    charged_peak_bytes: Option<u64>,
    mapped_peak_bytes: u64,
    /// Memory in use and kernel memory at the last sample.
    level_bytes: u64,
    usage: Usage,
    reads: Reads,
    pass: SinglePass,
    peaks: Peaks,
}

impl Details {
    pub fn take_scan(&mut self, scan: &DetailScan, table: &Table) {
        self.threads.take_scan(scan, table);
        self.files.take_scan(scan, table);
        self.pressure = scan.pressure;
        self.thread_count = Some(scan.thread_count).filter(|it| *it > 0);
        self.most_threads = self.most_threads.max(self.thread_count);
        for process in &scan.processes {
            let Some(heap) = process.heap else { continue };
            self.heaps.insert(process.id, heap.max_bytes);
            if let Some(bytes) = heap.max_bytes {
                let so_far = self.heap_setting.unwrap_or(Some(0));
                self.heap_setting = Some(so_far.map(|it| it.max(bytes)));
            }
        }
        // The processes may be gone by the next sample.
        self.note_level(table, self.cgroup, self.level_bytes, self.usage);
    }

    /// `level_bytes` is memory in use and kernel memory.
    pub fn note_level(
        &mut self,
        table: &Table,
        cgroup: Option<CgroupMemory>,
        level_bytes: u64,
        usage: Usage,
    ) {
        (self.cgroup, self.level_bytes) = (cgroup.or(self.cgroup), level_bytes);
        self.usage = usage;
        let resident = table
            .iter()
            .filter_map(|it| Some(it.space()?.footprint.file_bytes));
        let (largest, all) =
            resident.fold((0, 0), |(largest, all), it| (it.max(largest), all + it));
        self.pass.note(largest, usage);
        let charged = cgroup.unwrap_or_default();
        self.charged_peak_bytes =
            (self.charged_peak_bytes).max(charged.peak_bytes.max(charged.usage_bytes));
        let mapped_bytes = self.files.distinct_mapped_bytes.clamp(largest, all);
        let mapped_bytes = mapped_bytes.max(charged.mapped_file_bytes.min(charged.cache_bytes));
        self.mapped_peak_bytes = self.mapped_peak_bytes.max(mapped_bytes);
        // The cgroup knows of files that were open too briefly for a scan.
        let active_bytes = active_bytes(charged, usage, self.mapped_peak_bytes);
        let hot_bytes = active_bytes.max(self.files.hot_bytes);
        let with_mapped = level_bytes.saturating_add(mapped_bytes);
        let [read_level, read_with_mapped] =
            self.reads
                .note([level_bytes, with_mapped], usage, hot_bytes);
        let reread_bytes = active_bytes.max(self.files.reread_bytes);
        let room_bytes = self.heap_room_bytes(table);
        let raise =
            |peak: &mut u64, level: u64, extra| *peak = level.saturating_add(extra).max(*peak);
        raise(&mut self.peaks.with_files_bytes, with_mapped, 0);
        raise(
            &mut self.peaks.with_files_bytes,
            read_with_mapped,
            hot_bytes,
        );
        raise(&mut self.peaks.with_read_bytes, read_level, hot_bytes);
        raise(&mut self.peaks.with_reread_bytes, read_level, reread_bytes);
        raise(&mut self.peaks.with_heaps_bytes, level_bytes, room_bytes);

        self.heaps.retain(|id, _| table.get(*id).is_some());
        let has_grown = |id: &ProcessId| {
            table
                .get(*id)
                .is_some_and(|it| it.largest_bytes >= NOTABLE_RUNTIME_BYTES)
        };
        if (self.heaps.iter()).any(|(id, max_bytes)| max_bytes.is_none() && has_grown(id)) {
            self.heap_setting = Some(None);
        }
    }

    /// Memory in use was estimated this much too high.
    pub fn retract(&mut self, bytes: u64) {
        self.reads = Reads::default();
        let Peaks {
            with_files_bytes,
            with_read_bytes,
            with_reread_bytes,
            with_heaps_bytes,
        } = &mut self.peaks;
        for peak in [
            with_files_bytes,
            with_read_bytes,
            with_reread_bytes,
            with_heaps_bytes,
        ] {
            *peak = peak.saturating_sub(bytes);
        }
    }

    pub fn waiting_for_point(&self, usage: Usage) -> Waiting {
        let all = self.waiting(usage);
        let count = |it: Option<u64>| it.filter(|it| *it > 0);
        let time = |it: Option<f64>| it.filter(|it| *it > 0.0);
        Waiting {
            cpu_wait_seconds: time(all.cpu_wait_seconds),
            blocked_seconds: time(all.blocked_seconds),
            threads: self.thread_count,
            major_faults: count(all.major_faults),
            refault_bytes: count(all.refault_bytes),
            storage_read_bytes: count(all.storage_read_bytes),
            storage_write_bytes: count(all.storage_write_bytes),
            cpu_pressure_seconds: time(all.cpu_pressure_seconds),
            memory_pressure_seconds: time(all.memory_pressure_seconds),
            io_pressure_seconds: time(all.io_pressure_seconds),
        }
    }

    /// The record's time and memory must be up to date.
    pub fn fill(&self, record: &mut Record, usage: Usage) {
        let beyond = |bytes: u64| bytes.saturating_sub(record.with_kernel_peak_bytes);
        let mut needed_bytes = beyond(self.peaks.with_files_bytes);
        if self.pass.is_evident(usage) {
            let mapped_bytes = self.files.beside_largest_mapped(self.mapped_peak_bytes);
            needed_bytes =
                needed_bytes.min(beyond(self.peaks.with_read_bytes).saturating_add(mapped_bytes));
        }
        let reread_bytes = beyond(self.peaks.with_reread_bytes);
        let room_bytes = beyond(self.peaks.with_heaps_bytes);
        let (revisited_size_bytes, streamed_size_bytes) = self.files.revisited_and_streamed_bytes();
        record.waiting = self.waiting(usage);
        record.parallelism = self.threads.parallelism(record.elapsed_seconds);
        record.files = Some(FileUse {
            needed_bytes,
            reread_bytes: reread_bytes.min(needed_bytes),
            mapped_bytes: self.mapped_peak_bytes,
            revisited_size_bytes,
            streamed_size_bytes,
            charged_peak_bytes: self.charged_peak_bytes,
        });
        record.heaps = self.heap_setting.map(|max_bytes| Heaps {
            max_bytes,
            room_bytes,
        });
    }

    fn waiting(&self, usage: Usage) -> Waiting {
        let with_io = |bytes| has_reads(usage).then_some(bytes);
        Waiting {
            cpu_wait_seconds: self.threads.wait_ns.map(seconds),
            blocked_seconds: (self.threads.wait_ns).map(|_| seconds(self.threads.blocked_ns)),
            threads: self.most_threads,
            major_faults: (usage.faults > 0).then_some(usage.major_faults),
            refault_bytes: self.cgroup.and_then(|it| it.refault_bytes),
            storage_read_bytes: with_io(usage.storage_read_bytes),
            storage_write_bytes: with_io(usage.storage_write_bytes),
            cpu_pressure_seconds: self.pressure.cpu_ns.map(seconds),
            memory_pressure_seconds: self.pressure.memory_ns.map(seconds),
            io_pressure_seconds: self.pressure.io_ns.map(seconds),
        }
    }

    fn heap_room_bytes(&self, table: &Table) -> u64 {
        let room = |(id, max_bytes): (&ProcessId, &Option<u64>)| {
            let max_bytes = (*max_bytes)?;
            let space = table.get(*id)?.space()?;
            let full_bytes = max_bytes.saturating_add(max_bytes / 20 + BESIDE_HEAP_BYTES);
            Some(full_bytes.saturating_sub(space.footprint.anon_bytes))
        };
        self.heaps
            .iter()
            .filter_map(room)
            .fold(0, u64::saturating_add)
    }
}
