//! Snakemake runs inside each of its jobs, where it must not be taken for the job's own work.

use crate::record::Command;
use crate::report::Report;

/// Its Python process has up to so many threads.
const MOST_THREADS: u64 = 4;

/// Whether a job is named as Snakemake names all of a run's: with a UUID, after any prefix.
pub fn is_run_id(name: &str) -> bool {
    let parts = name.rsplit('_').next().unwrap_or_default().split('-');
    let digits = |it: &str| {
        it.bytes()
            .all(|it| it.is_ascii_hexdigit())
            .then_some(it.len())
    };
    parts.map(digits).eq([8, 4, 4, 4, 12].map(Some))
}

pub(crate) fn is_job(report: &Report) -> bool {
    let comment = report.request().and_then(|it| it.comment.as_deref());
    report.job.name.as_deref().is_some_and(is_run_id)
        && comment.is_some_and(|it| it.starts_with("rule_"))
}

/// Whether this command, in one of its jobs, may be nothing but Snakemake.
pub(crate) fn may_be_itself(command: &Command) -> bool {
    command.name.starts_with("python") && command.gauges.get("threads") <= Some(&MOST_THREADS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_names_end_in_a_uuid() {
        let id = "aaa189a4-d8f4-4a11-a413-f847cb5ca92d";
        assert!(is_run_id(id) && is_run_id(&format!("my_run-2_{id}")));
        assert!(!is_run_id(&id[1..]) && !is_run_id("align"));
    }
}
