//! `steptally run`: the plugin's engine, for a user who has neither root nor the plugin.

#[allow(unsafe_code)]
mod child;
mod host;
mod setting;

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use steptally_accounting::observation::Exit;
use steptally_core::record::{Outcome, Record};
use steptally_core::report::Report;
use steptally_core::view;
use steptally_sampler::{GpuHelper, Sampler};

use self::child::Child;
use self::host::RunHost;
use self::setting::Setting;
use crate::arguments::RunOptions;
use crate::show::report::WithFindings;
use crate::stderr::{self, tell};

pub fn run(options: RunOptions) -> Result<ExitCode> {
    refuse_launchers(&options)?;
    if options.trace.is_some() && options.trace == options.json {
        bail!("--trace and --json name the same file");
    }
    // Before the command runs, so that a wrong path cannot lose a week's result.
    let create = |path: &Path| {
        File::create(path).with_context(|| format!("cannot write to {}", path.display()))
    };
    let mut json = options.json.as_deref().map(create).transpose()?;

    let setting = Setting::find(&options);
    if let (Some((_, Some(reading))), 0) = (&options.signal, setting.rank) {
        tell(&format!("--signal {reading}"));
    }
    let trace = options
        .trace
        .as_deref()
        .map(|path| create_trace(path, setting.rank))
        .transpose()?;
    // Before we become a subreaper, or it would be our child and count as the command's.
    let own_program = ["/proc/self/exe".into()];
    let gpus = (setting.gpus.clone()).map(|order| GpuHelper::start(&own_program, order, false));
    let mut child = Child::fork_held(&options.command).context("cannot start the command")?;
    stderr::start_writer()?;
    let host = RunHost::start(&setting)?;
    let sampler = Sampler::spawn(
        setting.config.clone(),
        host.clone(),
        trace.map(|file| Box::new(|| Ok(file)) as _),
        gpus,
    )?;
    sampler.start_task(setting.rank, child.pid());
    child.release();

    let exit = child.wait(|| sampler.checkpoint_now())?;
    sampler.end_task(setting.rank, exit);
    let concluded = sampler.conclude();
    sampler.close();
    match concluded {
        Some(mut record) => {
            if record.outcome == Outcome::Failed && child.was_cancelled() {
                record.outcome = Outcome::Cancelled;
            }
            let everyones = host.store_final(&record);
            let own = Report::of_runs(vec![record.clone()]).pop();
            let written = json.as_mut().map(|file| {
                writeln!(
                    file,
                    "{}",
                    serde_json::json!(own.as_ref().map(WithFindings::of))
                )
            });
            if let Some((Err(error), path)) = written.zip(options.json) {
                log::error!("cannot write to {}: {error}", path.display());
            }
            let never_ran =
                matches!(exit, Exit::Code(126 | 127)) && record.memory.rss_sum_peak_bytes == 0;
            if setting.rank == 0 && !options.quiet && !never_ran {
                summarise(&record, everyones);
            }
        }
        None => log::error!("the sampler did not answer, so there is no result"),
    }
    stderr::flush();
    Ok(child::pass_on(exit))
}

/// Ranks after the first add theirs to the name, as they would otherwise write over each other.
fn create_trace(path: &Path, rank: u32) -> Result<File> {
    let mut path = path.as_os_str().to_owned();
    if rank > 0 {
        path.push(format!(".{rank}"));
    }
    let mut options = File::options();
    options.write(true).create(true).truncate(true).mode(0o600);
    options
        .open(&path)
        .with_context(|| format!("cannot write to {}", path.display()))
}

fn refuse_launchers(options: &RunOptions) -> Result<()> {
    let words: Vec<_> = options
        .command
        .iter()
        .map(|it| it.to_string_lossy())
        .collect();
    let rest = words[1..].join(" ");
    match Path::new(&options.command[0])
        .file_name()
        .and_then(|it| it.to_str())
    {
        Some("srun") => bail!(
            "this would measure only the srun client, and not the job. Put steptally inside:\n  \
             srun [OPTIONS] steptally run -- COMMAND\nwhere you wrote: srun {rest}"
        ),
        Some("sbatch") => bail!(
            "this would measure only the sbatch client, and not the job. In the script, write:\n  \
             steptally run -- COMMAND"
        ),
        _ => Ok(()),
    }
}

fn summarise(own: &Record, mut records: Vec<Record>) {
    // The other ranks of this step belong with it; earlier commands of the same script do not.
    records.retain(|it| {
        it.step == own.step && own.step != "batch" && it.job.restarts == own.job.restarts
    });
    records.push(own.clone());
    let verdict = view::slurm_kill(own);
    let summary = Report::of_runs(records)
        .last()
        .map(view::summary)
        .unwrap_or_default();
    verdict
        .iter()
        .flat_map(|it| it.lines())
        .chain(&summary)
        .for_each(|line| tell(line));
}
