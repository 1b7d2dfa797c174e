//! Submitting jobs, and waiting for their reports.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::{Context, Result, ensure};

use crate::process::{self, Output, Process, quoted, stdout_of};
use crate::report::Report;
use crate::rig::{self, eventually};
use crate::truth::Truth;

/// Enough for any workload that is not about limits, page tables included.
pub const ROOMY: &str = "--mem=4G";

pub struct Ended {
    pub id: String,
    pub output: Output,
    pub report: Report,
}

impl Ended {
    fn new(id: String, output: Output) -> Result<Self> {
        wait_for_end(&id)?;
        let report = final_report(&id).with_context(|| output.to_string())?;
        Ok(Self { id, output, report })
    }

    pub fn completed(self) -> Result<Self> {
        ensure!(
            self.output.status.success(),
            "the job failed: {}",
            self.output
        );
        self.report.expect_outcome("completed")?;
        Ok(self)
    }

    pub fn truth(&self) -> Result<Truth> {
        Truth::in_turn(&self.output.stdout)
    }
}

/// A job under srun or salloc, whose input and output the test holds.
pub struct Attached {
    pub id: String,
    pub process: Process,
}

impl Attached {
    pub fn start(launcher: &str, script: &str) -> Result<Self> {
        let script = quoted(&format!("echo job $SLURM_JOB_ID; {script}"));
        let mut process = Process::start(&format!("{launcher} sh -c {script}"))?;
        Ok(Self {
            id: process.expect("job ")?,
            process,
        })
    }

    /// `command` itself is the task, with no shell left above it.
    pub fn srun(options: &str, command: &str) -> Result<Self> {
        Self::start(&format!("srun {options}"), &format!("exec {command}"))
    }

    pub fn finish(self) -> Result<Ended> {
        Ended::new(self.id, self.process.finish()?)
    }
}

pub fn srun(options: &str, command: &str) -> Result<Ended> {
    Attached::srun(options, command)?.finish()
}

pub struct Batch {
    pub id: String,
    script_path: String,
}

impl Batch {
    pub fn submit(options: &str, script: &str) -> Result<Self> {
        let path = rig::fresh_path("batch");
        fs::write(&path, format!("#!/bin/sh\nset -e\n{script}\n"))?;
        let id = stdout_of(&format!(
            "sbatch --parsable -o {path}.out -e {path}.err {options} {path}"
        ))?;
        Ok(Self {
            id,
            script_path: path,
        })
    }

    pub fn stdout(&self) -> String {
        rig::read(format!("{}.out", self.script_path))
    }

    /// For cases that expect no record.
    pub fn output(&self) -> Result<Output> {
        wait_for_end(&self.id)?;
        let job = stdout_of(&format!("scontrol show job {}", self.id))?;
        let (code, signal) = job
            .split_whitespace()
            .find_map(|field| field.strip_prefix("ExitCode=")?.split_once(':'))
            .with_context(|| format!("no exit code in {job}"))?;
        Ok(Output {
            status: ExitStatus::from_raw((code.parse::<i32>()? << 8) | signal.parse::<i32>()?),
            stdout: self.stdout(),
            stderr: rig::read(format!("{}.err", self.script_path)),
        })
    }

    pub fn finish(self) -> Result<Ended> {
        let output = self.output()?;
        Ended::new(self.id, output)
    }
}

pub fn sbatch(options: &str, script: &str) -> Result<Ended> {
    Batch::submit(options, script)?.finish()
}

pub fn wait_for_end(id: &str) -> Result<()> {
    eventually(rig::PATIENCE, || {
        let state = stdout_of(&format!("squeue -h -j {id} -o %T"))?;
        ensure!(state.is_empty(), "job {id} is {state}");
        Ok(())
    })
}

pub fn report(id: &str) -> Result<Report> {
    Report::parse(&stdout_of(&format!("steptally report {id} --json"))?)
}

/// Waits until the job's report passes `check`, for figures of a job that is still running.
pub fn report_when(id: &str, check: impl Fn(&Report) -> Result<()>) -> Result<Report> {
    eventually(rig::RECORD_PATIENCE, || {
        let report = report(id)?;
        check(&report)?;
        Ok(report)
    })
}

pub fn final_report(id: &str) -> Result<Report> {
    report_when(id, |report| {
        let running = report.outcome == "running"
            || report.steps.iter().any(|step| step.outcome == "running");
        ensure!(!running, "job {id} has ended, but its report says running");
        Ok(())
    })
}

/// Runs `command` under `steptally run`, outside any job. `wrapper` goes before steptally.
pub fn measure(wrapper: &str, command: &str) -> Result<(Output, Report)> {
    let json = rig::fresh_path("json");
    let output = process::run(&format!(
        "{wrapper} steptally run --json {json} -- {command}"
    ))?;
    let report = Report::parse(&rig::read(json)).with_context(|| output.to_string())?;
    Ok((output, report))
}
