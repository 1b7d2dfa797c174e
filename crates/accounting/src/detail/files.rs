//! Which files a step comes back to, from its processes' own reads and mappings.
//!
//! No cgroup can tell, as a file's cache is charged to whoever read it first.

use std::collections::BTreeMap;

use super::scan::{DetailScan, FileId, MappedFile, OpenFile, OpenFiles};
use crate::observation::ProcessId;
use crate::table::Table;

/// Beyond this many files, the half that was used longest ago is forgotten.
const MOST_FILES: usize = 4096;
/// A file that this many scans have not seen in use belongs to an earlier phase of the job.
const SCANS_IN_A_PHASE: u64 = 4;

#[derive(Debug, Clone, Copy, Default)]
struct FileHistory {
    size_bytes: u64,
    /// What was read as its position advanced, and what was read otherwise.
    in_order_bytes: u64,
    other_bytes: u64,
    is_mapped: bool,
    last_scan: u64,
}

impl FileHistory {
    fn is_reread(&self) -> bool {
        let read_bytes = self.in_order_bytes.saturating_add(self.other_bytes);
        read_bytes / 3 >= self.size_bytes / 2
    }

    /// What of it may be read again.
    fn hot_bytes(&self) -> u64 {
        match self.is_reread() {
            true => self.size_bytes,
            false => self.other_bytes.min(self.size_bytes),
        }
    }
}

#[derive(Debug, Default)]
pub struct Files {
    history: BTreeMap<FileId, FileHistory>,
    open: BTreeMap<ProcessId, OpenFiles>,
    mapped: BTreeMap<ProcessId, Vec<MappedFile>>,
    scans: u64,
    /// The size of the streamed files that have been forgotten.
    forgotten_bytes: u64,
    /// As of the last scan: what read calls may come back to, and what they were seen to.
    pub hot_bytes: u64,
    pub reread_bytes: u64,
    /// As of the last scan: the most that the processes' resident file pages can be, each once.
    pub distinct_mapped_bytes: u64,
}

impl Files {
    pub fn take_scan(&mut self, scan: &DetailScan, table: &Table) {
        self.scans += 1;
        for process in &scan.processes {
            if let Some(now) = &process.open_files {
                let before = self.open.insert(process.id, now.clone());
                self.share_out_reads(&before.unwrap_or_default(), now);
            }
            if let Some(files) = &process.mapped_files {
                for file in files.iter().filter(|it| !it.is_code) {
                    self.touch(file.id, file.size_bytes).is_mapped = true;
                }
                self.mapped.insert(process.id, files.clone());
            }
        }
        self.open.retain(|id, _| table.get(*id).is_some());
        self.mapped.retain(|id, _| table.get(*id).is_some());
        self.forget_oldest();
        let is_current = |it: &&FileHistory| it.last_scan + SCANS_IN_A_PHASE > self.scans;
        let current = || self.history.values().filter(is_current);
        self.hot_bytes = sum(current().map(FileHistory::hot_bytes));
        self.reread_bytes = sum(current()
            .filter(|it| it.is_reread())
            .map(|it| it.size_bytes));
        self.distinct_mapped_bytes = self.distinct_mapped(table);
    }

    /// The sizes of the files that the step has come back to or may have, and of all others.
    pub fn revisited_and_streamed_bytes(&self) -> (u64, u64) {
        let sizes = |is_revisited: bool| {
            let files = self.history.values();
            let files = files.filter(|it| (it.is_mapped || it.hot_bytes() > 0) == is_revisited);
            sum(files.map(|it| it.size_bytes))
        };
        (
            sizes(true),
            sizes(false).saturating_add(self.forgotten_bytes),
        )
    }

    /// Of `mapped_bytes`, what may belong to other files than the largest that was mapped.
    pub fn beside_largest_mapped(&self, mapped_bytes: u64) -> u64 {
        let sizes = || (self.history.values().filter(|it| it.is_mapped)).map(|it| it.size_bytes);
        let largest_bytes = sizes().max().unwrap_or(0);
        let others_bytes = sum(sizes()) - largest_bytes;
        (mapped_bytes.saturating_sub(largest_bytes)).max(others_bytes.min(mapped_bytes))
    }

    /// The kernel counts a process's reads, but not by file. Positions that advanced explain some,
    /// and the rest can have gone to any file that may have been open meanwhile.
    fn share_out_reads(&mut self, before: &OpenFiles, now: &OpenFiles) {
        let position_in = |files: &OpenFiles, id| {
            let file = files.files.iter().find(|it| it.id == id);
            file.map(|it| it.position)
        };
        let mut left_bytes = now.read_bytes.saturating_sub(before.read_bytes);
        let mut explain = |bytes: u64| {
            let explained = bytes.min(left_bytes);
            left_bytes -= explained;
            explained
        };
        let mut candidates: Vec<OpenFile> = Vec::new();
        for file in &now.files {
            let from = position_in(before, file.id);
            let advance = file.position.saturating_sub(from.unwrap_or(0));
            let in_order_bytes = explain(advance);
            if in_order_bytes > 0 {
                let history = self.touch(file.id, file.size_bytes);
                history.in_order_bytes = history.in_order_bytes.saturating_add(in_order_bytes);
            }
            // Beside a pipe, a file that advances is taken to do nothing else.
            if advance == 0 || from.is_some() && !now.has_stream {
                candidates.push(*file);
            }
        }
        for closed in &before.files {
            if closed.position > 0 && position_in(now, closed.id).is_none() {
                explain(closed.size_bytes.saturating_sub(closed.position));
            }
        }
        let all_bytes = sum(candidates.iter().map(|it| it.size_bytes)).max(1);
        // A read that was under way at either scan is in one count and not in the other.
        let has_rest = left_bytes > now.read_bytes.saturating_sub(before.read_bytes) / 8;
        for file in candidates.iter().filter(|_| has_rest) {
            let share = file.size_bytes as f64 / all_bytes as f64;
            let history = self.touch(file.id, file.size_bytes);
            history.other_bytes =
                (history.other_bytes).saturating_add((left_bytes as f64 * share) as u64);
        }
    }

    fn touch(&mut self, id: FileId, size_bytes: u64) -> &mut FileHistory {
        let history = self.history.entry(id).or_default();
        history.size_bytes = history.size_bytes.max(size_bytes);
        history.last_scan = self.scans;
        history
    }

    fn forget_oldest(&mut self) {
        if self.history.len() > MOST_FILES {
            let mut files = Vec::from_iter(std::mem::take(&mut self.history));
            files.sort_by_key(|(_, it)| it.last_scan);
            self.history = files
                .split_off(files.len() - MOST_FILES / 2)
                .into_iter()
                .collect();
            let forgotten = files.iter().map(|(_, it)| it.size_bytes);
            self.forgotten_bytes = sum(forgotten.chain([self.forgotten_bytes]));
        }
    }

    /// A data file counts for its size or for all that its processes have resident, if that is
    /// less. Processes run the same parts of their code, so the largest stands for all.
    fn distinct_mapped(&self, table: &Table) -> u64 {
        let mut data: BTreeMap<FileId, (u64, u64)> = BTreeMap::new();
        let mut code_bytes = 0;
        for (id, files) in &self.mapped {
            let space = table.get(*id).and_then(|it| it.space());
            let resident_bytes = space.map_or(0, |it| it.footprint.file_bytes);
            let code = files.iter().filter(|it| it.is_code);
            code_bytes = code_bytes.max(sum(code.map(|it| it.size_bytes)).min(resident_bytes));
            for file in files.iter().filter(|it| !it.is_code) {
                let (size, resident) = data.entry(file.id).or_default();
                (*size, *resident) = (file.size_bytes.max(*size), sum([*resident, resident_bytes]));
            }
        }
        let data = data
            .into_values()
            .map(|(size, resident)| size.min(resident));
        sum(data.chain([code_bytes]))
    }
}

fn sum(parts: impl IntoIterator<Item = u64>) -> u64 {
    parts.into_iter().fold(0, u64::saturating_add)
}
