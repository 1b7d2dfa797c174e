//! `steptally doctor` on the configuration files of sites with known faults.

mod common;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use common::{Scratch, text};
use serde_json::Value;

const HEALTHY: &str = "ClusterName=hive\nNodeName=n1\nSelectType=select/cons_tres\n\
    TaskPlugin=task/affinity,task/cgroup\nJobAcctGatherType=jobacct_gather/linux\n";
const CONSTRAINED: &str = "ConstrainRAMSpace=yes\n";
const LINE: &str = "optional PLUGIN dir=RECORDS\n";

/// `slurm` overrides the healthy settings.
fn site(slurm: &str, cgroup: &str, plugstack: &str) -> Scratch {
    let site = Scratch::new();
    let (plugin, records) = (site.path("steptally.so"), site.path("records"));
    let plugstack = plugstack.replace("PLUGIN", plugin.to_str().unwrap());
    let plugstack = plugstack.replace("RECORDS", records.to_str().unwrap());
    fs::create_dir(&records).unwrap();
    fs::set_permissions(records, fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(plugin, "\x7fELF").unwrap();
    fs::write(site.path("slurm.conf"), format!("{HEALTHY}{slurm}")).unwrap();
    fs::write(site.path("cgroup.conf"), cgroup).unwrap();
    fs::write(site.path("plugstack.conf"), plugstack).unwrap();
    site
}

/// The checks that found a fault. Each has a fix, and the exit status agrees.
fn faults(site: &Scratch) -> String {
    let diagnosis = site.json("doctor --conf slurm.conf");
    let findings = diagnosis["findings"].as_array().unwrap().iter();
    let faults: Vec<_> = findings.filter(|it| it["level"] == "fault").collect();
    assert!(faults.iter().all(|it| it["fix"].is_string()));
    assert_eq!(
        site.run("doctor --conf slurm.conf").status.success(),
        faults.is_empty()
    );
    let checks: Vec<_> = faults
        .iter()
        .map(|it| it["check"].as_str().unwrap())
        .collect();
    checks.join(" ")
}

#[test]
fn each_faulty_setting_is_found_and_no_other() {
    const KILL: &str = "JobAcctGatherParams=OverMemoryKill\n";
    for (slurm, cgroup, expected) in [
        ("", CONSTRAINED, ""),
        ("", "constrainramspace = True # on\r\n", ""),
        ("", "ConstrainSwapSpace=yes", ""),
        ("", "#ConstrainRAMSpace=yes", "enforcement"),
        (
            "",
            "CgroupPlugin=disabled\nConstrainRAMSpace=yes",
            "enforcement",
        ),
        ("TaskPlugin=task/affinity", CONSTRAINED, "enforcement"),
        (
            "SelectTypeParameters=CR_Core",
            CONSTRAINED,
            "consumable enforcement",
        ),
        ("SelectType=select/linear", "", "consumable enforcement"),
        (KILL, "", "over_memory_kill"),
        (
            "jobacctgatherparams=NoShared,\\\r\novermemorykill\r\n",
            "",
            "over_memory_kill",
        ),
        ("JobAcctGatherParams=UsePss,OverMemoryKill", "", ""),
        (
            &format!("{KILL}JobAcctGatherFrequency=task=0"),
            "",
            "enforcement",
        ),
        (KILL, CONSTRAINED, "two_enforcers over_memory_kill"),
        ("ProctrackType=proctrack/pgid", CONSTRAINED, "proctrack"),
        ("Include absent.conf", CONSTRAINED, "files"),
    ] {
        assert_eq!(
            faults(&site(slurm, cgroup, LINE)),
            expected,
            "{slurm} {cgroup}"
        );
    }
}

#[test]
fn settings_that_only_look_like_enforcement_are_named() {
    let output =
        site("MaxMemPerNode=64000", "ConstrainCores=yes", LINE).run("doctor --conf slurm.conf");
    let said = text(&output.stdout);
    assert!(
        said.contains("MaxMemPerNode") && said.contains("without ConstrainRAMSpace"),
        "{said}"
    );
}

#[test]
fn only_a_line_that_slurm_accepts_enforces() {
    for (plugstack, expected) in [
        ("required PLUGIN dir=RECORDS enforce=kill", ""),
        ("# optional PLUGIN enforce=kill", "enforcement plugin"),
        (
            "Optional PLUGIN dir=RECORDS enforce=kill",
            "enforcement plugin",
        ),
        (
            "optional PLUGIN dir=RECORDS enforce=kill\r\n",
            "enforcement plugin",
        ),
        (
            "optional PLUGIN.old dir=RECORDS enforce=kill",
            "enforcement plugin",
        ),
        (
            "optional PLUGIN dir=RECORDS enforce=kill margin=lots",
            "enforcement plugin",
        ),
        (
            "optional PLUGIN dir=PLUGIN/records enforce=kill",
            "dir_writable",
        ),
    ] {
        assert_eq!(faults(&site("", "", plugstack)), expected, "{plugstack}");
    }
}

#[test]
fn without_consumable_memory_the_reach_of_enforcement_depends_on_the_release() {
    let kill = "optional PLUGIN dir=RECORDS enforce=kill";
    let site = site("SelectTypeParameters=CR_Core", CONSTRAINED, kill);
    let enforcement = |diagnosis: Value| {
        let findings = diagnosis["findings"].as_array().unwrap();
        let finding = findings.iter().find(|it| it["check"] == "enforcement");
        let finding = finding.unwrap();
        format!("{} {}", finding["level"], finding["message"])
    };
    let on_release = |release: &str| {
        fs::create_dir_all(site.path("bin")).unwrap();
        let script = format!(
            "printf '#!/bin/sh\necho slurm {release} --tally-summary\n' >bin/srun; chmod +x bin/srun"
        );
        assert!(site.shell(&script).status().unwrap().success());
        let mut doctor = site.command("doctor --json --dir records");
        let output = doctor.env("SLURM_CONF", "slurm.conf").output().unwrap();
        enforcement(serde_json::from_slice(&output.stdout).unwrap())
    };
    let unknown = enforcement(site.json("doctor --conf slurm.conf"));
    for (said, level, words) in [
        (
            on_release("22.05.8"),
            "warning",
            "nothing for a job that gives neither",
        ),
        (
            on_release("23.02.7"),
            "fault",
            "can do nothing on Slurm 23.02",
        ),
        (unknown, "warning", "other than 22.05, 24.11, 26.05"),
    ] {
        assert!(
            said.starts_with(&format!("\"{level}\"")) && said.contains(words),
            "{said}"
        );
    }
}

#[test]
fn a_folder_open_to_all_needs_the_sticky_bit() {
    let site = site("", CONSTRAINED, LINE);
    for (mode, expected) in [(0o777, "dir_safe"), (0o1777, ""), (0o700, "dir_writable")] {
        fs::set_permissions(site.path("records"), fs::Permissions::from_mode(mode)).unwrap();
        assert_eq!(faults(&site), expected, "{mode:o}");
    }
}

#[test]
fn a_folder_in_memory_is_not_shared_between_nodes() {
    let Ok(folder) = tempfile::tempdir_in("/dev/shm") else {
        return eprintln!("skipped: needs /dev/shm");
    };
    let line = format!("optional PLUGIN dir={}/records", folder.path().display());
    assert_eq!(faults(&site("", CONSTRAINED, &line)), "");
    assert_eq!(
        faults(&site("NodeName=n[2-9]", CONSTRAINED, &line)),
        "dir_shared"
    );
}

/// The findings on a machine whose /etc and /run are the folders of those names in `site`.
/// `None` where a user may not have mounts of their own.
fn findings_on_node(site: &Scratch, environment: &str) -> Option<Vec<Value>> {
    const MOUNTS: &str = "for place in /usr/local/etc /opt/slurm/etc; do \
        [ ! -d $place ] || mount -n -t tmpfs none $place; done; \
        mount -n --bind run /run; mount -n --bind etc /etc";
    for folder in ["etc", "run"] {
        fs::create_dir_all(site.path(folder)).unwrap();
    }
    let run = |command: &str| {
        let script = format!("unshare --map-root-user --mount sh -ec '{MOUNTS}; {command}'");
        site.shell(&script).output().unwrap()
    };
    if !run("true").status.success() {
        eprintln!("skipped: needs user namespaces");
        return None;
    }
    let ours = "\"$(command -v steptally)\"";
    let output = run(&format!(
        "env -i PATH=\"$PWD/bin\" {environment} {ours} doctor --json"
    ));
    let diagnosis: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    Some(diagnosis["findings"].as_array().unwrap().clone())
}

fn message<'a>(findings: &'a [Value], check: &str) -> &'a str {
    let finding = findings.iter().find(|it| it["check"] == check).unwrap();
    finding["message"].as_str().unwrap()
}

/// The order is that of `_establish_config_source` in Slurm's read_config.c.
#[test]
fn a_configless_sites_cache_comes_after_the_variable_and_the_usual_file() {
    let site = site("", CONSTRAINED, LINE);
    // slurmd links /run/slurm/conf to the cache in its spool.
    fs::create_dir_all(site.path("run/slurm")).unwrap();
    std::os::unix::fs::symlink(site.path(""), site.path("run/slurm/conf")).unwrap();
    let Some(cached) = findings_on_node(&site, "") else {
        return;
    };
    assert_eq!(message(&cached, "files"), "read /run/slurm/conf/slurm.conf");
    assert!(message(&cached, "enforcement").starts_with("the kernel enforces"));
    assert_eq!(
        message(&cached, "plugin"),
        "the plugin is on line 1 of /run/slurm/conf/plugstack.conf"
    );

    fs::create_dir(site.path("etc/slurm")).unwrap();
    fs::write(site.path("etc/slurm/slurm.conf"), HEALTHY).unwrap();
    for (environment, expected) in [
        ("", "read /etc/slurm/slurm.conf"),
        ("SLURM_CONF=slurm.conf", "read slurm.conf"),
    ] {
        let findings = findings_on_node(&site, environment).unwrap();
        assert_eq!(message(&findings, "files"), expected);
    }
}

#[test]
fn a_configless_site_with_no_cache_is_judged_by_its_controllers_settings() {
    const SCONTROL: &str = "#!/bin/sh\n[ \"$*\" = 'show config' ] && echo '\
        ProctrackType     = proctrack/pgid\n\
        TaskPlugin        = task/cgroup\n\n\
        Cgroup Support Configuration:\n\
        ConstrainRAMSpace = yes'\n";
    let site = Scratch::new();
    fs::create_dir(site.path("bin")).unwrap();
    fs::write(site.path("bin/scontrol"), SCONTROL).unwrap();
    fs::set_permissions(site.path("bin/scontrol"), fs::Permissions::from_mode(0o755)).unwrap();
    let Some(findings) = findings_on_node(&site, "") else {
        return;
    };
    assert!(message(&findings, "files").contains("the settings are the controller's"));
    assert!(message(&findings, "enforcement").starts_with("the kernel enforces"));
    assert!(message(&findings, "proctrack").starts_with("proctrack/pgid loses"));
}
