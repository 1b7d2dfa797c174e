//! The count as an ordinary user: the sum of each process's shares of its pages.
//!
//! A share grows when another process lets go of the page, so a plain sum can be many times the
//! truth. But the shares of the processes that keep a page until all are read add up to one at most.
//! The second pass shows how much each can have let go of.

use super::result::Count;
use super::source::PageSource;
use crate::observation::{PageSizes, ProcessId};

pub fn count(source: &mut impl PageSource, processes: &[ProcessId], pages: PageSizes) -> Count {
    let huge_before = source.huge_allocated_bytes();
    let cached_before = source.swap_cached_bytes();
    let mut read_first = |id| Some((id, source.activity(id)?, source.rollup(id)?));
    let firsts: Vec<_> = processes.iter().filter_map(|id| read_first(*id)).collect();
    let swap_cached_bytes = source.swap_cached_bytes().max(cached_before);
    let mut readings = Vec::new();
    for (id, start, first) in firsts {
        if let Some((second, end)) = source.rollup(id).zip(source.activity(id)) {
            readings.push((start, first, second, end));
        }
    }
    let node_huge_bytes = source.huge_allocated_since(huge_before);
    let uses_madv_free = (readings.iter()).any(|(_, a, b, _)| a.lazy_bytes + b.lazy_bytes > 0);

    let (mut count, mut max_bytes, mut swap_bytes) = (Count::default(), 0, 0);
    for &(start, first, second, end) in &readings {
        let faults = end.faults_since(start);
        let huge_bytes = faults.saturating_mul(pages.huge_bytes);
        let faulted_bytes =
            faults.saturating_mul(pages.base_bytes) + huge_bytes.min(node_huge_bytes);
        let mut unsteady_bytes =
            (first.anon_bytes + faulted_bytes).saturating_sub(second.anon_bytes);
        // A page that is swapped out for one process leaves the others a larger share.
        unsteady_bytes += first.swap_bytes.abs_diff(second.swap_bytes);
        if uses_madv_free {
            unsteady_bytes += end.written_bytes_since(start);
        }
        let lazy_bytes = first.lazy_share_bytes.max(second.lazy_share_bytes);
        let in_use_bytes = first.share_bytes.saturating_sub(lazy_bytes);
        count.private_bytes += in_use_bytes.saturating_sub(unsteady_bytes);
        count.unsteady_bytes += in_use_bytes.min(unsteady_bytes);
        count.hugetlb_bytes += first
            .hugetlb_bytes
            .min(second.hugetlb_bytes.saturating_sub(huge_bytes));
        let given_back_bytes = first.lazy_share_bytes.min(second.lazy_share_bytes);
        max_bytes += (first.share_bytes.max(second.share_bytes)).saturating_sub(given_back_bytes);
        swap_bytes += first.swap_bytes.max(second.swap_bytes);
    }
    // A page in the swap cache counts in full for those that map it, and again for the others.
    let twice_bytes = swap_bytes.min(swap_cached_bytes.max(source.swap_cached_bytes()));
    Count {
        private_bytes: count.private_bytes.saturating_sub(twice_bytes),
        private_max_bytes: (readings.len() == processes.len()).then_some(max_bytes),
        is_partial: readings.len() < processes.len(),
        ..count
    }
}
