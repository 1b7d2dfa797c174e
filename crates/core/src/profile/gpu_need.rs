//! How many GPUs one run needed, and whether they waited for its CPUs.

use super::layout::Layout;
use super::nodes::by_node;
use super::series::series_on;
use crate::record::Record;
use crate::report::{GpuUse, Report};

/// With more of its time unread than either of these, a job may have used a GPU unseen.
const MOST_UNREAD_SHARE: f64 = 0.1;
const MOST_UNREAD_SECONDS: f64 = 30.0;
/// A GPU with less use than this, between its first work and its last, waits for something.
const WAITING_UTILIZATION: f64 = 0.6;
const SHORTEST_PERIOD_SECONDS: f64 = 5.0;
/// CPUs that are wanted for this share of the time have no more to give.
const SATURATED_SHARE: f64 = 0.85;
const CPU_COLUMNS: usize = 200;

#[derive(Debug, Clone, Default)]
pub struct GpuNeed {
    /// The most that any node had.
    pub had_on_node: u32,
    /// How many it must have on each node to find those that it opened, counting from the first.
    /// `None` if that is not known of every GPU.
    pub needed_on_node: Option<u32>,
    pub had_in_all: u32,
    pub opened_in_all: u32,
    /// A GPU waited while a whole CPU or more was at work.
    pub may_wait_for_cpus: bool,
    /// The mean use of a node's working GPUs, if all the job's CPUs there were at work meanwhile.
    pub starved: Option<(f64, CpuLoad)>,
}

/// The job's CPUs on one node, over some time.
#[derive(Debug, Clone, Copy)]
pub struct CpuLoad {
    pub cpus: u32,
    /// Threads that ran or were ready to, on average.
    pub wanted: f64,
}

impl GpuNeed {
    pub fn of(report: &Report, layout: &Layout) -> Self {
        let is_opened = |it: &GpuUse| it.was_opened == Some(true);
        let is_known = |it: &GpuUse| match it.was_opened {
            _ if it.device.is_substitute => false,
            Some(was_opened) => was_opened || is_well_measured(it, report),
            None => false,
        };
        let mut need = Self {
            needed_on_node: report.gpus.iter().all(is_known).then_some(0),
            had_in_all: report.gpus.len() as u32,
            opened_in_all: report.gpus.iter().filter(|it| is_opened(it)).count() as u32,
            ..Self::default()
        };
        if report.gpus.is_empty() {
            need.needed_on_node = None;
            return need;
        }
        let nodes = by_node(report);
        let on_nodes = report.gpus.chunk_by(|a, b| a.node == b.node);
        for gpus in on_nodes.filter(|it| !it[0].is_unassigned()) {
            need.had_on_node = need.had_on_node.max(gpus.len() as u32);
            // A program counts its GPUs in this order, whatever Slurm's indexes are.
            let mut in_order = Vec::from_iter(gpus);
            in_order.sort_by_key(|it| &it.device.pci_address);
            let needed = in_order
                .into_iter()
                .rposition(is_opened)
                .map_or(0, |it| it + 1) as u32;
            need.needed_on_node = need.needed_on_node.map(|it| it.max(needed));
            let records = nodes.get(gpus[0].node.as_str());
            let waiting = records.and_then(|it| waiting(gpus, it, report, layout));
            if let Some((utilization, load)) = waiting {
                need.may_wait_for_cpus |= load.wanted >= SATURATED_SHARE;
                // On a shared GPU, other jobs' kernels may be what holds it up.
                let is_alone = gpus.iter().all(|it| !it.is_shared);
                if is_alone && load.wanted >= SATURATED_SHARE * f64::from(load.cpus) {
                    need.starved.get_or_insert((utilization, load));
                }
            }
        }
        need
    }
}

impl CpuLoad {
    /// `records` are one node's.
    pub fn between(
        (from_seconds, to_seconds): (f64, f64),
        records: &[&Record],
        report: &Report,
        layout: &Layout,
    ) -> Option<Self> {
        let columns = series_on(records.iter().copied(), report, CPU_COLUMNS);
        let place = |seconds: f64| seconds / report.timeline_seconds * CPU_COLUMNS as f64;
        let (first, last) = (
            place(from_seconds) as usize,
            place(to_seconds).ceil() as usize,
        );
        let columns = columns.get(first..last.min(CPU_COLUMNS))?;
        let wanted = columns.iter().map(|it| it.busy_cpus + it.waiting_threads);
        (!columns.is_empty()).then(|| Self {
            cpus: layout.cpus_on(records),
            wanted: wanted.sum::<f64>() / columns.len() as f64,
        })
    }
}

pub fn is_well_measured(gpu: &GpuUse, report: &Report) -> bool {
    let seconds = report.working_seconds();
    gpu.unread_seconds <= MOST_UNREAD_SECONDS.min(MOST_UNREAD_SHARE * seconds)
}

/// The use of one node's working GPUs and the load on its CPUs, if those GPUs mostly waited.
fn waiting(
    gpus: &[GpuUse],
    records: &[&Record],
    report: &Report,
    layout: &Layout,
) -> Option<(f64, CpuLoad)> {
    let working = gpus.iter().filter_map(|gpu| {
        let (from, to) = gpu.working_period()?;
        let share = gpu.most_utilization_in(from, to)?;
        (to - from >= SHORTEST_PERIOD_SECONDS).then_some(((from, to), share))
    });
    let (periods, shares): (Vec<_>, Vec<_>) = working.unzip();
    let period = (periods.into_iter()).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
    let utilization = shares.iter().sum::<f64>() / shares.len() as f64;
    if utilization >= WAITING_UTILIZATION {
        return None;
    }
    Some((
        utilization,
        CpuLoad::between(period, records, report, layout)?,
    ))
}
