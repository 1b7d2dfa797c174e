//! Files on which one of Slurm's programs does not start.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::{agreed_diagnosis, change, fixes, has, try_each_fix, with_changes};
use crate::case::{Case, case};
use crate::rig::{self, eventually};
use crate::slurm::{SLURMDBD, as_admin_reading};

/// A program of a second cluster, and the port on which it listens once it has started.
type Program = (&'static str, u16);
const SLURMCTLD: Program = ("slurmctld -D -i", 7817);
const SLURMD: Program = ("slurmd -D -N node1", 18001);
const SRUN: Program = ("srun --help", 0);

/// Each has the changes, the check that must find a fault, and the program that does not start.
const SLIPS: [(&str, &[&str], &str, Program); 22] = [
    (
        "gather_role_without_plugin_dir",
        &["PluginDir=", "JobAcctGatherType=jobacct_gather/steptally"],
        "roles",
        SLURMCTLD,
    ),
    (
        "task_role_without_plugin_dir",
        &["PluginDir=", "TaskPlugin=task/cgroup,task/steptally"],
        "roles",
        SLURMD,
    ),
    (
        "plugin_dir_without_slurms_own",
        &["PluginDir=/usr"],
        "plugin_dir",
        SLURMD,
    ),
    ("misspelt_key", &["+PrologFlag=Contain"], "syntax", SRUN),
    (
        "misspelt_value",
        &["SelectTypeParameters=CR_CPUs_Memory"],
        "syntax",
        SRUN,
    ),
    (
        "misspelt_plugin",
        &["ProctrackType=proctrack/cgroups"],
        "plugin_dir",
        SLURMD,
    ),
    (
        "plugin_without_its_kind",
        &["JobAcctGatherType=linux"],
        "plugin_dir",
        SLURMCTLD,
    ),
    (
        "misspelt_cgroup_key",
        &["cgroup: ConstrainRamSpac=yes"],
        "syntax",
        SLURMD,
    ),
    (
        "misspelt_cgroup_value",
        &["cgroup: ConstrainRAMSpace=on"],
        "syntax",
        SLURMD,
    ),
    (
        "misspelt_cgroup_plugin",
        &["cgroup: CgroupPlugin=v1"],
        "startup",
        SLURMD,
    ),
    (
        "two_enforcers",
        &["JobAcctGatherParams=OverMemoryKill"],
        "two_enforcers",
        SLURMD,
    ),
    (
        "linear_by_cores",
        &["SelectType=select/linear"],
        "startup",
        SLURMCTLD,
    ),
    (
        "shared_by_memory_alone",
        &["SelectTypeParameters=CR_Memory"],
        "startup",
        SLURMCTLD,
    ),
    (
        "unknown_node",
        &["+PartitionName=other Nodes=node9"],
        "startup",
        SLURMCTLD,
    ),
    (
        "node_twice",
        &["+NodeName=node1 RealMemory=900"],
        "startup",
        SLURMCTLD,
    ),
    (
        "partition_twice",
        &["+PartitionName=main Nodes=ALL"],
        "startup",
        SLURMCTLD,
    ),
    (
        "unknown_node_in_set",
        &["+NodeSet=big Nodes=node9", "+PartitionName=other Nodes=big"],
        "startup",
        SLURMCTLD,
    ),
    (
        "unknown_state",
        &["+NodeName=n2 NodeAddr=127.0.0.2 RealMemory=9000 State=FOO"],
        "startup",
        SLURMCTLD,
    ),
    (
        "too_few_addresses",
        &["+NodeName=n[2-4] NodeAddr=127.0.0.[2-3] RealMemory=9000"],
        "startup",
        SLURMCTLD,
    ),
    (
        "misspelt_submit_plugin",
        &["JobSubmitPlugins=luaa"],
        "plugin_dir",
        SLURMCTLD,
    ),
    (
        "plugstack_includes_itself",
        &["plugstack: LINE\ninclude plugstack.conf"],
        "plugstack",
        SRUN,
    ),
    (
        "required_plugin_absent",
        &["plugstack: required /absent.so\nLINE"],
        "plugstack",
        SRUN,
    ),
];

pub fn cases() -> Vec<Case> {
    let slips = SLIPS.map(|(name, changes, check, program)| {
        Case::new(name, move || {
            with_changes(changes, || expect_refusal(check, program))
        })
    });
    let others = [
        case!(the_usual_files_start_and_have_no_fault),
        case!(conf_connects_to_nothing).needs(SLURMDBD),
    ];
    others.into_iter().chain(slips).collect()
}

fn expect_refusal(check: &str, program: Program) -> Result<()> {
    let diagnosis = agreed_diagnosis()?;
    let claims = diagnosis.to_string().contains("enforces memory,");
    ensure!(has(&diagnosis, "fault", check) && !claims, "{diagnosis:#}");
    ensure!(
        !starts(program)?,
        "{} starts, against {diagnosis:#}",
        program.0
    );
    try_each_fix()
}

fn the_usual_files_start_and_have_no_fault() -> Result<()> {
    let diagnosis = agreed_diagnosis()?;
    let is_parsed = !diagnosis["not_checked"]
        .to_string()
        .contains("whether Slurm accepts");
    ensure!(diagnosis["faults"] == 0 && is_parsed, "{diagnosis:#}");
    for program in [SLURMCTLD, SLURMD, SRUN] {
        ensure!(starts(program)?, "{} does not start", program.0);
    }
    Ok(())
}

/// Tries the program on a copy of the files that shares no port or folder with the running cluster.
fn starts((command, port): Program) -> Result<bool> {
    let folder = rig::fresh_path("second");
    fs::create_dir(&folder)?;
    let texts = fixes::read(&rig::path("")).map(|it| it.replace("Port=17001", "Port=18001"));
    fixes::write(folder.as_ref(), &texts)?;
    let keys = [
        "StateSaveLocation",
        "SlurmdSpoolDir",
        "SlurmctldPidFile",
        "SlurmdPidFile",
        "SlurmctldLogFile",
        "SlurmdLogFile",
    ];
    for key in keys {
        change(folder.as_ref(), &[&format!("{key}={folder}/{key}")])?;
    }
    fs::create_dir(format!("{folder}/StateSaveLocation"))?;
    change(
        folder.as_ref(),
        &["SlurmctldPort=7817", "AccountingStorageType="],
    )?;
    let mut child = Command::new("sh")
        .args(["-c", &format!("exec {command}")])
        .env("SLURM_CONF", format!("{folder}/slurm.conf"))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    let has_started = eventually(rig::PATIENCE, || {
        if let Some(status) = child.try_wait()? {
            return Ok(status.success());
        }
        // A recent slurmctld listens before it has read its files, so it must answer too.
        let probe = match port == SLURMCTLD.1 {
            true => format!("SLURM_CONF={folder}/slurm.conf timeout 1 sinfo --noheader"),
            false => format!("ss -Hltn 'sport = {port}'"),
        };
        ensure!(
            !as_admin_reading(&probe)?.is_empty(),
            "{command} neither starts nor ends"
        );
        Ok(true)
    });
    child.kill().and_then(|()| child.wait())?;
    has_started
}

/// The files and the environment name a listener of ours as the controller, as the database and as
/// the server of a configless site.
fn conf_connects_to_nothing() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let port = listener.local_addr()?.port();
    let changes = [
        &format!("SlurmctldPort={port}"),
        &format!("AccountingStoragePort={port}"),
        "plugstack: LINE accounts=physics",
    ];
    with_changes(&changes, || {
        let said = as_admin_reading(&format!(
            "conf=$SLURM_CONF; unset SLURM_CONF; \
             SLURM_CONF_SERVER=127.0.0.1:{port} SLURM_CLUSTERS=all steptally doctor --conf $conf"
        ))?;
        ensure!(!said.contains("whether Slurm accepts"), "{said}");
        let connection = listener.accept().map_err(|it| it.kind());
        ensure!(
            matches!(connection, Err(ErrorKind::WouldBlock)),
            "{connection:?}"
        );
        Ok(())
    })
}
