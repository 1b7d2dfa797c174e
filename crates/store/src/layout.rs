//! The names of the store's folders and files.

use steptally_core::record::Record;

/// From this many nodes on, a job's files are spread over subfolders.
const SPREAD_FROM_NODES: u32 = 256;
const SUBFOLDERS: u32 = 64;
const FILES_OF_A_NODE: u32 = 64;
/// The subfolder of an array's first job that holds an empty file `TASK.JOB` for each task.
pub const ARRAY_INDEX: &str = "tasks";

/// A name that is safe as one component of a path.
pub fn file_name(text: &str) -> String {
    let safe = |c: char| {
        if c.is_ascii_alphanumeric() || "-_.".contains(c) {
            c
        } else {
            '_'
        }
    };
    let name: String = text.chars().take(100).map(safe).collect();
    if name.is_empty() || name.starts_with('.') {
        format!("_{name}")
    } else {
        name
    }
}

pub fn thousand(job_id: u64) -> String {
    (job_id / 1000).to_string()
}

pub fn node_file(record: &Record) -> String {
    file_name(&record.node) + ".jsonl"
}

/// The node's file, and then those that take over from it once it is full.
pub fn node_files(record: &Record) -> impl Iterator<Item = String> + use<> {
    let node = file_name(&record.node);
    let further = (1..FILES_OF_A_NODE).map(move |it| format!("{node}+{it}.jsonl"));
    [node_file(record)].into_iter().chain(further)
}

pub fn folders_of(record: &Record) -> Vec<String> {
    let job = &record.job;
    let mut folders = vec![
        file_name(&job.cluster),
        thousand(job.job_id),
        job.job_id.to_string(),
    ];
    if record.node_count.max(job.node_count.unwrap_or(0)) >= SPREAD_FROM_NODES {
        let hash = record.node.bytes().fold(0_u32, |hash, byte| {
            hash.wrapping_mul(31).wrapping_add(byte.into())
        });
        folders.push((hash % SUBFOLDERS).to_string());
    }
    folders
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leaves_its_folder() {
        assert_eq!(file_name("../x/y"), "_.._x_y");
        assert_eq!(file_name(""), "_");
        assert_eq!(file_name("node-7.ib"), "node-7.ib");
    }
}
