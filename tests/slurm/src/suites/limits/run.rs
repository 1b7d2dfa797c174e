//! `steptally run --mem`, outside any job.

use anyhow::{Result, ensure};

use super::{expect_said, holds_on};
use crate::case::{Case, case};
use crate::process::{self, Output, Process, quoted};
use crate::report::Report;
use crate::rig::{self, mem, workload};

pub fn cases() -> Vec<Case> {
    let killed = |name: &'static str, mib| {
        Case::new(&format!("{name}_is_killed"), move || is_killed(name, mib))
    };
    vec![
        killed("grow", 1000),
        killed("orphan", 200),
        killed("cow", 600),
        case!(a_pool_is_spared),
        case!(no_limit_and_a_terabyte_kill_nothing),
        case!(a_malformed_size_is_named),
        case!(the_warning_signal_comes_before_the_kill),
    ]
}

fn run(option: &str, command: &str) -> Result<(Output, Report)> {
    let json = rig::fresh_path("json");
    let output = process::run(&format!(
        "steptally run --json {json} {option} -- {command}"
    ))?;
    Ok((output, Report::parse(&rig::read(json))?))
}

fn is_killed(name: &str, mib: u64) -> Result<()> {
    let (output, report) = run(&mem(mib), &format!("{} --plateau 100 {name}", workload()))?;
    report.expect_outcome("over_limit")?;
    ensure!(!output.status.success(), "{output}");
    expect_said(&output, "was killed", 1)
}

fn a_pool_is_spared() -> Result<()> {
    let (output, report) = run(&mem(1200), &format!("{} draining-pool", workload()))?;
    expect_said(&output.succeeded()?, "killed", 0)?;
    report.expect_outcome("completed")
}

fn no_limit_and_a_terabyte_kill_nothing() -> Result<()> {
    for (option, limit) in [("--mem 0", None), ("--mem 1T", Some(1 << 40))] {
        let (_, report) = run(option, "workload --plateau 0 hold 20")?;
        report.expect_outcome("completed")?;
        ensure!(report.memory.limit_bytes == limit, "{:?}", report.memory);
    }
    Ok(())
}

fn a_malformed_size_is_named() -> Result<()> {
    for size in ["lots", "-1G", "2Q"] {
        let output = process::run(&format!("steptally run --mem {size} -- echo ran"))?;
        ensure!(
            !output.status.success() && output.stdout.is_empty() && output.stderr.contains(size),
            "{output}"
        );
    }
    Ok(())
}

fn the_warning_signal_comes_before_the_kill() -> Result<()> {
    let script = format!(
        "trap 'echo warned' USR2; {} & wait; {}",
        holds_on(300),
        holds_on(300)
    );
    let mut run = Process::start(&format!(
        "steptally run {} --signal USR2@50% -- sh -c {}",
        mem(500),
        quoted(&script)
    ))?;
    run.expect("warned")?;
    expect_said(&run.finish()?, "was killed", 1)
}
