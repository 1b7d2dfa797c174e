//! steptally's JSON, read with types of our own so that a renamed field fails a test.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub struct Report {
    pub format: Option<u32>,
    pub job_id: Option<u64>,
    pub outcome: String,
    pub memory: Memory,
    pub cpu: Cpu,
    pub io: Option<Io>,
    pub runs: Option<u32>,
    #[serde(default)]
    pub elapsed_seconds: f64,
    #[serde(default)]
    pub notes: Vec<String>,
    #[serde(default)]
    pub steps: Vec<Step>,
    #[serde(default)]
    pub gpus: Vec<Gpu>,
    #[serde(default)]
    pub findings: Vec<Finding>,
}

#[derive(Debug, Deserialize)]
pub struct Finding {
    pub code: String,
}

#[derive(Debug, Deserialize)]
pub struct Gpu {
    pub uuid: Option<String>,
    pub part: String,
    pub mean_utilization: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
    pub total_memory_bytes: Option<u64>,
    pub energy_joules: Option<f64>,
    pub measured_seconds: f64,
    pub is_shared: bool,
    pub whole_device: Vec<String>,
    pub now: Option<GpuLevel>,
    pub commands: Vec<GpuCommand>,
}

#[derive(Debug, Deserialize)]
pub struct GpuLevel {
    pub utilization: Option<f64>,
    pub memory_bytes: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct GpuCommand {
    pub name: String,
    pub count: u64,
    pub busy_seconds: Option<f64>,
}

#[derive(Debug, Deserialize)]
pub struct Step {
    pub step: String,
    pub outcome: String,
    pub memory: Memory,
    pub cpu: Cpu,
    pub nodes: Vec<Node>,
}

#[derive(Debug, Deserialize)]
pub struct Node {
    pub node: String,
    pub elapsed_seconds: f64,
    pub memory: Memory,
    pub cpu: Cpu,
    #[serde(default)]
    pub sources: Vec<String>,
    #[serde(default)]
    pub enforcers: Vec<String>,
    pub cgroup: Option<CgroupUse>,
    #[serde(default)]
    pub caveats: Vec<Caveat>,
    #[serde(default)]
    pub tasks: Vec<serde_json::Value>,
    #[serde(default)]
    pub commands: Vec<Command>,
    #[serde(default)]
    pub peak_processes: Vec<serde_json::Value>,
    #[serde(default)]
    pub timeline: serde_json::Value,
    pub shared_left_bytes: Option<u64>,
    pub now: Option<Now>,
    pub effort: Effort,
}

#[derive(Debug, Deserialize)]
pub struct CgroupUse {
    pub kind: String,
    pub reason: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Caveat {
    pub code: String,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Effort {
    pub samples: u64,
    pub glances: u64,
    pub reads: u64,
    pub deep_reads: u64,
    pub cpu_seconds: f64,
}

#[derive(Debug, Deserialize)]
pub struct Command {
    pub name: String,
    pub count: u64,
    pub cpu: Cpu,
    pub largest_bytes: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct Now {
    pub memory_bytes: u64,
    pub live_processes: u64,
}

#[derive(Debug, Deserialize)]
pub struct Memory {
    pub peak_bytes: Option<u64>,
    pub peak_min_bytes: Option<u64>,
    pub peak_max_bytes: Option<u64>,
    pub limit_bytes: Option<u64>,
    pub rss_sum_peak_bytes: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct Cpu {
    pub user_seconds: f64,
    pub system_seconds: f64,
}

#[derive(Debug, Deserialize)]
pub struct Io {
    pub read_bytes: u64,
    pub write_bytes: u64,
}

impl Report {
    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).with_context(|| format!("not a report: {json:.400}"))
    }

    pub fn expect_outcome(&self, outcome: &str) -> Result<()> {
        ensure!(
            self.outcome == outcome,
            "the outcome is {}, not {outcome}",
            self.outcome
        );
        Ok(())
    }

    pub fn expect_note(&self, words: &str) -> Result<()> {
        let notes = &self.notes;
        ensure!(
            notes.iter().any(|it| it.contains(words)),
            "no note has '{words}': {notes:?}"
        );
        Ok(())
    }

    pub fn step(&self, name: &str) -> Result<&Step> {
        self.steps
            .iter()
            .find(|step| step.step == name)
            .with_context(|| {
                format!(
                    "no step {name} among {:?}",
                    self.steps.iter().map(|step| &step.step).collect::<Vec<_>>()
                )
            })
    }

    /// The job's, less that of Slurm's own `sleep` in the extern step, which no workload knows of.
    pub fn cpu_of_work(&self) -> Cpu {
        let slurms = |part: fn(&Cpu) -> f64| self.step("extern").map_or(0.0, |it| part(&it.cpu));
        Cpu {
            user_seconds: self.cpu.user_seconds - slurms(|it| it.user_seconds),
            system_seconds: self.cpu.system_seconds - slurms(|it| it.system_seconds),
        }
    }

    /// The first node of step 0, which is all there is of a plain srun.
    pub fn node(&self) -> Result<&Node> {
        self.step("0")?.nodes.first().context("step 0 has no node")
    }
}

impl Node {
    pub fn command(&self, name: &str) -> Result<&Command> {
        let found = self.commands.iter().find(|command| command.name == name);
        found.with_context(|| format!("no command {name} in {:?}", self.commands))
    }

    pub fn used(&self, source: &str) -> bool {
        self.sources.iter().any(|used| used == source)
    }
}

impl Memory {
    /// False if there is no limit. A bare comparison of the options would be true then.
    pub fn limit_is_below(&self, bytes: Option<u64>) -> bool {
        self.limit_bytes.is_some() && bytes > self.limit_bytes
    }
}

impl Cpu {
    pub fn seconds(&self) -> f64 {
        self.user_seconds + self.system_seconds
    }
}
