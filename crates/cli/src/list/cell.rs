//! What a row shows in one column.

use steptally_core::name::printable;
use steptally_core::record::State;
use steptally_core::report::Report;
use steptally_core::units::{KIB, size};
pub use steptally_core::view::percent;

use super::row::{Job, Row};
use crate::choices::Units;
use crate::fields::Field;
use crate::{moment, people, states};

/// Whether the field needs more of the records than their totals.
pub fn needs_detail(field: Field) -> bool {
    matches!(
        field,
        Field::Comment | Field::ExitCode | Field::TimeLimit | Field::TimeLimitRaw
    )
}

/// `None` where it is not known. sacct's fields are written as sacct writes them.
pub fn cell(
    row: &Row,
    field: Field,
    detail: Option<&Report>,
    units: Option<Units>,
) -> Option<String> {
    let about = row.about();
    let label = |it: &Option<String>| it.as_deref().map(printable);
    let cpu_time = || Some(u64::from(about.cpus?).saturating_mul(row.whole_seconds()));
    let date = |ms: Option<u64>| ms.and_then(moment::local).or(Some("Unknown".into()));
    match (field, row) {
        (Field::Account, _) => label(&about.account),
        (Field::Cluster, _) => Some(printable(&about.cluster)),
        (Field::Cpus, _) => about.cpus.map(|it| it.to_string()),
        (Field::CpuTime, _) => cpu_time().map(clock),
        (Field::CpuTimeRaw, _) => cpu_time().map(|it| it.to_string()),
        (Field::Elapsed, _) => Some(clock(row.whole_seconds())),
        (Field::ElapsedRaw, _) => Some(row.whole_seconds().to_string()),
        (Field::End, _) => date(row.ended_ms().filter(|_| about.state.has_ended())),
        (Field::JobId, _) => Some(about.job.clone()),
        (Field::JobIdRaw, _) => Some(about.job_id.to_string()),
        (Field::Name, _) => label(&about.name),
        (Field::Nodes, _) => about.node_count.map(|it| it.to_string()),
        (Field::NodeList, _) => label(&about.node_list).or(Some("None assigned".into())),
        (Field::Partition, _) => label(&about.partition),
        (Field::Qos, _) => label(&about.qos),
        (Field::Start, _) => date(row.started_ms()),
        (Field::State, _) => Some(about.state.name().into()),
        (Field::Uid, _) => Some(about.uid.to_string()),
        (Field::User, _) => Some(about.user.clone()),
        (Field::Outcome, _) => Some(states::label(about.state, row.outcome())),
        (Field::Json(name), _) => {
            let value = serde_json::json!(row)[name].take();
            (!value.is_null()).then(|| value.to_string())
        }
        (Field::Reason, Row::Unrecorded(job)) => job.reason.clone(),
        (_, Row::Unrecorded(_)) => None,
        (Field::Rule, Row::Recorded(job)) => Some(printable(&job.in_workflow.as_ref()?.rule)),
        (Field::Workflow, Row::Recorded(job)) => {
            Some(printable(&job.in_workflow.as_ref()?.workflow))
        }
        (_, Row::Recorded(job)) => measured(job, field, detail, units),
    }
}

fn measured(
    job: &Job,
    field: Field,
    detail: Option<&Report>,
    units: Option<Units>,
) -> Option<String> {
    let (more, usage) = (&job.more, &job.usage);
    let request = || detail?.records().find_map(|it| it.request.as_ref());
    let time_limit = || more.time_limit_seconds.or_else(|| request()?.time_seconds);
    match field {
        Field::Comment => request()?.comment.as_deref().map(printable),
        Field::ExitCode => exit_code(detail?),
        Field::Gid => more.gid.map(|it| it.to_string()),
        Field::Group => more.gid.map(people::group_name),
        Field::MaxRss => Some(slurm_size(job.peak_bytes, units.or(Some(Units::K)))),
        Field::MaxRssNode => Some(printable(&more.peak_node)),
        Field::ReqMem => more.allocated_bytes.map(|it| slurm_size(it, units)),
        Field::Restarts => Some(more.restarts.to_string()),
        Field::Sluid => more.sluid.as_deref().map(printable),
        Field::Suspended => Some(clock(job.suspended_seconds.round() as u64)),
        Field::SystemCpu => Some(cpu_clock(more.cpu.system_seconds)),
        Field::TimeLimit | Field::TimeLimitRaw if more.is_unlimited => Some("UNLIMITED".into()),
        Field::TimeLimit => time_limit().map(clock),
        Field::TimeLimitRaw => time_limit().map(|it| (it / 60).to_string()),
        Field::TotalCpu => Some(cpu_clock(more.cpu.total_seconds())),
        Field::UserCpu => Some(cpu_clock(more.cpu.user_seconds)),
        Field::Peak => Some(size(job.peak_bytes)),
        Field::MemoryShare => usage.memory_efficiency.map(percent),
        Field::CpuShare => usage.cpu_efficiency.map(percent),
        Field::IdleMemory => usage.wasted_gib_hours.map(hours),
        Field::IdleCpu => usage.wasted_core_hours.map(hours),
        Field::GpuShare => usage.gpu_efficiency.map(percent),
        Field::IdleGpu => usage.wasted_gpu_hours.map(hours),
        _ => None,
    }
}

pub fn hours(hours: f64) -> String {
    format!("{hours:.2}")
}

/// The script's `CODE:SIGNAL`, or else the highest of the last step's tasks.
fn exit_code(report: &Report) -> Option<String> {
    if report.state == State::Completed || !report.state.has_ended() {
        return Some("0:0".into());
    }
    if let Some(slurm) = (report.slurm.as_ref()).filter(|it| it.exit_code.or(it.signal).is_some()) {
        return Some(format!(
            "{}:{}",
            slurm.exit_code.unwrap_or(0),
            slurm.signal.unwrap_or(0)
        ));
    }
    let mut work = report
        .steps
        .iter()
        .filter(|it| it.step != "extern" && !it.is_watcher());
    let script = work.clone().find(|it| it.step.parse::<u32>().is_err());
    let tasks = script
        .or(work.next_back())?
        .nodes
        .iter()
        .flat_map(|it| &it.tasks);
    let ends = tasks.filter(|it| it.exit_code.or(it.signal).is_some());
    let (code, signal) = ends
        .map(|it| (it.exit_code.unwrap_or(0), it.signal.unwrap_or(0)))
        .max()?;
    Some(format!("{code}:{signal}"))
}

/// `[D-]HH:MM:SS`
fn clock(seconds: u64) -> String {
    let days = Some(seconds / 86400).filter(|it| *it > 0);
    let (hours, minutes, rest) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    let days = days.map(|it| format!("{it}-")).unwrap_or_default();
    format!("{days}{hours:02}:{minutes:02}:{rest:02}")
}

/// Below an hour, `MM:SS.mmm`.
fn cpu_clock(seconds: f64) -> String {
    match (seconds * 1000.0).round() as u64 {
        ms @ 1..3_600_000 => format!("{:02}:{:02}.{:03}", ms / 60_000, ms / 1000 % 60, ms % 1000),
        ms => clock(ms / 1000),
    }
}

/// In these units, or else in the largest that divide it.
fn slurm_size(bytes: u64, units: Option<Units>) -> String {
    let kib = bytes.div_ceil(KIB);
    let in_kib = |units: Units| KIB.pow(units as u32);
    let mut exact = [Units::T, Units::G, Units::M].into_iter();
    let units = units.or_else(|| exact.find(|it| kib > 0 && kib.is_multiple_of(in_kib(*it))));
    match units.unwrap_or(Units::K) {
        units if kib.is_multiple_of(in_kib(units)) => format!("{}{units:?}", kib / in_kib(units)),
        units => format!("{:.2}{units:?}", kib as f64 / in_kib(units) as f64),
    }
}

#[cfg(test)]
mod tests {
    use steptally_core::units::MIB;

    use super::*;

    #[test]
    fn times_and_sizes_are_written_as_sacct_writes_them() {
        assert_eq!([5, 90_061].map(clock), ["00:00:05", "1-01:01:01"]);
        assert_eq!(
            [0.0, 61.25, 3600.0].map(cpu_clock),
            ["00:00:00", "01:01.250", "01:00:00"]
        );
        let sizes = [
            (2048, None),
            (1500, None),
            (1500, Some(Units::G)),
            (1, Some(Units::K)),
        ];
        assert_eq!(
            sizes.map(|(mib, units)| slurm_size(mib * MIB, units)),
            ["2G", "1500M", "1.46G", "1024K"]
        );
    }
}
