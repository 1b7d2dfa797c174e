//! How fast the command line reads a large archive: `cargo bench -p steptally-cli --bench scale`.
//!
//! The records are copies of one that `steptally run` makes, with the detail of a job that ran
//! for longer. They take about 2 GiB under `TMPDIR`, and are read from the page cache.

mod common;

use anyhow::Result;
use steptally_core::bounds::Bounds;
use steptally_core::record::{Job, Memory, Outcome, Record, Request};
use steptally_core::units::{GIB, size};
use steptally_store::Archive;

use self::common::{lengthened, measure, real_record, write};

const JOBS: u64 = 100_000;
const RULES: u64 = 20;
const NODES: u32 = 10_000;
/// A timeline has up to 20 points in a step's first two minutes, and up to 600 later.
const SHORT_POINTS: u32 = 20;
const LONG_POINTS: u32 = 450;
/// One job in this many has a long timeline.
const LONG_EVERY: u64 = 10;

fn main() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let folder = |name: &str| Archive {
        root: scratch.path().join(name),
    };
    let (many, wide) = (folder("many"), folder("wide"));
    let seed = real_record(&folder("seed"))?;
    let (short, long) = (
        lengthened(&seed, SHORT_POINTS),
        lengthened(&seed, LONG_POINTS),
    );
    let mut bytes = 0;
    for job_id in 1..=JOBS {
        let step = if job_id % LONG_EVERY == 0 {
            &long
        } else {
            &short
        };
        let job = Job {
            job_id,
            ..seed.job.clone()
        };
        let script = Record {
            job: job.clone(),
            step: "batch".into(),
            ..short.clone()
        };
        bytes += write(
            &many,
            &[
                script,
                Record {
                    job,
                    ..step.clone()
                },
            ],
        )?;
    }
    println!("{JOBS} jobs of two steps: {}", size(bytes));
    measure(&many.root, &["report", &(JOBS / 2).to_string()])?;
    measure(&many.root, &["report"])?;
    for format in ["--sort=wasted-mem", "--json"] {
        measure(&many.root, &["list", format])?;
    }

    for jobs in [JOBS / 10, JOBS] {
        let workflows = folder(&format!("workflows-{jobs}"));
        (1..=jobs).try_for_each(|it| write(&workflows, &[of_rule(&short, it)]).map(drop))?;
        println!("{jobs} jobs of {RULES} rules, a tenth of them killed:");
        measure(&workflows.root, &["report", "--workflow=all"])?;
        measure(&workflows.root, &["advise", "-grule", "--retries=2"])?;
        measure(&workflows.root, &["advise", "-Jrun", "--pattern=(run)"])?;
        std::fs::remove_dir_all(&workflows.root)?;
    }

    bytes = 0;
    for node in 0..NODES {
        let node = format!("node{node}");
        bytes += write(
            &wide,
            &[Record {
                node,
                node_count: NODES,
                ..long.clone()
            }],
        )?;
    }
    println!(
        "one job on {NODES} nodes, with {LONG_POINTS} points each: {}",
        size(bytes)
    );
    measure(&wide.root, &["report", &seed.job.job_id.to_string()])
}

/// Peaks vary within a rule.
fn of_rule(seed: &Record, job_id: u64) -> Record {
    let mut record = seed.clone();
    let peak_bytes = (1 + job_id % RULES) * (100_000 + job_id * 7919 % 50_021) * 1024;
    record.memory = Memory::new(Bounds::exact(peak_bytes), Some(4 * GIB), peak_bytes);
    (record.job.job_id, record.job.name) = (job_id, Some("run".into()));
    record.step = "batch".into();
    record.started_ms = seed.started_ms + job_id;
    record.request = Some(Request {
        comment: Some(format!("rule_r{}_wildcards_{job_id}", job_id % RULES)),
        ..Request::default()
    });
    if job_id / RULES % 10 == 9 {
        record.outcome = Outcome::KernelOom;
    }
    record
}
