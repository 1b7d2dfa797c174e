//! The number of GPUs, in the option by which the job asks for them.

use super::output::{Advice, Settings};
use super::run::Run;
use crate::finding::Code;
use crate::gpu_allocation::{counted_item, is_for_gpus};
use crate::label::counted;
use crate::profile::Layout;
use crate::record::{MemoryUnit, Request};

/// Returns the GPUs for each node, if the next run is to have fewer.
pub(super) fn advise(
    runs: &[&Run],
    latest: &Run,
    settings: &Settings,
    advice: &mut Advice,
) -> Option<u32> {
    let had = Some(latest.profile.gpus.had_on_node).filter(|it| *it > 0)?;
    advice.gpus_per_node = Some(had);
    let measured = runs
        .iter()
        .filter(|it| it.profile.gpus.needed_on_node.is_some());
    let neediest = measured.max_by_key(|it| it.profile.gpus.needed_on_node)?;
    let need = &neediest.profile.gpus;
    let cut = cut(runs, latest, need.needed_on_node?, settings);
    let conclusion = match &cut {
        _ if need.opened_in_all == need.had_in_all && need.had_on_node >= had => {
            "the request stays".into()
        }
        Ok((0, _)) => "it can do without".into(),
        Ok((next, _)) if latest.profile.layout.nodes > 1 => format!("{next} a node will do"),
        Ok((next, _)) => format!("{next} will do"),
        Err(why) => format!("the request is not lowered, as {why}"),
    };
    advice.reasons.push(format!(
        "GPUs: job {} opened {} of the {} that it had; {conclusion}",
        neediest.label,
        need.opened_in_all,
        counted(need.had_in_all.into(), "GPU", "GPUs")
    ));
    let (next, (name, value)) = cut.ok()?;
    match value {
        Some(value) => advice.options.push(format!("{name}={value}")),
        None => advice.remove.push(name.into()),
    }
    advice.warnings.extend((next == 0).then(|| {
        "if it was meant to use a GPU, mend that and keep the request. Without one, it may need \
         another partition"
            .into()
    }));
    advice.gpus_per_node = Some(next);
    Some(next)
}

/// An option's name, and its new value if it is to stay.
type Change<'a> = (&'a str, Option<String>);

/// The GPUs for each node and the option that asks for them, or why the request must stay.
fn cut<'a>(
    runs: &[&Run],
    latest: &'a Run,
    needed: u32,
    settings: &Settings,
) -> Result<(u32, Change<'a>), String> {
    let (layout, had) = (&latest.profile.layout, latest.profile.gpus.had_on_node);
    runs.iter()
        .try_for_each(|it| shows_its_need(it, settings))?;
    let request = layout.request.as_ref();
    let (request, name, value) = match request.map(|it| (it, &it.gpus[..])) {
        Some((request, [only])) => only.split_once('=').map(|it| (request, it.0, it.1)),
        _ => None,
    }
    .ok_or("it does not ask for them by one --gres or --gpus option")?;
    let next = needed.max(has_per_gpu_options(request, layout).into());
    if needed >= had {
        return Err(match layout.nodes {
            1 => "it opened the last of them, which it may name by number".into(),
            _ => "each node gets the same number, and one node opened its last".into(),
        });
    }
    let sets_tasks = request.has_any(&["ntasks-per-gpu"])
        || request.has_any(&["gpus-per-task"]) && request.tasks.is_none();
    let is_per_node = ["--gres", "--gpus-per-node"].contains(&name)
        || name == "--gpus" && layout.nodes == 1
        || name == "--gpus-per-task" && layout.tasks == layout.nodes;
    if next >= had {
        return Err("it asks for memory or CPUs by the GPU, and so must have one".into());
    }
    if sets_tasks || next > 0 && !is_per_node {
        return Err(format!(
            "a lower {name} could also change its tasks, or where they run"
        ));
    }
    if request.has_any(&Request::TIED_TO_GPUS) {
        return Err("it binds its tasks to them".into());
    }
    // DefCpuPerGPU gives a job that asks for no CPUs fewer of them with fewer GPUs.
    let in_whole_cores = layout.cpus_given_for(layout.tasks, layout.cpus_per_task);
    let with_fewer = (u64::from(layout.allocated_cpus) * u64::from(next) / u64::from(had))
        .max(in_whole_cores.into());
    let lacks_cpus = |it: &&Run| {
        it.profile.gpus.may_wait_for_cpus || u64::from(it.profile.cpus.wanted_in_all) > with_fewer
    };
    let may_lose_cpus = layout.has_added_cpus() && with_fewer < layout.allocated_cpus.into();
    if may_lose_cpus && runs.iter().any(lacks_cpus) {
        return Err("it needs CPUs that it did not ask for, and that may come with them".into());
    }
    let value = respelled(name, value, next).ok_or("it asks for several kinds, or for shards")?;
    Ok((next, (name, Some(value).filter(|it| !it.is_empty()))))
}

fn shows_its_need(run: &Run, settings: &Settings) -> Result<(), String> {
    let (layout, need) = (&run.profile.layout, &run.profile.gpus);
    let has_finding = run.findings.iter().any(|it| it.code == Code::GpuUnused);
    let why = if let Some(restraint) = run.restraint_under(settings) {
        restraint.words()
    } else if need.needed_on_node.is_none() {
        "has no full record of its GPUs"
    } else if need.opened_in_all < need.had_in_all && !has_finding {
        "was too short to show what it needs"
    } else if layout.may_hide_work {
        "may have done work that no record shows"
    } else if layout.has_whole_nodes() {
        "gets whole nodes"
    } else if (layout.srun_options.iter())
        .any(|it| is_for_gpus(it) && settings.is_fixed(it, layout))
    {
        "has an srun with its own option for GPUs, which would have to change too"
    } else {
        return Ok(());
    };
    Err(format!("job {} {why}", run.label))
}

/// Slurm refuses these in a job with no GPU.
fn has_per_gpu_options(request: &Request, layout: &Layout) -> bool {
    let memory = [request.memory, layout.site.memory];
    request.cpus_per_gpu.is_some() || memory.iter().flatten().any(|it| it.per == MemoryUnit::Gpu)
}

/// `value` with another count of GPUs, and all else as it was. With 0, their item is left out.
fn respelled(name: &str, value: &str, count: u32) -> Option<String> {
    let mut items = value
        .split(',')
        .filter_map(|it| Some((it, counted_item(name, it)?.0)));
    let (only, kind) = items.next().filter(|_| items.next().is_none())?;
    let new = value.split(',').filter_map(|item| match item == only {
        true => (count > 0).then(|| format!("{kind}{count}")),
        false => Some(item.to_owned()),
    });
    Some(Vec::from_iter(new).join(","))
}

#[cfg(test)]
mod tests {
    use super::respelled;

    #[test]
    fn only_the_count_of_gpus_changes() {
        for (name, value, count, new) in [
            ("--gres", "gpu:4", 1, Some("gpu:1")),
            (
                "--gres",
                "tmp:10G,gpu:a100:4",
                2,
                Some("tmp:10G,gpu:a100:2"),
            ),
            ("--gres", "gpu:a100,tmp:10G", 0, Some("tmp:10G")),
            ("--gres", "gpu", 0, Some("")),
            ("--gpus", "4", 1, Some("1")),
            ("--gpus-per-node", "1g.5gb:4", 3, Some("1g.5gb:3")),
            ("--gres", "gpu:a100:1,gpu:v100:1", 1, None),
            ("--gres", "shard:4", 0, None),
            ("--gres", "gpu_mem:4", 0, None),
        ] {
            assert_eq!(respelled(name, value, count).as_deref(), new, "{value}");
        }
    }
}
