//! The words and tables that the text and the page share.

use steptally_core::assessment::Hours;
use steptally_core::name::printable;
use steptally_core::units::size;
use steptally_core::view::{counted, percent};

use super::period::Interval;
use super::report::{JobHours, Node, NodeProblem, RankedRow, SiteReport};
use crate::html_section::Section;
use crate::moment;
use crate::table::shorten;

const LONGEST_LABEL: usize = 40;
pub struct Resource {
    pub name: &'static str,
    pub unit: &'static str,
    column: &'static str,
}

/// In the order of `Resources::each`.
pub const RESOURCES: [Resource; 3] = [
    Resource {
        name: "Memory",
        unit: "GiB-hours",
        column: "GiB-h",
    },
    Resource {
        name: "CPUs",
        unit: "core-hours",
        column: "Core-h",
    },
    Resource {
        name: "GPUs",
        unit: "GPU-hours",
        column: "GPU-h",
    },
];

pub fn title(report: &SiteReport) -> String {
    let [since, until] = [report.since_ms, report.until_ms].map(|it| local(it, ..16));
    format!("Jobs from {since} to {until}")
}

pub fn overview(report: &SiteReport) -> Vec<(&'static str, String)> {
    let jobs = |count| counted(count, "job", "jobs");
    let users = counted(report.users.len() as u64, "user", "users");
    let mut lines = vec![("Jobs", format!("{}, from {users}", report.total.jobs))];
    let resources = RESOURCES.into_iter().zip(report.total.hours.each());
    lines.extend(resources.take(resource_count(report)).map(
        |(Resource { name, unit, .. }, it)| {
            let part = |part: f64| match it.asked > 0.0 {
                true => format!("{} ({})", hours(part), percent(part / it.asked)),
                false => hours(part),
            };
            let (asked, used, recoverable) = (hours(it.asked), part(it.used), part(it.recoverable));
            (
                name,
                format!("{asked} {unit} asked for, {used} used, {recoverable} recoverable"),
            )
        },
    ));
    let (warned, killed) = (jobs(report.would_kill.len() as u64), report.killed_jobs);
    lines.push((
        "Limits",
        format!("{warned} would have been killed, and steptally killed {killed}"),
    ));
    let heard = report.nodes.iter().filter(|it| it.jobs > 0).count();
    lines.push((
        "Nodes",
        match report.nodes.iter().any(|it| it.state.is_some()) {
            true => format!("{heard} of {} delivered records", report.nodes.len()),
            false => format!("{heard} delivered records"),
        },
    ));
    lines
}

pub fn notes(report: &SiteReport) -> Vec<String> {
    let jobs = |count| (count > 0).then(|| counted(count, "job", "jobs"));
    let unproven = jobs(report.unproven_jobs).map(|it| {
        format!("nothing counts as recoverable in {it} that did not finish, or did not show that less would do")
    });
    let unlimited = jobs(report.unlimited_jobs)
        .map(|it| format!("{it} had no memory limit, and so asked for no GiB-hours"));
    let unmeasured = (report.unmeasured_gpu_hours > 0.01 * report.total.hours.gpu_hours.asked)
        .then(|| {
            format!(
                "use was not measured in {} of the GPU-hours",
                hours(report.unmeasured_gpu_hours)
            )
        });
    let own = [unproven, unlimited, unmeasured].into_iter().flatten();
    report.notes.iter().cloned().chain(own).collect()
}

/// The report's tables, without those that have no row.
pub fn sections(report: &SiteReport, limit: usize) -> Vec<Section> {
    let ranking = |title, name, groups| ranking(report, title, name, groups, limit);
    let mut sections = vec![
        ranking("By user", "User", &report.users),
        ranking("By account", "Account", &report.accounts),
        ranking("By partition", "Partition", &report.partitions),
        ranking("By rule", "Rule", &report.rules),
        trend(report),
        findings(report),
        would_kill(report, limit),
        margins(report),
        nodes(report, limit),
        left_out(report, limit),
    ];
    sections.retain(|it| !it.rows.is_empty());
    sections
}

/// How many of [`RESOURCES`] to show: GPUs are left out if no job had one.
pub fn resource_count(report: &SiteReport) -> usize {
    2 + usize::from(report.total.hours.gpu_hours.asked > 0.0)
}

/// With three digits or so, and in thousands or millions from 100,000 on.
pub fn hours(hours: f64) -> String {
    match hours {
        0.0 => "0".into(),
        ..0.005 => "<0.01".into(),
        ..10.0 => format!("{hours:.2}"),
        ..100.0 => format!("{hours:.1}"),
        ..1e5 => format!("{hours:.0}"),
        ..1e7 => format!("{:.0}k", hours / 1e3),
        _ => format!("{:.1}M", hours / 1e6),
    }
}

pub fn interval_label(interval: Interval, since_ms: u64) -> String {
    match interval {
        Interval::Hour => local(since_ms, 5..16),
        Interval::Day | Interval::Week => local(since_ms, ..10),
        Interval::Month => local(since_ms, ..7),
    }
}

pub fn group_label(group: &RankedRow) -> String {
    match (group.name.as_str(), &group.user) {
        ("", _) => "-".into(),
        (name, None) => printable(name),
        (name, Some(user)) => format!("{} ({user})", printable(name)),
    }
}

/// A part of `2026-03-01 14:30:00`.
fn local(unix_ms: u64, part: impl std::slice::SliceIndex<str, Output = str>) -> String {
    let text = moment::local(unix_ms).unwrap_or_default();
    text.get(part).unwrap_or_default().replace('T', " ")
}

fn section(
    title: &'static str,
    heading: &[&'static str],
    text_columns: usize,
    rows: impl ExactSizeIterator<Item = Vec<String>>,
    limit: usize,
) -> Section {
    let more = rows.len().saturating_sub(limit);
    Section {
        title,
        heading: heading.into(),
        text_columns,
        rows: rows.take(limit).collect(),
        footnote: (more > 0)
            .then(|| format!("and {more} more; --limit shows more, and --json has all")),
    }
}

fn usage_heading(report: &SiteReport, first: &'static str) -> Vec<&'static str> {
    let resources = RESOURCES.iter().take(resource_count(report));
    [first, "Jobs"]
        .into_iter()
        .chain(resources.flat_map(|it| [it.column, "Used", "Recov."]))
        .collect()
}

fn usage_row(report: &SiteReport, label: String, usage: &JobHours) -> Vec<String> {
    let resources = usage.hours.each().into_iter().take(resource_count(report));
    let figures = resources.flat_map(Hours::each).map(hours);
    [label, usage.jobs.to_string()]
        .into_iter()
        .chain(figures)
        .collect()
}

fn ranking(
    report: &SiteReport,
    title: &'static str,
    name: &'static str,
    groups: &[RankedRow],
    limit: usize,
) -> Section {
    // One row with no name would only repeat the total.
    let groups = if groups.iter().all(|it| it.name.is_empty()) {
        &[]
    } else {
        groups
    };
    let rows = groups.iter().map(|it| {
        usage_row(
            report,
            shorten(&group_label(it), LONGEST_LABEL).into(),
            &it.usage,
        )
    });
    section(title, &usage_heading(report, name), 1, rows, limit)
}

fn trend(report: &SiteReport) -> Section {
    let name = match report.interval {
        Interval::Hour => "Hour",
        Interval::Day => "Day",
        Interval::Week => "Week from",
        Interval::Month => "Month",
    };
    // On a site's first day, most of the period lies before its first record.
    let first = report.trend.iter().position(|it| it.usage.jobs > 0);
    let rows = report.trend[first.unwrap_or(report.trend.len())..]
        .iter()
        .map(|it| {
            usage_row(
                report,
                interval_label(report.interval, it.since_ms),
                &it.usage,
            )
        });
    section("Trend", &usage_heading(report, name), 1, rows, usize::MAX)
}

fn findings(report: &SiteReport) -> Section {
    let rows = (report.findings.iter()).map(|it| {
        vec![
            printable(&it.code),
            it.jobs.to_string(),
            it.users.to_string(),
        ]
    });
    section(
        "Findings",
        &["Finding", "Jobs", "Users"],
        1,
        rows,
        usize::MAX,
    )
}

fn would_kill(report: &SiteReport, limit: usize) -> Section {
    let rows = report.would_kill.iter().map(|it| {
        vec![
            it.job.job.clone(),
            it.job.user.clone(),
            shorten(
                &printable(it.job.name.as_deref().unwrap_or("-")),
                LONGEST_LABEL,
            )
            .into(),
            it.state.name().into(),
            size(it.limit_bytes),
            size(it.peak_bytes),
            format!("{:.1}%", 100.0 * it.over_share),
        ]
    });
    let heading = ["Job", "User", "Name", "State", "Limit", "Peak", "Over"];
    let mut section = section("Jobs that would have been killed", &heading, 4, rows, limit);
    let [since, until] =
        [report.since_ms, report.until_ms].map(|it| moment::local(it).unwrap_or_default());
    let more = section
        .footnote
        .take()
        .map(|_| format!("and {} more: ", report.would_kill.len() - limit));
    section.footnote = Some(format!(
        "{}steptally list -a -s would_kill -S {since} -E {until}",
        more.unwrap_or_default()
    ));
    section
}

fn margins(report: &SiteReport) -> Section {
    let is_telling = report.margins.iter().any(|it| it.jobs > 0) || !report.would_kill.is_empty();
    let rows = report.margins.iter().map(|it| {
        [it.margin.clone()]
            .into_iter()
            .chain([it.jobs, it.users, it.warned_jobs].map(|it| it.to_string()))
            .collect()
    });
    let heading = ["margin=", "Jobs", "Users", "Warned"];
    Section {
        footnote: Some(
            "Jobs count by their peaks, however brief, so grace= would spare some".into(),
        ),
        ..section(
            "Jobs that each margin would kill",
            &heading,
            1,
            rows,
            if is_telling { usize::MAX } else { 0 },
        )
    }
}

fn nodes(report: &SiteReport, limit: usize) -> Section {
    let mut nodes = Vec::from_iter(report.nodes.iter().filter_map(|it| Some((it.problem?, it))));
    nodes.sort_by_key(|it| it.0);
    let is_mixed = report
        .nodes
        .iter()
        .any(|it| it.cluster != report.nodes[0].cluster);
    let row = |&(problem, node): &(NodeProblem, &Node)| {
        let jobs = |count| counted(count, "job", "jobs");
        let words = match (problem, node.jobs_run) {
            (NodeProblem::Silent, Some(count)) => {
                format!("delivered nothing, and ran {}", jobs(count))
            }
            (NodeProblem::Silent, None) => "delivered nothing".into(),
            (NodeProblem::NoJobs, _) => "delivered nothing, but ran no job".into(),
            (NodeProblem::OnlyIncomplete, _) => {
                format!("only incomplete records, of {}", jobs(node.jobs))
            }
            (NodeProblem::NoCgroup, _) => format!(
                "no cgroup in {} of {}",
                node.jobs_without_cgroup,
                jobs(node.jobs)
            ),
        };
        let name = if is_mixed {
            format!("{};{}", node.node, node.cluster)
        } else {
            node.node.clone()
        };
        vec![
            printable(&name),
            node.state.clone().unwrap_or("-".into()),
            words,
        ]
    };
    section(
        "Nodes to check with steptally doctor",
        &["Node", "State", "Problem"],
        3,
        nodes.iter().map(row),
        limit,
    )
}

fn left_out(report: &SiteReport, limit: usize) -> Section {
    let rows = (report.left_out.iter())
        .map(|it| vec![it.job.job.clone(), it.job.user.clone(), it.reason.into()]);
    section(
        "Jobs left out, as their records cannot be true",
        &["Job", "User", "Why"],
        3,
        rows,
        limit,
    )
}
