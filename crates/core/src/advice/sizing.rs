//! From what a run needed to a request, in the form in which the job makes its own.

use super::cpus::Plan;
use super::memory_need::{MemoryNeed, Need};
use super::memory_words::Basis;
use super::output::Settings;
use super::run::Run;
use crate::profile::Layout;
use crate::record::{MemoryRequest, MemoryUnit, Outcome, Request};
use crate::request::{HEADROOM_BYTES, allowing, padded, scaled};
use crate::units::{MIB, round_request};

/// How a need becomes a request for the next run's fullest node.
pub(super) struct Sizing<'a> {
    layout: &'a Layout,
    pub per: MemoryUnit,
    /// The tasks on that node, and the CPUs or GPUs by which Slurm multiplies the request there.
    tasks: u32,
    units: u64,
    asked_cpus: u64,
    /// The next run has fewer tasks, which share all that this one needed.
    has_fewer_tasks: bool,
    /// `--nodes` and `--ntasks-per-node` are to hold the tasks in place.
    is_pinned: bool,
    /// A rule's nodes and tasks are its workflow's to set.
    may_pin: bool,
    pub margin: f64,
    /// The latest run's memory on that node.
    had_bytes: Option<u64>,
}

impl<'a> Sizing<'a> {
    pub fn new(latest: &'a Run, plan: &Plan, margin: f64, settings: &Settings) -> Self {
        let (layout, need) = (&latest.profile.layout, &latest.memory);
        let may_be_own = layout.request.as_ref().is_none_or(|it| it.memory.is_some());
        // Under --mem each step takes all of it, so steps would no longer run side by side.
        let keeps_form =
            may_be_own || layout.tasks > 1 && plan.tasks > 1 || need.has_parallel_steps;
        let per = need
            .request
            .filter(|_| keeps_form)
            .map_or(MemoryUnit::Node, |it| it.per);
        let has_fewer_tasks = plan.tasks < layout.tasks;
        let tasks = match has_fewer_tasks {
            true => plan.tasks.div_ceil(plan.nodes),
            false => need.tasks_on_node,
        };
        let had_units = need
            .limit_bytes
            .zip(need.request)
            .and_then(|(limit, it)| limit.checked_div(it.bytes));
        let takes_cores = layout
            .request
            .as_ref()
            .is_none_or(|it| it.threads_per_core.is_none() && !it.has_any(&["hint"]));
        let core = layout
            .site
            .partition
            .and_then(|it| it.cpus_per_core)
            .filter(|_| takes_cores);
        let asked_cpus = (u64::from(tasks) * u64::from(plan.cpus_per_task)).max(1);
        let cpus = asked_cpus.next_multiple_of(core.unwrap_or(1).max(1).into());
        let units = match per {
            MemoryUnit::Node => 1,
            MemoryUnit::Cpu if plan.is_changed && !layout.has_whole_nodes() => cpus,
            MemoryUnit::Cpu => had_units.unwrap_or(cpus),
            MemoryUnit::Gpu => (plan.fewer_gpus.map(u64::from))
                .or(had_units)
                .or(layout.site.gpus.map(u64::from))
                .unwrap_or(1),
        };
        let mut sizing = Self {
            layout,
            per,
            tasks,
            units: units.max(1),
            asked_cpus,
            has_fewer_tasks,
            is_pinned: false,
            may_pin: !settings.is_for_rule,
            margin,
            had_bytes: need.limit_bytes,
        };
        sizing.is_pinned = sizing.needs_pins(need);
        sizing
    }

    /// Whether Slurm could place the tasks so that the figure fails.
    fn needs_pins(&self, need: &MemoryNeed) -> bool {
        let layout = self.layout;
        let Some(request) = layout
            .request
            .as_ref()
            .filter(|_| layout.tasks > 1 && !self.has_fewer_tasks)
        else {
            return false;
        };
        let has_node_count = request.nodes == Some(layout.nodes) && request.max_nodes.is_none();
        let is_placed = match layout.nodes {
            1 => has_node_count || request.tasks.is_none(),
            _ => {
                request.tasks_per_node.is_some()
                    || request.tasks.is_none()
                    || has_node_count && layout.tasks == layout.nodes
            }
        };
        let is_safe = match self.per {
            MemoryUnit::Node => layout.nodes == 1 && layout.launched_tasks > 0,
            _ => {
                let alone_bytes =
                    padded(need.full.rank_bytes, self.margin / 2.0, HEADROOM_BYTES / 4);
                alone_bytes.saturating_mul(self.tasks.into()) <= self.for_need(&need.full)
            }
        };
        !is_placed && !is_safe
    }

    /// Whether each node can be given equally many tasks, with no option or step against it.
    fn can_even_out(&self) -> bool {
        let layout = self.layout;
        let sets_own_tasks = layout.srun_options.iter().any(|it| it.starts_with('n'));
        self.may_pin
            && layout.tasks.is_multiple_of(layout.nodes)
            && !layout.has_any(&Request::TIED_TO_TASKS)
            && !sets_own_tasks
    }

    pub fn pins(&self, plan: &Plan) -> Vec<String> {
        let request = self
            .layout
            .request
            .as_ref()
            .filter(|_| self.is_pinned && self.may_pin);
        let Some(request) = request.filter(|_| plan.nodes == self.layout.nodes) else {
            return Vec::new();
        };
        let has_count = request.nodes == Some(plan.nodes) && request.max_nodes.is_none();
        let nodes = (!has_count).then(|| format!("--nodes={}", plan.nodes));
        let per_node = format!("--ntasks-per-node={}", plan.tasks / plan.nodes);
        nodes
            .into_iter()
            .chain((plan.nodes > 1 && self.can_even_out()).then_some(per_node))
            .collect()
    }

    /// What the worst packing takes, where the tasks cannot be held in place.
    fn for_any_packing(&self, need: &Need) -> Option<u64> {
        let bytes = match self.per {
            MemoryUnit::Node => padded(need.packed_node_bytes, self.margin, HEADROOM_BYTES),
            _ => padded(need.rank_bytes, self.margin, HEADROOM_BYTES)
                .saturating_mul(self.tasks.into()),
        };
        (self.is_pinned && (self.layout.nodes > 1 || !self.may_pin) && !self.can_even_out())
            .then(|| self.allowing(bytes))
    }

    /// What a run calls for on the fullest node, and why.
    pub fn wanted(
        &self,
        run: &Run,
        settings: &Settings,
        time_seconds: Option<u64>,
    ) -> (u64, Basis) {
        let (need, profile) = (&run.memory, &run.profile);
        let had_bytes = need.limit_bytes.unwrap_or(0);
        // File pages and empty heaps are no reason for more, to a job that ran well without it.
        let files = if need.had_others_cache {
            &need.with_files
        } else {
            &need.held
        };
        let measured = (self
            .for_need(&need.full)
            .min(need.limit_bytes.unwrap_or(u64::MAX)))
        .max(self.for_need(files));
        let held_bytes = self.for_need(&need.held);
        let with_more =
            |bytes| held_bytes.saturating_add(self.allowing(padded(bytes, self.margin, 0)));
        let thrashing = profile.waits.thrashing.map(|it| {
            let by_files = it.files_bytes.map(with_more).filter(|it| *it > had_bytes);
            by_files.unwrap_or(had_bytes.saturating_mul(if it.is_at_limit { 3 } else { 1 }))
        });
        let growing = profile
            .growth
            .zip(time_seconds)
            .filter(|_| run.outcome == Outcome::Timeout)
            .map(|(growth, seconds)| {
                let more_seconds = (seconds as f64 - run.elapsed_seconds).max(0.0);
                with_more((growth.bytes_per_second() * more_seconds) as u64)
            });
        let own = profile
            .layout
            .srun_options
            .iter()
            .filter(|it| MemoryUnit::named(it).is_some());
        let follows_job = own.map(|it| settings.is_fixed(it, &profile.layout)).max() == Some(false);
        // A step that had just as much as its job would not show that it set its own memory.
        let reserved_bytes = need.reserved_bytes.saturating_add(MIB).min(had_bytes);
        // A run that forbids a cut is no reason to go back to its own, larger request.
        // Among a rule's runs, the latest may only be one with a small input.
        let latest_bytes = self.had_bytes.filter(|_| !settings.has_varied_work());
        let uncut_bytes = had_bytes.min(latest_bytes.unwrap_or(u64::MAX));
        let is_capped = measured < self.for_need(&need.full) && measured > self.for_need(files);
        let is_unsized = need.has_unsized_heap();
        let candidates = [
            (
                Some(measured),
                if is_capped {
                    Basis::AsItRan
                } else {
                    Basis::Measured
                },
            ),
            (
                need.counted.map(|(_, it)| self.for_need(&it)),
                Basis::Counted,
            ),
            ((!follows_job).then_some(reserved_bytes), Basis::Reserved),
            (
                self.for_any_packing(&need.full)
                    .map(|it| it.min(uncut_bytes)),
                Basis::Unpinned,
            ),
            (is_unsized.then_some(uncut_bytes), Basis::UnsizedHeap),
            (
                run.restraint_under(settings).map(|_| uncut_bytes),
                Basis::Restrained,
            ),
            (growing, Basis::Growing),
            (thrashing, Basis::Thrashing),
        ];
        let known = candidates
            .into_iter()
            .filter_map(|(bytes, basis)| Some((bytes?, basis)));
        let highest = known
            .max_by_key(|(bytes, _)| *bytes)
            .unwrap_or((measured, Basis::Measured));
        match need.after_kill_bytes {
            // The verdict has named this figure, and the user should not get two.
            Some(bytes) => (bytes.max(uncut_bytes), Basis::AfterKill),
            None => highest,
        }
    }

    pub fn for_need(&self, need: &Need) -> u64 {
        let on_node = |bytes| padded(bytes, self.margin, HEADROOM_BYTES);
        let for_tasks = |bytes, tasks: f64| scaled(bytes, f64::from(self.tasks) / tasks.max(0.001));
        let is_evened = self.is_pinned && self.can_even_out() && self.layout.nodes > 1;
        let even_tasks = self.layout.tasks.div_ceil(self.layout.nodes).into();
        // A step has a limit of its own, and slurmstepd is all that shares it.
        let of_step = match need.step.bytes {
            0 => 0,
            bytes => for_tasks(
                padded(bytes, self.margin, HEADROOM_BYTES / 2),
                need.step.tasks,
            ),
        };
        self.allowing(match self.per {
            MemoryUnit::Node if is_evened => on_node(need.even_node_bytes),
            MemoryUnit::Node => on_node(need.node_bytes),
            _ if self.has_fewer_tasks => on_node(need.node_bytes).max(of_step),
            _ if is_evened => for_tasks(on_node(need.even_node_bytes), even_tasks),
            _ => for_tasks(on_node(need.node.bytes), need.node.tasks).max(of_step),
        })
    }

    fn allowing(&self, limit_bytes: u64) -> u64 {
        allowing(limit_bytes, Some(&self.layout.site))
    }

    pub fn request(&self, node_bytes: u64) -> MemoryRequest {
        self.rounded_request(node_bytes, round_request)
    }

    pub fn rounded_request(&self, node_bytes: u64, round: fn(u64) -> u64) -> MemoryRequest {
        let of = |units| MemoryRequest {
            per: self.per,
            bytes: round(node_bytes.div_ceil(units)),
        };
        of(self.units_for(of(self.units)))
    }

    /// The largest request that gives a node no more than this.
    pub fn request_within(&self, most_bytes: u64) -> MemoryRequest {
        MemoryRequest {
            per: self.per,
            bytes: (most_bytes / self.units / MIB).max(1) * MIB,
        }
    }

    /// Over `MaxMemPerCPU`, Slurm shares the total out anew, and a core's spare threads add nothing.
    fn units_for(&self, request: MemoryRequest) -> u64 {
        let most = self
            .layout
            .site
            .partition
            .and_then(|it| it.max_bytes_per_cpu);
        match self.per == MemoryUnit::Cpu && most.is_some_and(|it| request.bytes > it) {
            true => self.units.min(self.asked_cpus),
            false => self.units,
        }
    }

    pub fn total(&self, request: MemoryRequest) -> u64 {
        request.bytes.saturating_mul(self.units_for(request))
    }
}
