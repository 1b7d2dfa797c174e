//! Where a running job's newest records come from.
//!
//! They are on the job's nodes, and reach dir= only rarely. From elsewhere, one step inside the
//! job answers each line of its input with one line of records, and ends with its input.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use steptally_core::name::printable;
use steptally_core::record::{Origin, Outcome, Record, State};
use steptally_core::report::{Report, WATCHER};
use steptally_store::{Found, Spool, mark_interrupted};

use crate::job_spec::{JobSpec, Target};
use crate::lookup;
use crate::places::{Places, own_uid};
use crate::queue::{self, Queued};

pub struct Feed {
    places: Places,
    job: JobSpec,
    relay: Option<Relay>,
}

impl Feed {
    pub fn open(places: Places, job: JobSpec, node: Option<&str>) -> Result<Self> {
        let known = lookup::report_of(&places, &job, None, None);
        let is_current = known.as_ref().is_ok_and(|report| {
            report.outcome != Outcome::Running
                || report.records().any(|it| it.origin == Origin::Run)
                || node.is_none() && !on_this_node(&places, report.job.job_id).is_empty()
        });
        let relay = match known {
            _ if is_current => None,
            Ok(report) => Some(Relay::start(&job, report.job.job_id, node)?),
            Err(error) if !places.reads_site => return Err(error),
            // A job's first record takes a while to reach dir=.
            Err(error) => Some(Relay::start(&job, running_id(&job).ok_or(error)?, node)?),
        };
        Ok(Self { places, job, relay })
    }

    pub fn next(&mut self) -> Result<Report> {
        let Some(relay) = &mut self.relay else {
            return lookup::report_of(&self.places, &self.job, None, None);
        };
        let records = relay.ask();
        let is_working = |it: &Record| it.outcome == Outcome::Running;
        if records.iter().flatten().any(is_working) {
            let report = Report::of_runs(records?).pop();
            let report = report.and_then(|it| match &self.job.step {
                Some(step) => it.of_step(step),
                None => Some(it),
            });
            return report.with_context(|| format!("step {} is not on that node", self.job));
        }
        let stored = lookup::report_of(&self.places, &self.job, None, None);
        match records {
            Err(error)
                if !stored
                    .as_ref()
                    .is_ok_and(|it| it.outcome != Outcome::Running) =>
            {
                Err(error)
            }
            _ => stored,
        }
    }
}

/// The other end of a [`Relay`].
pub fn serve(places: &Places, job_id: u64) -> Result<()> {
    for request in io::stdin().lines() {
        request?;
        writeln!(
            io::stdout(),
            "{}",
            serde_json::to_string(&on_this_node(places, job_id))?
        )?;
    }
    Ok(())
}

fn on_this_node(places: &Places, job_id: u64) -> Vec<Record> {
    let mut found = Found::default();
    Spool::find(&places.state, job_id, &mut found);
    found
        .records
        .retain(|it| it.job.name.as_deref() != Some(WATCHER));
    mark_interrupted(&mut found.records);
    found.records
}

/// The plain id, which srun needs, of a job that Slurm says is running.
fn running_id(job: &JobSpec) -> Option<u64> {
    newest_running(queue::of_job(&job.target, None).ok()?)
}

/// The user's newest running job, according to Slurm.
pub fn newest_running_id() -> Option<u64> {
    newest_running(queue::of_user(Some(own_uid()), None).ok()?)
}

fn newest_running(jobs: Vec<Queued>) -> Option<u64> {
    let running = jobs
        .iter()
        .filter(|it| it.state_name == State::Running.name());
    running
        .map(|it| (it.started_ms, it.job_id))
        .max()
        .map(|it| it.1)
}

struct Relay {
    srun: Child,
    answers: BufReader<ChildStdout>,
}

impl Relay {
    fn start(job: &JobSpec, job_id: u64, node: Option<&str>) -> Result<Self> {
        // srun reaches a component only through the first one's id.
        let allocation = match job.target {
            Target::Component(first, offset) => {
                vec![format!("--jobid={first}"), format!("--het-group={offset}")]
            }
            _ => vec![format!("--jobid={job_id}")],
        };
        let mut command = Command::new("srun");
        // What the caller's own allocation left in the environment would shape the step.
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("SLURM_") && !text.starts_with("SLURM_CONF") {
                command.env_remove(name);
            }
        }
        command
            .env("SLURM_JOB_NAME", WATCHER)
            .args(allocation)
            .arg(format!("--job-name={WATCHER}"))
            .args([
                "--overlap",
                "--nodes=1",
                "--ntasks=1",
                "--mem=0",
                "--mpi=none",
                "--chdir=/",
            ])
            .args(["--quiet", "--tally-summary=off"])
            .args(node.map(|it| format!("--nodelist={it}")))
            .arg(std::env::current_exe()?)
            .args(["top", "--serve", &job_id.to_string()]);
        let piped = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut srun = piped
            .spawn()
            .context("the job is on another node, and srun does not start")?;
        let answers = BufReader::new(srun.stdout.take().context("srun has no output")?);
        Ok(Self { srun, answers })
    }

    fn ask(&mut self) -> Result<Vec<Record>> {
        if self
            .srun
            .stdin
            .as_mut()
            .is_some_and(|it| writeln!(it).is_ok())
        {
            // A site's task prolog may print lines of its own.
            for line in (&mut self.answers).lines().map_while(Result::ok) {
                if let Ok(records) = serde_json::from_str(&line) {
                    return Ok(records);
                }
            }
        }
        let said = self
            .srun
            .stderr
            .take()
            .and_then(|it| io::read_to_string(it).ok());
        let said: Vec<String> = said
            .iter()
            .flat_map(|it| it.lines())
            .map(printable)
            .collect();
        bail!(
            "cannot look into the job through srun:\n  {}",
            said.join("\n  ")
        )
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // `wait` closes its input first, so the step ends as completed.
        let _ = self.srun.wait();
    }
}
