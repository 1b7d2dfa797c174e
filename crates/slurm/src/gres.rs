//! The GPUs of a step, from the variables that slurmstepd sets and from gres.conf.

use steptally_core::gpu_allocation::{GpuAllocation, GpuSlot, MOST_GPUS};
use steptally_core::record::{Record, Request};

use crate::conf::{Entry, SlurmConf};
use crate::environment::Environment;
use crate::host_list::expand;

/// These two hold Slurm's indexes on the node. `CUDA_VISIBLE_DEVICES` may count from 0 instead.
const JOB_VARIABLE: &str = "SLURM_JOB_GPUS";
const STEP_VARIABLE: &str = "SLURM_STEP_GPUS";
/// Slurm sets or clears each only where the site has its resource.
const SHARING_VARIABLES: [(&str, &str); 2] = [
    ("shard", "SLURM_SHARDS_ON_NODE"),
    ("mps", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"),
];

/// Whether the site has GPUs at all. Where it has none, Slurm leaves the variables as the user set them.
pub fn has_gpus(conf: &SlurmConf) -> bool {
    conf.lists("grestypes", "gpu")
}

/// `None` if the step has no GPU. `record` says which step it is.
pub fn allocation(
    conf: &SlurmConf,
    environment: &impl Environment,
    record: &Record,
) -> Option<GpuAllocation> {
    let list = |name: &str| {
        let text = String::from_utf8_lossy(&environment.bytes(name)?).into_owned();
        Some(Vec::from_iter(
            text.split(',').take(MOST_GPUS).map(String::from),
        ))
    };
    // A step inherits the script's variable, which is about the script's node.
    let variable = match record.step.as_str() {
        "extern" => return None,
        "batch" | "interactive" => JOB_VARIABLE,
        _ => STEP_VARIABLE,
    };
    let indexes = list(variable)?;
    // Before 22.05, a job with no GPU keeps the variables of the job that submitted it.
    let asks_for_none = |it: &Request| it.is_as_made && it.gpus.is_empty() && !it.is_exclusive;
    if conf.release.is_some_and(|it| it < (22, 5))
        && record.request.as_ref().is_some_and(asks_for_none)
    {
        return None;
    }
    let visible = list("CUDA_VISIBLE_DEVICES").filter(|it| it.len() == indexes.len());
    let slot = |(place, index): (usize, &String)| {
        let name = visible.as_ref().map(|it| &it[place]);
        let is_uuid = |it: &&String| it.starts_with("GPU-") || it.starts_with("MIG-");
        Some(GpuSlot {
            index: index.parse().ok()?,
            uuid: name.filter(is_uuid).cloned(),
        })
    };
    let mut slots: Vec<_> = indexes
        .iter()
        .enumerate()
        .map(slot)
        .collect::<Option<_>>()?;
    slots.sort_by_key(|it| it.index);
    slots.dedup_by_key(|it| it.index);
    let mut asked = record.request.iter().flat_map(|it| &it.gpus);
    let mut allocation = GpuAllocation {
        slots,
        is_shared: (SHARING_VARIABLES.iter())
            .any(|(gres, name)| conf.lists("grestypes", gres) && environment.bytes(name).is_some())
            || asked.any(|it| it.split(['=', ',']).any(is_shared_gres)),
        is_jobs: variable == JOB_VARIABLE,
        ..GpuAllocation::default()
    };
    if conf.cgroup_conf().is_on("constraindevices")
        && let Ok(gres) = SlurmConf::read(&conf.beside("gres.conf"))
    {
        (allocation.file_numbers, allocation.is_detected) = device_files(&gres, &record.node);
    }
    Some(allocation)
}

/// Whether an item of `--gres`, such as `shard:2`, asks for a part of a GPU.
pub(crate) fn is_shared_gres(item: &str) -> bool {
    matches!(item.split(':').next(), Some("shard" | "mps"))
}

/// The numbers of the node's GPU files, unless a line has none, and whether Slurm detects GPUs there.
fn device_files(gres: &SlurmConf, node: &str) -> (Vec<u32>, bool) {
    let is_ours = |it: &Entry| it.hosts().is_some_and(|it| it.iter().any(|it| it == node));
    let own = Vec::from_iter(gres.nodes().filter(is_ours));
    let detection = own.iter().find_map(|it| it.get("autodetect"));
    let detection = detection.or(gres.get("autodetect"));
    let is_gpu = |name: &str| name.eq_ignore_ascii_case("gpu");
    let general = Vec::from_iter(gres.resources().filter(|it| is_gpu(&it.name)));
    let lines = (own.iter().filter(|it| it.get("name").is_some_and(is_gpu))).chain(&general);
    let files_of = |line: &Entry| match line.get("multiplefiles") {
        // They are one GPU's, and the first is its device.
        Some(list) => expand(list)?.into_iter().next().map(|it| vec![it]),
        None => expand(line.get("file").or(line.get("files"))?),
    };
    let files = lines.map(files_of).collect::<Option<Vec<_>>>();
    let numbered = files.unwrap_or_default().concat().into_iter().map(|file| {
        let stem = file.trim_end_matches(|it: char| it.is_ascii_digit());
        Some((stem.to_owned(), file[stem.len()..].parse::<u32>().ok()?))
    });
    // Slurm sorts them by name, with numbers in the order of their values.
    let mut numbered = numbered.collect::<Option<Vec<_>>>().unwrap_or_default();
    numbered.sort();
    let is_detected = detection.is_some_and(|it| !it.eq_ignore_ascii_case("off"));
    (numbered.into_iter().map(|it| it.1).collect(), is_detected)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Variables(&'static str);

    impl Environment for Variables {
        fn bytes(&self, name: &str) -> Option<Vec<u8>> {
            let mut pairs = self.0.split(' ').filter_map(|it| it.split_once('='));
            pairs.find(|it| it.0 == name).map(|it| it.1.into())
        }
    }

    fn find(step: &str, variables: &'static str, gres: &str) -> Option<GpuAllocation> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("slurm.conf", "TaskPlugin=task/cgroup"),
            ("cgroup.conf", "ConstrainDevices=yes"),
            ("gres.conf", gres),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let record = Record {
            step: step.into(),
            node: "gpu2".into(),
            ..Record::default()
        };
        let conf = SlurmConf::read(&folder.path().join("slurm.conf")).unwrap();
        allocation(&conf, &Variables(variables), &record)
    }

    #[test]
    fn each_kind_of_step_has_its_own_variable() {
        let indexes = |step, variables| {
            find(step, variables, "").map(|it| Vec::from_iter(it.slots.iter().map(|it| it.index)))
        };
        let both = "SLURM_JOB_GPUS=2,3 SLURM_STEP_GPUS=3 CUDA_VISIBLE_DEVICES=0";
        assert_eq!(indexes("batch", both), Some(vec![2, 3]));
        assert_eq!(indexes("0", both), Some(vec![3]));
        assert_eq!(indexes("extern", both), None);
        assert_eq!(
            indexes("0", "SLURM_JOB_GPUS=2 CUDA_VISIBLE_DEVICES=0"),
            None
        );
        assert_eq!(indexes("batch", "SLURM_JOB_GPUS="), None);
    }

    #[test]
    fn variables_that_slurm_has_not_set_are_not_believed() {
        let variables = Variables("SLURM_JOB_GPUS=0 CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=50");
        let record = Record {
            step: "batch".into(),
            request: Some(Request {
                is_as_made: true,
                ..Request::default()
            }),
            ..Record::default()
        };
        let is_shared = |types: &str, release| {
            let conf = SlurmConf::from_listing(&format!("GresTypes = {types}")).on(Some(release));
            allocation(&conf, &variables, &record).map(|it| it.is_shared)
        };
        assert_eq!(is_shared("gpu", (22, 5)), Some(false));
        assert_eq!(is_shared("gpu,mps", (22, 5)), Some(true));
        assert_eq!(is_shared("gpu", (20, 11)), None);
    }

    #[test]
    fn a_slice_is_named_by_its_uuid() {
        let variables = "SLURM_JOB_GPUS=0,4 CUDA_VISIBLE_DEVICES=0,MIG-abc";
        let slots = find("batch", variables, "").unwrap().slots;
        assert_eq!(
            [&slots[0].uuid, &slots[1].uuid],
            [&None, &Some("MIG-abc".into())]
        );
    }

    #[test]
    fn the_nodes_device_files_are_in_slurms_order() {
        for (gres, numbers, is_detected) in [
            (
                "Name=gpu File=/dev/nvidia[2-3]\nName=shard Count=8",
                &[2, 3][..],
                false,
            ),
            (
                "name=GPU file=/dev/nvidia10\r\nName=gpu File=\"/dev/nvidia9\" # old",
                &[9, 10],
                false,
            ),
            (
                "AutoDetect=nvml\nNodeName=gpu1 Name=gpu File=/dev/nvidia0\n\
                 NodeName=gpu[2-4] Name=gpu Type=a100 File=/dev/nvidia[1,4]",
                &[1, 4],
                true,
            ),
            (
                "AutoDetect=nvml\nNodeName=gpu2 AutoDetect=off Name=gpu File=/dev/dri/renderD129",
                &[129],
                false,
            ),
            (
                "Name=gpu MultipleFiles=/dev/nvidia1,/dev/nvidia-caps/nvidia-cap[21-22]",
                &[1],
                false,
            ),
            (
                "AutoDetect=nvml\nName=gpu File=/dev/nvidia0\nName=gpu Type=a100",
                &[],
                true,
            ),
            ("Name=gpu File=/dev/null", &[], false),
        ] {
            let found = find("batch", "SLURM_JOB_GPUS=0", gres).unwrap();
            assert_eq!(
                (&found.file_numbers[..], found.is_detected),
                (numbers, is_detected),
                "{gres}"
            );
        }
    }
}
