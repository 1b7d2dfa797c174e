//! How much memory one run needed: on a node, and for each of its tasks.

use crate::bounds::Bounds;
use crate::finding::SelfSizedHeap;
use crate::profile::{Layout, by_node, is_launched, most_at_once};
use crate::record::{MemoryRequest, Record};
use crate::report::Report;
use crate::request::{held_bytes, kernel_bytes, memory_request, scaled, sets_own_memory};
use crate::slurms_count::{SlurmsCount, slurms_count};
use crate::units::MIB;
use crate::verdict::{verdict, verdicts};

/// The headroom of every request has room for this much of programs and libraries.
const FREE_FILE_BYTES: u64 = 16 * MIB;

/// A need, and how many tasks' shares of a request it can draw on.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Share {
    pub bytes: u64,
    pub tasks: f64,
}

impl Share {
    fn denser(self, other: Self) -> Self {
        let density = |it: Self| it.bytes as f64 / it.tasks.max(0.001);
        if density(other) > density(self) {
            other
        } else {
            self
        }
    }
}

/// One way of counting what a run needed.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Need {
    pub node_bytes: u64,
    /// The same for a node that has the heaviest ranks, if all nodes have equally many.
    pub even_node_bytes: u64,
    /// The same for one that has all the tasks that the others can spare.
    pub packed_node_bytes: u64,
    /// The node and the step that need most for each task.
    pub node: Share,
    pub step: Share,
    /// The heaviest rank, alone on the script's node.
    pub rank_bytes: u64,
}

#[derive(Debug, Clone)]
pub(super) struct MemoryNeed {
    pub peak: Bounds,
    /// Memory in use and kernel memory; that with the file pages that were seen to be read again;
    /// with all that may be; and with room for runtimes' heaps as well.
    pub held: Need,
    pub lean: Need,
    pub with_files: Need,
    pub full: Need,
    /// What Slurm counted, where it kills on that.
    pub counted: Option<(SlurmsCount, Need)>,
    /// What `explain` says to try, if memory ended the run.
    pub after_kill_bytes: Option<u64>,
    /// What it says of a step that reached a limit which its own srun had set.
    pub srun_advice: Option<String>,
    pub heap: Option<SelfSizedHeap>,
    /// The files that it comes back to were served by a cache that it was not charged for.
    pub had_others_cache: bool,
    /// The job's request, what that came to on its fullest node, and the tasks there.
    pub request: Option<MemoryRequest>,
    pub limit_bytes: Option<u64>,
    pub tasks_on_node: u32,
    /// What steps that set their own memory had at once on a node.
    pub reserved_bytes: u64,
    pub has_parallel_steps: bool,
}

impl MemoryNeed {
    pub fn has_unsized_heap(&self) -> bool {
        self.heap.is_some_and(|it| it.max_bytes.is_none())
    }

    pub fn of(report: &Report, layout: &Layout) -> Self {
        let nodes: Vec<Vec<&Record>> = by_node(report).into_values().collect();
        let beside = |extra: fn(&Record) -> u64| {
            let of_step = |it: &Record| kernel_bytes(it).saturating_add(extra(it));
            let of_job = |it: &Record| held_bytes(it, it.memory.higher(it.job_memory).peak());
            Need::of(
                &nodes,
                layout,
                of_job,
                |it| held_bytes(it, it.memory.peak()),
                of_step,
            )
        };
        let (held, with_files) = (beside(|_| 0), beside(files_bytes));
        let of_job = |it: &Record| slurms_count(it, it.memory.higher(it.job_memory));
        let counted = report
            .records()
            .filter_map(of_job)
            .max_by_key(|it| it.bytes)
            .map(|count| {
                let of_step = |it: &Record| slurms_count(it, it.memory).map_or(0, |it| it.bytes);
                let of_job = |it: &Record| of_job(it).map_or(0, |it| it.bytes);
                (count, Need::of(&nodes, layout, of_job, of_step, |_| 0))
            });
        let kills = verdicts(report).into_iter().filter(|it| it.is_cut_short);
        let fullest: Vec<&Record> = report.on_peak_node().collect();
        let limit_bytes = (fullest
            .iter()
            .filter_map(|it| it.job_memory.limit_bytes)
            .max())
        .or(report.memory.limit_bytes);
        let own_limit = |it: &Record| {
            it.memory
                .limit_bytes
                .filter(|_| sets_own_memory(it))
                .unwrap_or(0)
        };
        let most = |figure: &dyn Fn(&Record) -> u64| {
            nodes
                .iter()
                .map(|it| most_at_once(it, figure))
                .max()
                .unwrap_or(0)
        };
        Self {
            peak: report.memory.peak(),
            held,
            lean: beside(|it| {
                it.files
                    .map_or(0, |it| it.reread_bytes.saturating_sub(FREE_FILE_BYTES))
            }),
            with_files,
            full: beside(|it| {
                files_bytes(it).saturating_add(it.heaps.map_or(0, |it| it.room_bytes))
            }),
            counted,
            after_kill_bytes: kills.filter_map(|it| it.mem_bytes).max(),
            srun_advice: (report.records().filter(|it| sets_own_memory(it)))
                .flat_map(|record| record.events.iter().filter_map(|it| verdict(record, it)))
                .max_by_key(|it| it.mem_bytes)
                .map(|it| it.advice),
            heap: SelfSizedHeap::of(report),
            had_others_cache: report.records().any(has_others_cache),
            request: report.records().find_map(memory_request),
            limit_bytes,
            tasks_on_node: layout.tasks_on(&fullest),
            reserved_bytes: most(&own_limit),
            has_parallel_steps: most(&|it| is_launched(it).into()) > 1,
        }
    }
}

impl Need {
    /// `of_job` and `of_step` are a record's peaks for all steps on its node and for its own.
    /// `beside` is what a step needs on top, which is known only step by step.
    fn of(
        nodes: &[Vec<&Record>],
        layout: &Layout,
        of_job: impl Fn(&Record) -> u64,
        of_step: impl Fn(&Record) -> u64,
        beside: impl Fn(&Record) -> u64,
    ) -> Self {
        let mut need = Self::default();
        let (mut ranks, mut common_bytes) = (Vec::new(), 0);
        let even_tasks = layout.tasks.div_ceil(layout.nodes);
        let most_tasks = layout.tasks.saturating_sub(layout.nodes - 1).max(1);
        for records in nodes {
            let peak_bytes = records.iter().map(|it| of_job(it)).max().unwrap_or(0);
            let bytes = peak_bytes.saturating_add(most_at_once(records, &beside));
            let tasks = layout.tasks_on(records);
            need.node_bytes = need.node_bytes.max(bytes);
            need.node = need.node.denser(Share {
                bytes,
                tasks: tasks.into(),
            });
            for record in records
                .iter()
                .filter(|it| is_launched(it) && !sets_own_memory(it))
            {
                let limits = record.memory.limit_bytes.zip(record.job_memory.limit_bytes);
                let part = limits.map_or(1.0, |(step, job)| step as f64 / job.max(1) as f64);
                need.step = need.step.denser(Share {
                    bytes: of_step(record).saturating_add(beside(record)),
                    tasks: part.min(1.0) * f64::from(tasks),
                });
            }
            // Where the ranks are Slurm's tasks, each takes its own memory along to another node.
            let steps = Vec::from_iter(records.iter().copied().filter(|it| is_launched(it)));
            if most_at_once(&steps, |it| it.tasks.len() as u64) >= tasks.into() {
                let all = steps.iter().flat_map(|it| &it.tasks);
                ranks.extend(all.map(|it| it.peak_share_bytes.max(it.largest_bytes)));
                let of_ranks = most_at_once(&steps, |it| it.memory.peak_bytes);
                common_bytes = common_bytes.max(bytes.saturating_sub(of_ranks));
            } else {
                let with =
                    |count: u32| scaled(bytes, (f64::from(count) / f64::from(tasks)).max(1.0));
                need.even_node_bytes = need.even_node_bytes.max(with(even_tasks));
                need.packed_node_bytes = need.packed_node_bytes.max(with(most_tasks));
                need.rank_bytes = need.rank_bytes.max(bytes);
            }
        }
        ranks.sort_unstable_by_key(|it| std::cmp::Reverse(*it));
        let scripts = nodes.iter().flatten().filter(|it| !is_launched(it));
        let script_bytes = scripts
            .map(|it| of_step(it).saturating_add(beside(it)))
            .max();
        let with = |count: u32| {
            let heaviest = ranks.iter().copied().take(count as usize);
            heaviest
                .fold(common_bytes, u64::saturating_add)
                .max(script_bytes.unwrap_or(0))
        };
        need.even_node_bytes = need.even_node_bytes.max(with(even_tasks));
        need.packed_node_bytes = need.packed_node_bytes.max(with(most_tasks));
        need.rank_bytes = need.rank_bytes.max(with(1));
        need
    }
}

fn files_bytes(record: &Record) -> u64 {
    record
        .files
        .map_or(0, |it| it.needed_bytes.saturating_sub(FREE_FILE_BYTES))
}

fn has_others_cache(record: &Record) -> bool {
    let (Some(files), Some(read_bytes)) = (record.files, record.waiting.storage_read_bytes) else {
        return false;
    };
    let written_bytes = record.waiting.storage_write_bytes.unwrap_or(0);
    files_bytes(record) > 0 && read_bytes.saturating_add(written_bytes) < files.needed_bytes / 4
}
