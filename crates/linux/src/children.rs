//! What the host program has collected by waiting for its children.

use steptally_accounting::usage::Usage;

use crate::procfs::{Reader, numbered_entries, process};
use crate::query;

#[derive(Debug)]
pub struct ReapedChildren {
    seen: Usage,
    /// The largest RSS among the children that were reaped before the start.
    largest_before_bytes: Option<u64>,
}

impl ReapedChildren {
    /// Counts from now on.
    pub fn start(reader: &mut Reader) -> Self {
        let (usage, largest_before_bytes) =
            query::children_usage(reader.root()).unwrap_or_default();
        Self {
            seen: usage + children_io(reader).unwrap_or_default(),
            largest_before_bytes,
        }
    }

    /// What was collected since the last call, if anything. With it comes the largest RSS of any
    /// child since the start, unless an earlier and larger child hides that.
    pub fn take(&mut self, reader: &mut Reader) -> Option<(Usage, Option<u64>)> {
        let (usage, largest_bytes) = query::children_usage(reader.root())?;
        if usage.minus(self.seen) == Usage::default() {
            return None;
        }
        let total = (usage + children_io(reader).unwrap_or_default()).higher(self.seen);
        let new = total.minus(std::mem::replace(&mut self.seen, total));
        Some((
            new,
            largest_bytes.filter(|it| Some(*it) > self.largest_before_bytes),
        ))
    }
}

/// The process's I/O includes its children's; its threads' does not.
fn children_io(reader: &mut Reader) -> Option<Usage> {
    let root = reader.root().clone();
    let mut io = |path| process::io(reader.read(path).ok()?);
    let with_children = io(root.proc("self/io"))?;
    let threads = numbered_entries(root.proc("self/task"))
        .filter_map(|tid| io(root.proc(format_args!("self/task/{tid}/io"))));
    Some(with_children.minus(threads.sum()))
}
