//! `steptally doctor` on the configuration files of sites with known faults.

mod common;
#[path = "../../../tests/slurm/src/suites/doctor/fixes.rs"]
mod fixes;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use common::{Scratch, text};
use serde_json::Value;
use steptally_slurm::options::Options;

const HEALTHY: &str = "ClusterName=hive\nNodeName=n1 CPUs=4 RealMemory=8000\nSelectType=select/cons_tres\n\
    PartitionName=main Nodes=n1\nTaskPlugin=task/affinity,task/cgroup\nJobAcctGatherType=jobacct_gather/linux\n";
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
            "startup enforcement",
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
        ("TaskPlugin=task/cgroup\u{a0}", CONSTRAINED, "files"),
        ("", "# limits\rConstrainRAMSpace=yes\r", "files enforcement"),
        ("", "ConstrainRAMSpace=yes\nInclude cgroup.conf", "files"),
        (
            &format!("{KILL}SelectTypeParameters=CR_Core"),
            "",
            "consumable enforcement",
        ),
        (
            "PartitionName=loose Nodes=n1 SelectTypeParameters=CR_Core",
            CONSTRAINED,
            "consumable enforcement",
        ),
        ("SelectTypeParameters=CR_Memory", CONSTRAINED, "startup"),
        (
            "SelectType=select/linear\nSelectTypeParameters=CR_Core_Memory",
            CONSTRAINED,
            "startup",
        ),
        ("PartitionName=more Nodes=n[1-2]", CONSTRAINED, "startup"),
        (
            "NodeSet=some Nodes=n1\nPartitionName=more Nodes=some",
            CONSTRAINED,
            "",
        ),
        (
            "NodeSet=some Nodes=n9\nPartitionName=more Nodes=some",
            CONSTRAINED,
            "startup",
        ),
        ("NodeSet=unused Nodes=n9", CONSTRAINED, ""),
        ("AccountingStorageTRES=gres/gpu", CONSTRAINED, "startup"),
        ("AccountingStorageTRES=CPU,fs/disk", CONSTRAINED, ""),
        (
            "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageTRES=gres/gpu\n\
             PartitionName=more Nodes=n1 QOS=short",
            CONSTRAINED,
            "",
        ),
        (
            "SlurmctldHost=localhost\nJobSubmitPlugins=lua",
            CONSTRAINED,
            "plugin_dir",
        ),
        (
            "SlurmctldHost=localhost\nCliFilterPlugins=cli_filter/lua",
            CONSTRAINED,
            "plugin_dir",
        ),
        (
            "SlurmctldHost=elsewhere\nJobSubmitPlugins=lua",
            CONSTRAINED,
            "",
        ),
        ("DefMemPerCPU=9000", CONSTRAINED, "default_memory"),
        ("", "ConstrainRAMSpace=yes\nAllowedRAMSpace=0", "ram_space"),
        (
            &format!("{KILL}JobAcctGatherFrequency=energy=30"),
            "",
            "enforcement",
        ),
        ("TaskPlugin+=task/affinity", CONSTRAINED, "enforcement"),
        ("PartitionName=more Nodes=\"\"", CONSTRAINED, ""),
        ("PartitionName=main Nodes=ALL", CONSTRAINED, "startup"),
        ("", "ConstrainRAMSpace=yes\nCgroupPlugin=v2", "startup"),
        ("PluginDir=/", CONSTRAINED, "plugin_dir"),
        (
            "JobAcctGatherType=jobacct_gather/steptally",
            CONSTRAINED,
            "roles",
        ),
        ("PlugStackConfig=plugstack.conf", CONSTRAINED, "plugin"),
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
            "optional steptally.so dir=RECORDS enforce=kill",
            "enforcement plugin",
        ),
        (
            "required PLUGIN.old dir=RECORDS enforce=kill",
            "plugstack enforcement plugin",
        ),
        (
            "required /absent/other.so\noptional PLUGIN dir=RECORDS enforce=kill",
            "plugstack",
        ),
        (
            "optional PLUGIN dir=RECORDS enforce=kill\noptional PLUGIN",
            "plugin",
        ),
        (
            "optional PLUGIN dir=RECORDS\noptional PLUGIN enforce=kill",
            "enforcement plugin",
        ),
        (
            "optional PLUGIN dir=RECORDS enforce=kill kill_partitions=main",
            "",
        ),
        (
            "optional PLUGIN dir=RECORDS enforce=kill kill_partitions=main,mian",
            "rollout",
        ),
        (
            "optional PLUGIN dir=RECORDS enforce=kill kill_partitions=Main",
            "enforcement rollout",
        ),
        (
            "optional PLUGIN dir=RECORDS enforce=kill partitions=mian",
            "enforcement rollout",
        ),
        (
            "optional PLUGIN dir=RECORDS enforce=kill kill_accounts=physics",
            "enforcement rollout",
        ),
        (
            "optional PLUGIN dir=RECORDS enforce=kill\noptional /lib/steptally-site-hook.so",
            "",
        ),
        (
            "optional PLUGIN dir=RECORDS enforce=kill\ninclude records/../plug*.conf",
            "plugstack",
        ),
        (
            "optional PLUGIN dir=RECORDS enforce=kill state=RECORDS/new",
            "",
        ),
        (
            "optional PLUGIN dir=RECORDS enforce=kill state=/proc/nope",
            "state",
        ),
        (
            "optional PLUGIN dir=RECORDS enforce=kill state=PLUGIN",
            "state",
        ),
        (
            "optional PLUGIN dir=PLUGIN/records enforce=kill",
            "dir_writable",
        ),
    ] {
        assert_eq!(faults(&site("", "", plugstack)), expected, "{plugstack}");
    }
}

fn diagnose(site: &Scratch, release: &str) -> Value {
    let mut doctor = site.command("doctor --json --conf slurm.conf");
    let output = doctor
        .env("STEPTALLY_SLURM_RELEASE", release)
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[test]
fn the_verdict_depends_on_the_release() {
    const CORES: &str = "SelectTypeParameters=CR_Core";
    for (slurm, options, release, expected) in [
        (CORES, "", "20.11", "kernel"),
        (CORES, "", "22.05.8", "nothing"),
        (CORES, "enforce=kill", "23.02", "steptally_on_requests"),
        (
            CORES,
            "enforce=kill later_release=stable",
            "30.05",
            "nothing",
        ),
        ("", "", "22.05", "kernel"),
        ("", "", "23.11", "nothing"),
        ("", "enforce=kill", "23.11", "steptally"),
        (
            "TaskPlugin=task/affinity",
            "enforce=kill",
            "30.05",
            "nothing",
        ),
        (
            "TaskPlugin=task/affinity",
            "enforce=kill later_release=stable",
            "30.05",
            "steptally",
        ),
    ] {
        let site = site(
            slurm,
            CONSTRAINED,
            &format!("optional PLUGIN dir=RECORDS {options}"),
        );
        let found = &diagnose(&site, release)["enforcement"][0]["by"];
        assert_eq!(found, expected, "{slurm} {options} on {release}");
    }
}

#[test]
fn what_harms_jobs_without_stopping_slurm_is_named() {
    let pyxis = format!("optional /lib/spank_pyxis.so\n{LINE}");
    let limited = |setting: &str| format!("{CONSTRAINED}{setting}");
    for (slurm, cgroup, plugstack, check, expected) in [
        (
            "NodeName=n2",
            CONSTRAINED,
            LINE,
            "real_memory",
            Some("fault"),
        ),
        (
            "NodeName=DEFAULT RealMemory=900\nNodeName=n2",
            CONSTRAINED,
            LINE,
            "real_memory",
            None,
        ),
        ("", CONSTRAINED, LINE, "default_memory", Some("warning")),
        (
            "DefMemPerNode=0",
            CONSTRAINED,
            LINE,
            "default_memory",
            Some("warning"),
        ),
        (
            "DefMemPerCPU=500",
            CONSTRAINED,
            LINE,
            "default_memory",
            None,
        ),
        (
            "",
            &limited("AllowedRAMSpace=80"),
            LINE,
            "ram_space",
            Some("warning"),
        ),
        (
            "",
            &limited("MaxRAMPercent=97.5"),
            LINE,
            "ram_space",
            Some("warning"),
        ),
        ("", &limited("AllowedRAMSpace=100"), LINE, "ram_space", None),
        ("", "AllowedRAMSpace=80", LINE, "ram_space", None),
        ("", CONSTRAINED, &pyxis, "plugin_order", Some("warning")),
        (
            "",
            CONSTRAINED,
            &format!("{LINE}{pyxis}"),
            "plugin_order",
            None,
        ),
    ] {
        let site = site(slurm, cgroup, plugstack);
        let diagnosis = diagnose(&site, "24.11");
        let mut findings = diagnosis["findings"].as_array().unwrap().iter();
        let level = findings
            .find(|it| it["check"] == check)
            .and_then(|it| it["level"].as_str());
        assert_eq!(level, expected, "{slurm} {cgroup} {plugstack}");
        fixes::try_each(&site.path(""), || diagnose(&site, "24.11")).unwrap();
    }
}

#[test]
fn each_fix_mends_its_fault_and_brings_no_other() {
    let selections = [
        "",
        "SelectType=select/linear",
        "SelectTypeParameters=CR_CPU,CR_LLN\nNodeName=n2",
        "PartitionName=loose Nodes=n1 SelectTypeParameters=CR_Core",
    ];
    let plugins = [
        "",
        "TaskPlugin=task/none\nProctrackType=proctrack/pgid",
        "JobAcctGatherParams=OverMemoryKill",
        "TaskPlugin=task/affinity\nJobAcctGatherParams=UsePss,OverMemoryKill",
    ];
    let rest = [
        ("20.11", CONSTRAINED, ""),
        ("22.05", "", "enforce=kill"),
        ("23.11", CONSTRAINED, ""),
        ("24.11", "", ""),
        ("26.05", "CgroupPlugin=disabled\nConstrainRAMSpace=yes", ""),
    ];
    for (selection, plugins) in selections
        .iter()
        .flat_map(|it| plugins.map(|more| (it, more)))
    {
        for (release, cgroup, options) in rest {
            let line = format!("optional PLUGIN dir=RECORDS {options}");
            let site = site(&format!("{plugins}\n{selection}"), cgroup, &line);
            if let Err(error) = fixes::try_each(&site.path(""), || diagnose(&site, release)) {
                panic!("{release} {selection} {plugins} {cgroup} {options}: {error:#}");
            }
        }
    }
}

/// The findings of one check, each as its level, its message and its fix.
fn said(diagnosis: &Value, check: &str) -> String {
    let findings = diagnosis["findings"].as_array().unwrap().iter();
    let own = findings.filter(|it| it["check"] == check);
    let parts = own.flat_map(|it| ["level", "message", "fix"].map(|key| it[key].as_str()));
    Vec::from_iter(parts.flatten()).join(" | ")
}

#[test]
fn the_default_memory_is_the_one_that_the_release_applies() {
    const ZERO: &str = "DefMemPerCPU=500\nPartitionName=more Nodes=n1 DefMemPerCPU=0";
    const HIDDEN: &str = "DefMemPerCPU=500\nDefMemPerNode=0";
    for (slurm, release, expected) in [
        (
            ZERO,
            "24.11",
            Some("| remove DefMemPerCPU from PartitionName=more. Then restart"),
        ),
        (ZERO, "25.05", None),
        (
            HIDDEN,
            "22.05",
            Some("| remove DefMemPerNode from slurm.conf"),
        ),
        (HIDDEN, "21.08", None),
        (
            "DefMemPerCPU=500\nPartitionName=more Nodes=n1 DefMemPerNode=0",
            "24.11",
            None,
        ),
        ("DefMemPerCPU=1k", "24.11", None),
        (
            "DefMemPerNode=8k",
            "24.11",
            Some("fault | DefMemPerNode=8192 is more"),
        ),
        (
            "DefMemPerCPU=900\nNodeName=small CPUs=1 RealMemory=800\nPartitionName=more Nodes=small",
            "24.11",
            Some("any node has in partition more"),
        ),
    ] {
        let site = site(slurm, CONSTRAINED, LINE);
        let found = said(&diagnose(&site, release), "default_memory");
        assert!(
            expected.map_or(found.is_empty(), |it| found.contains(it)),
            "{slurm} on {release}: {found}"
        );
        fixes::try_each(&site.path(""), || diagnose(&site, release)).unwrap();
    }
}

#[test]
fn a_finding_names_its_cause() {
    let nodes = |rest: &str| format!("NodeName=n[2-4] RealMemory=900 {rest}");
    let limited = |setting: &str| format!("{CONSTRAINED}{setting}");
    let by_default =
        "PartitionName=DEFAULT SelectTypeParameters=CR_Core\nPartitionName=more Nodes=n1";
    let by_account = "optional PLUGIN dir=RECORDS enforce=kill kill_accounts=physics";
    for (slurm, cgroup, plugstack, check, expected) in [
        (
            &*nodes("State=FOO"),
            CONSTRAINED,
            LINE,
            "startup",
            "State=FOO",
        ),
        (
            &nodes("NodeAddr=a[1-2]"),
            CONSTRAINED,
            LINE,
            "startup",
            "2 in its NodeAddr",
        ),
        (
            &nodes("State=Drain Port=1-4"),
            CONSTRAINED,
            LINE,
            "startup",
            "4 in its Port",
        ),
        (
            "",
            &limited("CgroupMountpoint=/absent"),
            LINE,
            "cgroup_mount",
            "warning | with this CgroupMountpoint",
        ),
        (
            "",
            &limited("CgroupMountpoint=/\nCgroupPlugin=cgroup/v2"),
            LINE,
            "cgroup_mount",
            "no cgroup v2",
        ),
        (
            "",
            &limited("MinRAMSpace=1000"),
            LINE,
            "enforcement",
            "for less use 1000 MiB",
        ),
        (
            "",
            &limited("AllowedRAMSpace=0"),
            LINE,
            "enforcement",
            "at 30 MiB for every job",
        ),
        ("", "", LINE, "enforcement", "in cgroup.conf. Then restart"),
        (
            "",
            CONSTRAINED,
            "Include more/*.conf",
            "plugin",
            "starts with \"Include\"",
        ),
        (
            by_default,
            CONSTRAINED,
            LINE,
            "consumable",
            "from PartitionName=DEFAULT",
        ),
        (
            "AccountingStorageType=accounting_storage/slurmdbd",
            "",
            by_account,
            "enforcement",
            "sub-accounts",
        ),
    ] {
        let found = said(&diagnose(&site(slurm, cgroup, plugstack), "24.11"), check);
        assert!(
            found.contains(expected),
            "{slurm} {cgroup} {plugstack}: {found}"
        );
    }
}

#[test]
fn a_qos_without_slurmdbd_stops_only_recent_releases() {
    let site = site("PartitionName=more Nodes=n1 QOS=short", CONSTRAINED, LINE);
    for (release, level) in [("25.05", "warning"), ("25.11", "fault")] {
        assert!(said(&diagnose(&site, release), "startup").starts_with(level));
    }
}

#[test]
fn each_kind_of_plugin_must_exist() {
    let site = site("", CONSTRAINED, LINE);
    for name in "jobacct_gather_linux select_cons_tres task_affinity task_cgroup job_submit_pbs cred_munge mpi_pmix".split(' ') {
        fs::write(site.path(&format!("{name}.so")), "").unwrap();
    }
    for (setting, file) in [
        (
            "JobSubmitPlugins=pbs,job_submit/pbs\nCredType=cred/munge\nMpiDefault=pmix",
            None,
        ),
        (
            "MpiDefault=none\nGresTypes=fpga\nLaunchType=launch/slurm",
            None,
        ),
        ("JobSubmitPlugins=pbs,luaa", Some("job_submit_luaa.so")),
        ("CredType=cred/mung", Some("cred_mung.so")),
        (
            "MpiDefault=pmix_v9",
            Some("mpi_pmix_v9.so | name one of pmix,"),
        ),
        (
            "AcctGatherEnergyType=acct_gather_energy/rapll",
            Some("acct_gather_energy_rapll.so"),
        ),
    ] {
        let text = format!("{HEALTHY}PluginDir={}\n{setting}", site.path("").display());
        fs::write(site.path("slurm.conf"), text).unwrap();
        let found = said(&diagnose(&site, "24.11"), "plugin_dir");
        assert!(
            file.map_or(found.is_empty(), |it| found.contains(it)),
            "{setting}: {found}"
        );
    }
}

/// doctor knows a build by a piece of its message about an unknown option.
#[test]
fn a_renamed_plugin_is_known_by_its_content() {
    let site = site("", "", "");
    let problems = Options::parse(&["unheard=of".to_owned()]).problems;
    let (plugin, records) = (site.path("tally.so"), site.path("records"));
    fs::write(&plugin, format!("\x7fELF{problems:?}")).unwrap();
    let line = format!(
        "optional {} dir={} enforce=kill",
        plugin.display(),
        records.display()
    );
    fs::write(site.path("plugstack.conf"), line).unwrap();
    assert_eq!(faults(&site), "");
}

fn set_mode(site: &Scratch, name: &str, mode: u32) {
    fs::set_permissions(site.path(name), fs::Permissions::from_mode(mode)).unwrap();
}

/// The diagnosis of a caller whom modes bind, as they do not bind root.
fn diagnose_as_user(site: &Scratch) -> Option<Value> {
    let script = "[ $(id -u) != 0 ] || bound='setpriv --bounding-set=-all --inh-caps=-all'; \
                  $bound env PATH=$PWD/bin $(command -v steptally) doctor --json --conf slurm.conf";
    let output = site.shell(script).output().unwrap();
    if text(&output.stderr).contains("setpriv") {
        eprintln!("skipped: needs setpriv");
        return None;
    }
    Some(serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")))
}

#[test]
fn a_mode_that_keeps_users_out_is_named_and_nothing_is_guessed_behind_it() {
    let site = site("", "", "include more/*.conf");
    fs::create_dir(site.path("more")).unwrap();
    let (plugin, records) = (site.path("steptally.so"), site.path("records"));
    let line = format!(
        "optional {} dir={} enforce=kill",
        plugin.display(),
        records.display()
    );
    fs::write(site.path("more/ours.conf"), line).unwrap();
    let names = ["plugstack.conf", "more", "more/ours.conf", "steptally.so"];
    for name in names.iter().chain(&["", "slurm.conf"]) {
        set_mode(&site, name, 0o755);
    }
    if site
        .path("")
        .ancestors()
        .any(|it| it.metadata().unwrap().permissions().mode() & 1 == 0)
    {
        return eprintln!("skipped: needs a temporary folder that is open to all");
    }
    assert_eq!(faults(&site), "");
    for name in names {
        set_mode(&site, name, 0o700);
        let found = said(&diagnose(&site, ""), "access");
        assert!(
            found.contains(&format!("{name} has mode 700")) && found.contains("| chmod a+r"),
            "{found}"
        );
        assert_eq!(faults(&site), "access");
        set_mode(&site, name, 0);
        let diagnosis = diagnose_as_user(&site);
        set_mode(&site, name, 0o755);
        if let Some(diagnosis) = diagnosis {
            assert_eq!(diagnosis["faults"], 1, "{diagnosis:#}");
            assert_eq!(diagnosis["enforcement"][0]["by"], "unknown");
        }
    }
}

#[test]
fn a_cgroup_conf_that_only_the_daemons_may_read_is_no_fault() {
    let site = site("", CONSTRAINED, LINE);
    set_mode(&site, "cgroup.conf", 0);
    if let Some(diagnosis) = diagnose_as_user(&site) {
        assert_eq!(diagnosis["faults"], 0, "{diagnosis:#}");
        assert!(said(&diagnosis, "enforcement").starts_with("warning | cannot tell"));
    }
}

/// Puts an scontrol of 24.11 on the path, which refuses any file with the word "Slip".
fn install_scontrol(site: &Scratch) {
    const SCONTROL: &str = "#!/bin/sh\nwhile read -r line; do case $line in *Slip*) \
        echo 'scontrol: error: no Slip' >&2; exit 1; esac; done <$SLURM_CONF; echo slurm 24.11.5";
    let script =
        format!("mkdir bin; cat >bin/scontrol <<'END'\n{SCONTROL}\nEND\nchmod +x bin/scontrol");
    assert!(site.shell(&script).status().unwrap().success());
}

#[test]
fn slurms_parser_counts_only_if_it_is_the_sites_release() {
    let site = site("Slip=1\n", CONSTRAINED, LINE);
    let not_checked = |release| diagnose(&site, release)["not_checked"][0].to_string();
    assert!(not_checked("").contains("slurm.conf: scontrol is not on the PATH"));

    install_scontrol(&site);
    assert_eq!(faults(&site), "syntax");
    let said = text(&site.run("doctor --conf slurm.conf").stdout);
    assert!(
        said.contains("no Slip") && !said.contains("enforces memory"),
        "{said}"
    );

    assert_eq!(diagnose(&site, "25.05")["faults"], 0);
    assert!(not_checked("25.05").contains("this machine has Slurm 24.11, and the site 25.05"));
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
        faults(&site("NodeName=n[2-9] RealMemory=8000", CONSTRAINED, &line)),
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

    fs::write(site.path("bin/scontrol"), SCONTROL.replace("= yes", "= no")).unwrap();
    let findings = findings_on_node(&site, "").unwrap();
    assert!(message(&findings, "enforcement").starts_with("cannot tell"));
}
