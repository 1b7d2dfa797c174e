//! Whether slurmctld runs with the settings for memory that the files now have.

use steptally_slurm::conf::SlurmConf;
use steptally_slurm::enforcement::{constrains_memory, gatherer, polls};

use super::check_result::CheckResult;
use super::site::Site;

/// The figures in cgroup.conf that shape a limit, each with its default.
const FIGURES: [(&str, f64); 4] = [
    ("AllowedRAMSpace", 100.0),
    ("AllowedSwapSpace", 0.0),
    ("MaxRAMPercent", 100.0),
    ("MinRAMSpace", 30.0),
];

pub fn awaits_restart(site: &Site) -> Option<CheckResult> {
    let running = site.running.as_ref()?;
    let mut changed = in_slurm_conf(running, &site.slurm);
    if !site.is_cgroup_hidden && site.slurm.uses("taskplugin", "cgroup") {
        changed.extend(in_cgroup_conf(running, &site.cgroup));
    }
    (!changed.is_empty()).then(|| {
        CheckResult::warning(
            "running",
            format!("slurmctld runs with other settings than the files have: {}", changed.join(", ")),
            "give every machine the same slurm.conf and cgroup.conf, and restart slurmctld and each slurmd",
        )
    })
}

fn in_slurm_conf(running: &SlurmConf, file: &SlurmConf) -> Vec<&'static str> {
    let differs = |of: &dyn Fn(&SlurmConf) -> bool| of(running) != of(file);
    let loses_processes =
        |it: &SlurmConf| it.uses("proctracktype", "pgid") || it.uses("proctracktype", "linuxproc");
    let settings = [
        (
            "SelectTypeParameters",
            differs(&|it| it.is_memory_consumable(file.release) != Some(false)),
        ),
        ("TaskPlugin", differs(&|it| it.uses("taskplugin", "cgroup"))),
        ("ProctrackType", differs(&loses_processes)),
        (
            "JobAcctGatherParams",
            differs(&SlurmConf::wants_over_memory_kill),
        ),
        ("JobAcctGatherFrequency", differs(&polls)),
        (
            "JobAcctGatherType or its parameters",
            gatherer(running) != gatherer(file),
        ),
    ];
    settings.iter().filter(|it| it.1).map(|it| it.0).collect()
}

fn in_cgroup_conf(running: &SlurmConf, file: &SlurmConf) -> Vec<&'static str> {
    if running.get("constrainramspace").is_none() {
        return Vec::new();
    }
    let mut changed = vec!["ConstrainRAMSpace", "ConstrainSwapSpace"];
    changed.retain(|name| {
        let key = name.to_ascii_lowercase();
        running.is_on(&key) != file.is_on(&key)
    });
    if running.uses("cgroupplugin", "disabled") != file.uses("cgroupplugin", "disabled") {
        changed.push("CgroupPlugin");
    }
    for (name, default) in FIGURES {
        let figure = |conf: &SlurmConf| {
            let text = conf.get(&name.to_ascii_lowercase())?;
            text.trim_end_matches(['%', 'M', 'B', ' '])
                .parse::<f64>()
                .ok()
        };
        // scontrol rounds to tenths.
        let is_other = |it: f64| (it - figure(file).unwrap_or(default)).abs() > 0.06;
        if constrains_memory(running)
            && constrains_memory(file)
            && figure(running).is_some_and(is_other)
        {
            changed.push(name);
        }
    }
    changed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_cgroup_conf_shows_until_the_restart() {
        let running = SlurmConf::from_listing(
            "ConstrainRAMSpace = yes\nAllowedRAMSpace = 97.5%\nMinRAMSpace = 30 MB\nConstrainSwapSpace = no",
        );
        for (file, expected) in [
            ("ConstrainRAMSpace=True\nAllowedRAMSpace=97.54", ""),
            ("", "ConstrainRAMSpace"),
            (
                "ConstrainRAMSpace=yes\nMinRAMSpace=500",
                "AllowedRAMSpace MinRAMSpace",
            ),
        ] {
            let changed = in_cgroup_conf(&running, &SlurmConf::from_listing(file));
            assert_eq!(changed.join(" "), expected, "{file}");
        }
    }
}
