//! Chooses the records of a run that stay in memory.

use std::collections::{BTreeMap, BTreeSet};

use super::outstanding::{FIGURES, KINDS, has_memory_event, seconds};
use super::scope::{NodeSteps, is_job_long};
use super::source::{Budget, TooHeavy};
use super::totals::Totals;
use crate::record::{self, ALLOCATION, Memory, Outcome, Point, Record};
use crate::report::step::{StepOrder, is_numbered};

const MOST_OF_A_KIND: usize = 100;
/// `explain` counts the failed tasks of this many steps.
const MOST_FAILED_STEPS: usize = 3;
const MOST_CAVEAT_CODES: usize = 32;
/// With more steps than this, a second node is not worth its memory.
const MOST_STEPS_FOR_TWO_NODES: usize = 2000;

/// What the first pass learns of a run.
#[derive(Default)]
pub(super) struct Survey {
    totals: Totals,
    /// The node with the highest peak so far, and its steps.
    peak: Option<(u64, String, BTreeSet<StepOrder>)>,
}

impl Survey {
    pub fn add(&mut self, steps: &NodeSteps, budget: &mut Budget) -> Result<(), TooHeavy> {
        let mut records = steps.values().flatten().filter(|it| it.step != ALLOCATION);
        let higher = |peak: Memory, it: &Record| peak.higher(it.memory).higher(it.job_memory);
        let peak_bytes = records.clone().fold(Memory::default(), higher).peak_bytes;
        if let Some(record) = records.next()
            && self.peak.as_ref().is_none_or(|it| peak_bytes > it.0)
        {
            let steps = steps.keys().cloned().collect();
            self.peak = Some((peak_bytes, record.node.clone(), steps));
        }
        self.totals.add(steps, budget)
    }

    pub fn into_choice(self) -> Kept {
        let (_, peak_node, covered_steps) = self.peak.unwrap_or_default();
        let (steps, nodes) = (self.totals.steps.iter(), self.totals.nodes.iter());
        let heaviest = steps.clone().max_by_key(|(_, it)| it.memory.peak_bytes);
        let busiest =
            steps.max_by(|a, b| a.1.cpu.total_seconds().total_cmp(&b.1.cpu.total_seconds()));
        let busiest_node = nodes
            .max_by(|(_, a), (_, b)| a.1.total_seconds().total_cmp(&b.1.total_seconds()))
            .filter(|_| self.totals.steps.len() <= MOST_STEPS_FOR_TWO_NODES);
        let whole_nodes = busiest_node.map(|it| it.0.clone()).into_iter();
        let numbered = (self.totals.steps.iter()).filter(|(order, _)| is_numbered(order));
        let failed = numbered
            .clone()
            .filter(|(_, it)| it.outcome == Outcome::Failed);
        let ranked_steps = ([heaviest, busiest, numbered.clone().next_back()]
            .into_iter()
            .flatten())
        .chain(failed.take(MOST_FAILED_STEPS));
        Kept {
            whole_nodes: whole_nodes.chain([peak_node]).collect(),
            ranked_steps: ranked_steps.map(|it| it.0.clone()).collect(),
            covered_steps,
            ..Kept::default()
        }
    }
}

#[derive(Default)]
pub(super) struct Kept {
    /// Their timelines make the charts, and say how many CPUs the job needs.
    whole_nodes: Vec<String>,
    /// The views compare or count the ranks of these, on all nodes. The last step's give the exit code.
    ranked_steps: Vec<StepOrder>,
    /// The steps of which a record is kept, or will be.
    covered_steps: BTreeSet<StepOrder>,
    records: Vec<Record>,
    leaders: BTreeMap<usize, (f64, Candidate)>,
    firsts: BTreeMap<Kind, BTreeMap<(StepOrder, String), Candidate>>,
    /// Whether any record was left out or shortened.
    pub is_partial: bool,
    /// How many records tell of a memory limit that was reached.
    pub memory_events: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Listed(usize),
    Caveat(String),
}

/// One step on one node, which is kept until another stands out more.
struct Candidate {
    ranks: Vec<Record>,
    bytes: u64,
}

impl Candidate {
    fn of(ranks: &[Record], budget: &mut Budget) -> Result<Self, TooHeavy> {
        let mut ranks = ranks.to_vec();
        let mut bytes = 0;
        for record in &mut ranks {
            shorten(record);
            bytes += budget.spend_on(record)?;
        }
        Ok(Self { ranks, bytes })
    }
}

impl Kept {
    pub fn add(&mut self, steps: NodeSteps, budget: &mut Budget) -> Result<(), TooHeavy> {
        let has_event = |ranks: &&Vec<Record>| ranks.iter().any(has_memory_event);
        self.memory_events += steps.values().filter(has_event).count();
        let is_whole = self.keeps_whole(&steps);
        if !is_whole {
            self.note_leaders(&steps, budget)?;
            self.note_kinds(&steps, budget)?;
        }
        // These two show that the node was used, and how much it needed.
        let of_node = [
            highest(&steps, |it| {
                (!is_job_long(it)).then_some(it.memory.peak_bytes as f64)
            }),
            highest(&steps, |it| {
                (!is_job_long(it)).then(|| it.cpu.total_seconds() / seconds(it))
            }),
        ];
        let of_node = of_node.map(|it| Some(it?.1.clone()));
        for (order, ranks) in steps {
            let is_script = is_job_long(&ranks[0]) && ranks[0].step != "extern";
            let is_needed = is_whole
                || is_job_long(&ranks[0])
                || self.ranked_steps.contains(&order)
                || of_node.iter().flatten().any(|it| *it == order)
                || !self.covered_steps.contains(&order);
            self.is_partial |= !is_whole && !is_script;
            if is_needed {
                self.covered_steps.insert(order);
                for mut record in ranks {
                    if !is_whole && !is_script {
                        shorten(&mut record);
                    }
                    budget.spend_on(&mut record)?;
                    self.records.push(record);
                }
            }
        }
        Ok(())
    }

    pub fn keeps_whole(&self, steps: &NodeSteps) -> bool {
        (steps.values()).all(|it| self.whole_nodes.contains(&it[0].node))
    }

    /// In order of their starts.
    pub fn into_records(mut self) -> Vec<Record> {
        let leaders = self.leaders.into_values().map(|it| it.1);
        let firsts = self.firsts.into_values().flat_map(BTreeMap::into_values);
        // Of two copies `latest` takes the first, which has not been shortened if either has not.
        (self.records).extend(leaders.chain(firsts).flat_map(|it| it.ranks));
        record::latest(self.records)
    }

    fn note_leaders(&mut self, steps: &NodeSteps, budget: &mut Budget) -> Result<(), TooHeavy> {
        for (index, figure) in FIGURES.iter().enumerate() {
            // Job-long steps are kept anyway.
            let figure = |it: &Record| figure(it).filter(|_| !is_job_long(it));
            if let Some((value, order)) = highest(steps, figure)
                && self.leaders.get(&index).is_none_or(|it| value > it.0)
            {
                let leader = (value, Candidate::of(&steps[order], budget)?);
                budget.0 += self
                    .leaders
                    .insert(index, leader)
                    .map_or(0, |it| it.1.bytes);
            }
        }
        Ok(())
    }

    fn note_kinds(&mut self, steps: &NodeSteps, budget: &mut Budget) -> Result<(), TooHeavy> {
        for (order, ranks) in steps {
            let listed = (0..KINDS.len()).filter(|it| ranks.iter().any(KINDS[*it]));
            let caveats = ranks.iter().flat_map(|it| &it.caveats);
            let caveats = caveats.map(|it| Kind::Caveat(it.code.clone()));
            for kind in listed.map(Kind::Listed).chain(caveats) {
                let is_full = self.firsts.len() >= KINDS.len() + MOST_CAVEAT_CODES;
                let most = match kind {
                    Kind::Listed(_) => MOST_OF_A_KIND,
                    Kind::Caveat(_) if is_full && !self.firsts.contains_key(&kind) => continue,
                    Kind::Caveat(_) => 1,
                };
                let firsts = self.firsts.entry(kind).or_default();
                let place = (order.clone(), ranks[0].node.clone());
                let is_late = firsts.last_key_value().is_some_and(|it| *it.0 < place);
                if firsts.contains_key(&place) || is_late && firsts.len() == most {
                    continue;
                }
                firsts.insert(place, Candidate::of(ranks, budget)?);
                if firsts.len() > most {
                    budget.0 += firsts.pop_last().map_or(0, |it| it.1.bytes);
                }
            }
        }
        Ok(())
    }
}

/// The highest value of a figure on one node, and the step that has it.
fn highest(
    steps: &NodeSteps,
    figure: impl Fn(&Record) -> Option<f64>,
) -> Option<(f64, &StepOrder)> {
    let values = steps.iter().filter_map(|(order, ranks)| {
        Some((ranks.iter().filter_map(&figure).reduce(f64::max)?, order))
    });
    values.max_by(|a, b| a.0.total_cmp(&b.0))
}

/// Drops what is shown only of the heaviest node. The timeline becomes one point, with its maxima.
fn shorten(record: &mut Record) {
    let joined = |earlier: Point, later: Point| Point {
        memory_bytes: earlier.memory_bytes.max(later.memory_bytes),
        swap_bytes: earlier.swap_bytes.max(later.swap_bytes),
        rss_sum_bytes: earlier.rss_sum_bytes.max(later.rss_sum_bytes),
        ..later
    };
    let point = record.timeline.iter().copied().reduce(joined);
    record.timeline = point.map_or_else(Vec::new, |it| vec![it]);
    record.peak_processes = Vec::new();
    // The totals have them.
    record.gpus = Vec::new();
}
