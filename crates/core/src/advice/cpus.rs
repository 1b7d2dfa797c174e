//! The figures for `--nodes`, `--ntasks` and `--cpus-per-task`.

use super::output::{Advice, Settings};
use super::run::Run;
use crate::finding::Code;
use crate::label::counted;
use crate::profile::{CpuNeed, Layout};
use crate::record::Request;
use crate::request::with_margin;
use crate::units::request;

/// The shape of the next run.
#[derive(Debug, Clone, Copy)]
pub(super) struct Plan {
    pub nodes: u32,
    pub tasks: u32,
    pub cpus_per_task: u32,
    /// The GPUs on each node, if they are to be fewer.
    pub fewer_gpus: Option<u32>,
    pub is_changed: bool,
}

impl Plan {
    pub fn describe(&self, advice: &mut Advice) {
        (advice.nodes, advice.tasks, advice.cpus_per_task) =
            (self.nodes, self.tasks, self.cpus_per_task);
    }

    /// The same tasks on the same nodes.
    pub fn with_cpus(layout: &Layout, cpus_per_task: u32) -> Self {
        Self {
            nodes: layout.nodes,
            tasks: layout.tasks,
            cpus_per_task,
            fewer_gpus: None,
            is_changed: cpus_per_task != layout.cpus_per_task,
        }
    }
}

pub(super) fn advise(
    runs: &[&Run],
    latest: &Run,
    fewer_gpus: Option<u32>,
    settings: &Settings,
    advice: &mut Advice,
) -> Plan {
    let layout = &latest.profile.layout;
    let plans = runs.iter().map(|it| (*it, plan(it, layout, settings)));
    let plans: Vec<(&Run, Plan)> = plans.collect();
    let most = |part: fn(&Plan) -> u32| plans.iter().map(|(_, it)| part(it)).max().unwrap_or(1);
    let (nodes, tasks) = (most(|it| it.nodes), most(|it| it.tasks));
    let cpus_per_task = most(|it| it.cpus_per_task);
    let plan = Plan {
        nodes,
        tasks,
        cpus_per_task,
        fewer_gpus,
        is_changed: (nodes, tasks, cpus_per_task, fewer_gpus)
            != (layout.nodes, layout.tasks, layout.cpus_per_task, None),
    };
    set_options(&plan, layout, advice);
    let neediest = plans
        .iter()
        .max_by_key(|(_, it)| (it.cpus_per_task, it.tasks));
    explain(
        neediest.map_or(latest, |(run, _)| run),
        &plan,
        layout,
        settings,
        advice,
    );
    plan
}

/// What `run` calls for, as a change to `layout`.
pub(super) fn plan(run: &Run, layout: &Layout, settings: &Settings) -> Plan {
    let (need, seen) = (&run.profile.cpus, &run.profile.layout);
    let mut plan = Plan::with_cpus(layout, layout.cpus_per_task);
    // With fewer, MaxMemPerCPU would have Slurm add them again.
    let bytes_per_cpu = layout.site.partition.and_then(|it| it.max_bytes_per_cpu);
    let least_cpus = bytes_per_cpu.map_or(0, |it| {
        with_margin(run.memory.full.node_bytes).div_ceil(it.max(1))
    });
    let least_cpus = u32::try_from(least_cpus).unwrap_or(u32::MAX);
    let is_held = why_held(run, layout, settings).is_some();
    let (nodes, tasks) = (seen.used_nodes.clamp(1, layout.nodes), layout.tasks);
    // Ranks and pools that count the tasks would crowd onto the nodes that are left.
    let counts_tasks = seen.has_launcher || follows(need.workers, tasks);
    // A rule's tasks and nodes are its workflow's to set.
    let may_move = !settings.has_varied_work()
        && run.restraint.is_none()
        && !seen.may_hide_work
        && !counts_tasks
        && !layout.has_any(&Request::TIED_TO_TASKS)
        && (seen.nodes, seen.tasks) == (layout.nodes, tasks);
    if may_move {
        // What the unused nodes had is dropped with them.
        let on_those = (u64::from(tasks) * u64::from(nodes)).div_ceil(layout.nodes.into()) as u32;
        let by_cpus = need
            .wanted_in_all
            .div_ceil(layout.cpus_per_task)
            .max(least_cpus.div_ceil(layout.cpus_per_task));
        let wanted = by_cpus.max(seen.launched_tasks).max(nodes);
        let may_cut =
            !is_held && nodes == 1 && (layout.nodes > 1 || is_worth_cutting(wanted, tasks));
        // More than its share may not fit, unless srun has shown that it does.
        let most = on_those.max(seen.launched_tasks).min(tasks);
        (plan.nodes, plan.tasks) = (nodes, if may_cut { wanted.min(most) } else { most });
    }
    let per_node = plan.tasks.div_ceil(plan.nodes);
    let wanted = match plan.tasks < layout.tasks {
        true => need
            .wanted_per_task
            .max(need.wanted_on_node.div_ceil(per_node)),
        false => need.wanted_per_task,
    };
    let wanted = wanted.max(least_cpus.div_ceil(per_node));
    let used = need.used_on_node.div_ceil(per_node);
    let is_tied = layout.has_whole_nodes() || layout.has_any(&Request::TIED_TO_CPUS);
    if used > layout.cpus_per_task && layout.nodes == 1 && !is_tied {
        plan.cpus_per_task = used;
    } else if !is_held && is_worth_cutting(wanted, layout.cpus_per_task) {
        plan.cpus_per_task = wanted.max(1);
    }
    plan
}

/// A job that kept nearly all its CPUs busy would have used the rest as well.
fn is_worth_cutting(wanted: u32, had: u32) -> bool {
    u64::from(wanted) * 5 <= u64::from(had) * 4
}

/// Whether a pool seems to take its size from this count, give or take one.
fn follows(workers: [u32; 2], count: u32) -> bool {
    count > 1 && workers.iter().any(|it| *it > 1 && it.abs_diff(count) <= 1)
}

/// Why CPUs that seem idle must stay.
fn why_held(run: &Run, layout: &Layout, settings: &Settings) -> Option<String> {
    let CpuNeed {
        workers,
        wanted_in_all,
        ..
    } = run.profile.cpus;
    let srun_options = run.profile.layout.srun_options.iter();
    let mut fixed =
        srun_options.filter(|it| it.contains("cpu") && settings.is_fixed(it, &run.profile.layout));
    let per_node = layout.asked_cpus().div_ceil(layout.nodes);
    Some(if let Some(restraint) = run.restraint_under(settings) {
        format!("job {} {}", run.label, restraint.words())
    } else if run.profile.waits.starved_share.is_some() && wanted_in_all > layout.asked_cpus() / 2 {
        "its threads waited for a CPU".into()
    } else if run.profile.gpus.may_wait_for_cpus {
        "its GPU may be waiting for them".into()
    } else if layout.has_whole_nodes() {
        "it gets whole nodes".into()
    } else if layout.has_any(&Request::TIED_TO_CPUS)
        || is_per_gpu(layout) && layout.site.gpus.is_none()
    {
        "other options of its request set its CPUs".into()
    } else if let Some(option) = fixed.next() {
        format!("an srun in it has its own --{option}, which would have to change too")
    } else if follows(workers, layout.cpus_per_task) || follows(workers, per_node) {
        "it starts a worker for each CPU, and fewer workers may be slower".into()
    } else if settings.script_counts_cpus && workers.iter().any(|it| *it > 1) {
        "its script counts its CPUs or tasks, and fewer workers may be slower".into()
    } else {
        return None;
    })
}

/// Whether `--cpus-per-task` is what gives the job its CPUs.
pub(super) fn are_per_task(layout: &Layout) -> bool {
    !is_per_gpu(layout) && !layout.has_any(&Request::TIED_TO_CPUS)
}

fn is_per_gpu(layout: &Layout) -> bool {
    layout
        .request
        .as_ref()
        .is_some_and(|it| it.cpus_per_gpu.is_some())
}

pub(super) fn set_options(plan: &Plan, layout: &Layout, advice: &mut Advice) {
    let cpus = format!("--cpus-per-task={}", plan.cpus_per_task);
    let Some(request) = &layout.request else {
        return advice.options.push(cpus);
    };
    if (plan.nodes, plan.tasks) != (layout.nodes, layout.tasks) {
        if plan.nodes != layout.nodes || plan.tasks > 1 && request.nodes != Some(plan.nodes) {
            advice.options.push(format!("--nodes={}", plan.nodes));
        }
        advice.options.push(format!("--ntasks={}", plan.tasks));
        match plan.nodes {
            1 => advice
                .remove
                .extend(request.tasks_per_node.map(|_| "--ntasks-per-node".into())),
            nodes => advice
                .options
                .push(format!("--ntasks-per-node={}", plan.tasks.div_ceil(nodes))),
        }
    }
    // With fewer GPUs, each must bring more CPUs.
    let gpus = plan
        .fewer_gpus
        .or(layout.site.gpus)
        .filter(|_| is_per_gpu(layout));
    if plan.cpus_per_task != layout.cpus_per_task || gpus.and(plan.fewer_gpus).is_some() {
        let on_node = plan
            .cpus_per_task
            .saturating_mul(plan.tasks.div_ceil(plan.nodes));
        advice.options.push(match gpus {
            Some(gpus) => format!("--cpus-per-gpu={}", on_node.div_ceil(gpus.max(1))),
            None => cpus,
        });
    }
}

pub(super) fn explain(
    run: &Run,
    plan: &Plan,
    layout: &Layout,
    settings: &Settings,
    advice: &mut Advice,
) {
    let need = &run.profile.cpus;
    let (had, next) = (
        layout.asked_cpus(),
        plan.tasks.saturating_mul(plan.cpus_per_task),
    );
    let is_saturated = run.mean_busy_cpus >= 0.85 * f64::from(had);
    let cpus = |count: u32| counted(count.into(), "CPU", "CPUs");
    let conclusion = match why_held(run, layout, settings) {
        _ if next < had => format!("{} will do, and more would sit idle", cpus(next)),
        _ if next > had => format!("it used {}, more than the latest request has", cpus(next)),
        _ if run.findings.iter().any(|it| it.code == Code::GpuStarved) => {
            "its GPU waited for them, so more may make it faster".into()
        }
        _ if had == 1 => "one CPU is enough".into(),
        _ if is_saturated => "more may make it faster".into(),
        Some(why) => format!("the request is not lowered, as {why}"),
        None => "fewer may slow it".into(),
    };
    let added = run
        .findings
        .iter()
        .find(|it| it.code == Code::SiteAddedCpus);
    let added = added.map_or(String::new(), |it| format!(". Note: {}", it.message));
    advice.reasons.push(format!(
        "CPUs: job {} used {:.1} on average, of the {} that it asked for; {conclusion}{added}",
        run.label,
        run.mean_busy_cpus,
        run.profile.layout.asked_cpus()
    ));
    if layout.is_exclusive_and_half_idle(need.wanted_in_all) && run.restraint.is_none() {
        advice.warnings.push(format!(
            "--exclusive gave it {}, and it wanted {}: unless it needs its nodes to itself, drop that and ask for --mem={} and the CPUs",
            cpus(layout.allocated_cpus),
            need.wanted_in_all,
            request(with_margin(run.memory.full.node_bytes))
        ));
    }
    if need.used_on_node > 1 && need.serial_share >= 0.25 && run.elapsed_seconds >= 60.0 {
        advice.warnings.push(format!(
            "it was serial for {:.0}% of the time, when all CPUs but one sit idle; \
             that part could be a job of its own",
            100.0 * need.serial_share
        ));
    }
}
