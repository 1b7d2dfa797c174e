//! A job whose files are read a node at a time, as often as its report needs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use steptally_core::record::Record;
use steptally_core::report::{Detail, NodeRecords, Report, TooHeavy};

use crate::error::{Refusal, StoreError};
use crate::guard::Room;
use crate::interrupted::mark_interrupted;
use crate::reader::{JobFiles, ListedFile};

/// Nodes whose files have this much together are read at once, by several threads.
const BATCH_BYTES: u64 = 8 << 20;

#[derive(Debug)]
pub(super) struct LargeJob {
    folders: Vec<Arc<JobFiles>>,
    /// In order of their names.
    nodes: Vec<Node>,
    /// The files that could not be read whole, and why.
    problems: Mutex<BTreeMap<PathBuf, StoreError>>,
}

#[derive(Debug, Default)]
struct Node {
    /// Each with the index of its folder.
    files: Vec<(usize, ListedFile)>,
    /// The node's records that are already in memory, as from this node's spool.
    records: Vec<Record>,
}

impl LargeJob {
    /// The reports of the job that has these folders, of which there is at least one, and these
    /// further records. With them come the files that could not be read.
    pub fn reports(
        folders: Vec<Arc<JobFiles>>,
        records: Vec<Record>,
    ) -> Result<(Vec<Report>, Vec<StoreError>), StoreError> {
        let mut nodes = BTreeMap::<String, Node>::new();
        for record in records {
            let node = nodes.entry(record.node.clone()).or_default();
            node.records.push(record);
        }
        for (index, folder) in folders.iter().enumerate() {
            let names = (folder.reader).in_threads(&folder.files, |it| folder.node_of(it));
            for (name, file) in names.into_iter().zip(&folder.files) {
                let node = nodes.entry(name).or_default();
                node.files.push((index, file.clone()));
            }
        }
        let job = Arc::new(Self {
            folders,
            nodes: nodes.into_values().collect(),
            problems: Mutex::default(),
        });
        let reports = Report::of_large_job(job.clone()).map_err(|TooHeavy| {
            let (path, limit_bytes) = (job.folders[0].path().into(), job.memory_bytes());
            StoreError::refused(path, Refusal::HeavyJob { limit_bytes })
        })?;
        let problems = job.problems.lock().into_iter();
        let problems = problems.flat_map(|mut it| std::mem::take(&mut *it).into_values());
        Ok((reports, problems.collect()))
    }

    fn read(&self, node: &Node, detail: Detail, room: &Room) -> Vec<Record> {
        let mut records = Vec::new();
        for (folder, file) in &node.files {
            let problem = self.folders[*folder].read(file, detail, room, &mut records);
            if let (Err(problem), Ok(mut all)) = (problem, self.problems.lock()) {
                all.insert(problem.path.clone(), problem);
            }
        }
        mark_interrupted(&mut records);
        records.extend_from_slice(&node.records);
        records
    }
}

impl NodeRecords for LargeJob {
    fn each_node(
        &self,
        detail: Detail,
        each: &mut dyn FnMut(Vec<Record>) -> Result<(), TooHeavy>,
    ) -> Result<(), TooHeavy> {
        let mut unread = &self.nodes[..];
        while !unread.is_empty() {
            let mut bytes = 0;
            let fitting = unread.iter().take_while(|node| {
                bytes += node.files.iter().map(|it| it.1.bytes).sum::<u64>();
                bytes <= BATCH_BYTES
            });
            let batch;
            (batch, unread) = unread.split_at(fitting.count().max(1));
            let room = Room::new(self.memory_bytes());
            let reader = self.folders[0].reader;
            let nodes = reader.in_threads(batch, |it| self.read(it, detail, &room));
            if room.is_overrun() {
                return Err(TooHeavy);
            }
            nodes
                .into_iter()
                .flat_map(by_node)
                .try_for_each(&mut *each)?;
        }
        Ok(())
    }

    fn memory_bytes(&self) -> u64 {
        self.folders[0].reader.limits.memory_bytes
    }
}

/// We write one node's records to a file, but someone may have joined files.
fn by_node(records: Vec<Record>) -> Vec<Vec<Record>> {
    if records.iter().all(|it| it.node == records[0].node) {
        return vec![records];
    }
    let mut nodes = BTreeMap::<String, Vec<Record>>::new();
    for record in records {
        nodes.entry(record.node.clone()).or_default().push(record);
    }
    nodes.into_values().collect()
}
