//! Why Slurm's figure differs from ours.

use crate::record::Record;
use crate::report::Report;
use crate::units::{MIB, size};

/// Says why, if the sum of RSS is far from the peak.
pub fn rss_difference(report: &Report) -> Option<String> {
    let (ours, rss_sum) = (report.memory.peak_bytes, report.memory.rss_sum_peak_bytes);
    if rss_sum == 0 || ours.abs_diff(rss_sum) <= ours.min(rss_sum) / 4 + 32 * MIB {
        return None;
    }
    let gap = ours.abs_diff(rss_sum);
    let reason = if rss_sum > ours {
        let fullest = report
            .on_peak_node()
            .max_by_key(|it| it.memory.rss_sum_peak_bytes);
        why_higher(fullest?, gap)
    } else {
        why_lower(report.heaviest()?, gap)
    };
    Some(format!(
        "Slurm's way of counting (the sum of RSS) gives {}: {reason}",
        size(rss_sum)
    ))
}

/// The sum of RSS beside the peak, however far apart they are. `None` if no process was read.
pub fn rss_comparison(report: &Report) -> Option<String> {
    let (ours, rss_sum) = (report.memory.peak_bytes, report.memory.rss_sum_peak_bytes);
    let gap = ours.abs_diff(rss_sum);
    let verdict = match gap <= ours.min(rss_sum) / 10 {
        true => format!("agrees: {}", size(rss_sum)),
        false if rss_sum > ours => format!("gives {}, which is {} more", size(rss_sum), size(gap)),
        false => format!("gives {}, which is {} less", size(rss_sum), size(gap)),
    };
    let small =
        (rss_sum > 0).then(|| format!("Slurm's way of counting (the sum of RSS) {verdict}"));
    rss_difference(report).or(small)
}

fn why_higher(record: &Record, gap: u64) -> String {
    if record.rss_sum_processes <= 1 || record.rss_sum_file_bytes > gap / 2 {
        "it counts mapped files and pages given back, which the kernel can drop".to_owned()
    } else {
        format!(
            "{} processes share pages, and it counts those again for each",
            record.rss_sum_processes
        )
    }
}

fn why_lower(record: &Record, gap: u64) -> String {
    let kinds = [
        (
            record.at_peak.shared_bytes,
            "shared memory that no process maps, such as files in /dev/shm",
        ),
        (record.at_peak.swap_bytes, "what was swapped out"),
        (record.at_peak.hugetlb_bytes, "huge pages"),
    ];
    match kinds
        .into_iter()
        .max()
        .filter(|(bytes, _)| *bytes > gap / 2)
    {
        Some((_, kind)) => format!("it leaves out {kind}"),
        None => "it misses a spike between two polls".to_owned(),
    }
}
