//! A job that fills its own folder of records past the limits loses no record, and holds up no other job.

use anyhow::{Result, ensure};

use super::limits::expect_said;
use crate::case::{Case, case};
use crate::job::{self, Batch, ROOMY};
use crate::node;
use crate::process::Output;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(a_line_or_a_file_past_its_limit_is_named_in_the_summary),
        case!(a_job_past_the_limit_gets_the_limit_and_no_summary),
    ];
    cases.map(Case::alone).into()
}

/// Runs a job that does `filling` to its record's file, and checks that the real record is stored.
fn filled_by(filling: &str) -> Result<Output> {
    // The first job makes the user's folder.
    job::srun(ROOMY, "true")?.completed()?;
    let script = format!("mkdir -p $(dirname $STEPTALLY_RECORD); {filling}");
    let batch = Batch::submit(ROOMY, &script)?;
    let output = batch.output()?.succeeded()?;
    expect_said(&output, "cannot write", 0)?;
    node::expect_empty_spool()?;
    let report = job::report(&batch.id)?;
    ensure!(report.step("batch")?.outcome == "completed", "{report:?}");
    report.expect_note("may lack part of the job")?;
    Ok(output)
}

fn a_line_or_a_file_past_its_limit_is_named_in_the_summary() -> Result<()> {
    let crowd = r#"{ printf '{"format":1,"tasks":['; yes {}, | head -n 1000000 | tr -d '\n'; echo '{}]}'; }"#;
    for (filling, limit) in [
        (format!("{crowd} >$STEPTALLY_RECORD"), "250000 objects"),
        ("truncate -s 5G $STEPTALLY_RECORD".into(), "256 MiB"),
    ] {
        let output = filled_by(&filling)?;
        expect_said(&output, "peak memory", 1)?;
        expect_said(&output, limit, 1)?;
    }
    Ok(())
}

fn a_job_past_the_limit_gets_the_limit_and_no_summary() -> Result<()> {
    let output = filled_by("truncate -s 129M $STEPTALLY_RECORD")?;
    expect_said(&output, "peak memory", 0)?;
    expect_said(&output, "more than 128 MiB, which is the limit", 1)
}
