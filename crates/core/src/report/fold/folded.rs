//! What a large job's report has in place of the records that it does not hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::scope::Scope;
use super::source::{Detail, NodeRecords, TooHeavy};
use super::totals::Totals;
use crate::record::{ALLOCATION, Command, Cpu, Memory, Record, Waiting};
use crate::report::gpus::NodeGpus;
use crate::report::step::{Step, merge_ranks, step_order};

#[derive(Debug)]
pub struct Folded {
    pub(super) source: Arc<dyn NodeRecords>,
    pub(super) scope: Scope,
    pub(super) totals: Totals,
    /// How many records tell of a memory limit that was reached: those kept, and all.
    pub(super) memory_events: (usize, usize),
}

impl Folded {
    /// Reads all the records again, and passes on each as `steps[].nodes[]` has it, node by node.
    pub fn each_record(&self, mut each: impl FnMut(Record)) -> Result<(), TooHeavy> {
        self.source.each_node(Detail::Whole, &mut |records| {
            let runs = self.scope.divide(records).into_values();
            let merged = runs.flat_map(BTreeMap::into_values).map(merge_ranks);
            merged
                .filter(|it| it.step != ALLOCATION)
                .for_each(&mut each);
            Ok(())
        })
    }

    pub(crate) fn complete(&self, step: &mut Step) {
        if let Some(totals) = self.totals.steps.get(&step_order(&step.step)) {
            totals.complete(step);
        }
    }

    pub(crate) fn cpus_of(&self, step: &str) -> Option<u32> {
        self.totals.steps.get(&step_order(step))?.cpus
    }

    pub(crate) fn nodes(&self) -> BTreeMap<&str, (Memory, Cpu)> {
        let nodes = self.totals.nodes.iter();
        nodes.map(|(name, totals)| (&name[..], *totals)).collect()
    }

    pub(crate) fn commands(&self) -> impl Iterator<Item = &Command> {
        self.totals.commands.values()
    }

    pub(in crate::report) fn gpus(&self) -> Vec<(&str, NodeGpus)> {
        let nodes = self.totals.gpus.iter();
        nodes.map(|(name, it)| (&name[..], it.clone())).collect()
    }

    pub(crate) fn waiting(&self) -> &Waiting {
        &self.totals.waiting
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        let all: usize = self.totals.steps.values().map(|it| it.nodes_heard).sum();
        let mut notes = vec![format!(
            "the job is large: its totals cover all {all} records, but findings and advice rest \
             on its heaviest node and on the records that stand out"
        )];
        let (kept, all) = self.memory_events;
        notes.extend((kept < all).then(|| {
            format!(
                "{all} records tell of a memory limit that was reached, and {kept} of them are \
                 explained; steptally report --json has all"
            )
        }));
        notes
    }
}
