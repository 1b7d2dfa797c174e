//! CPU time and I/O count exactly once, and the table follows the processes.

use steptally_accounting::usage::Usage;

use super::runner::{PLAIN, ensure, watch, with_perf};
use crate::simulation::PAGE;

#[test]
fn cpu_and_io_never_fall_and_are_never_counted_twice() {
    PLAIN.check(2000, |history| {
        let mut before = Usage::default();
        let job = watch(&with_perf(history, false), |kernel, sampler| {
            let (usage, truth) = (sampler.tracker.account().usage(), &kernel.steps[0]);
            ensure!(
                usage.higher(before) == usage,
                "{usage:?} fell from {before:?}"
            );
            ensure!(
                usage.lower(truth.used) == usage,
                "{usage:?} is over {:?}",
                truth.used
            );
            ensure!(
                truth.lost_usage || usage == truth.used,
                "{usage:?} is not {:?}",
                truth.used
            );
            before = usage;
            Ok(())
        })?;
        Ok(job.kernel().events)
    });
}

#[test]
fn with_the_kernels_count_no_cpu_is_lost_and_commands_add_up() {
    PLAIN.check(2000, |history| {
        let job = watch(&with_perf(history, true), |kernel, sampler| {
            let (cpu_ns, true_ns) = (
                sampler.tracker.account().usage().cpu_ns,
                kernel.steps[0].used.cpu_ns,
            );
            ensure!(cpu_ns == true_ns, "{cpu_ns} ns is not {true_ns}");
            Ok(())
        })?;
        let commands = job.samplers[0].record().commands;
        let seconds: f64 = commands.iter().map(|it| it.cpu.total_seconds()).sum();
        let true_seconds = job.kernel().steps[0].used.cpu_ns as f64 / 1e9;
        // Each row is rounded down to the millisecond.
        let rounding = commands.len() as f64 * 0.001 + 1e-9;
        ensure!(
            (seconds - true_seconds).abs() <= rounding,
            "{seconds} s is not {true_seconds}"
        );
        Ok(job.kernel().events)
    });
}

#[test]
fn no_program_is_charged_the_size_of_the_one_before() {
    PLAIN.check(2000, |history| {
        let job = watch(history, |kernel, sampler| {
            for prec in sampler.tracker.account().table().iter() {
                let most = kernel.process(prec.id).map(|it| it.high_water * PAGE);
                ensure!(
                    Some(prec.largest_bytes) <= most,
                    "{prec:?} is over {most:?}"
                );
            }
            Ok(())
        })?;
        Ok(job.kernel().events)
    });
}

#[test]
fn the_table_follows_the_processes_that_exist_and_not_the_history() {
    PLAIN.check(2000, |history| {
        let job = watch(&with_perf(history, false), |kernel, sampler| {
            let table = sampler.tracker.account().table();
            ensure!(
                table.iter().count() == kernel.processes.len(),
                "{table:?} is not {:?}",
                kernel.processes
            );
            ensure!(
                table.iter().all(|it| it.is_live() || it.rss_bytes() == 0),
                "the dead hold memory in {table:?}"
            );
            Ok(())
        })?;
        Ok(job.kernel().events)
    });
}
