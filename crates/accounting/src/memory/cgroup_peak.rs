//! What a cgroup's own peak says of the time between two samples.

use steptally_core::bounds::tolerance;

use super::level::Level;

/// Memory in use was never above this. Swap and huge pages are no part of a cgroup's peak.
pub fn cap_bytes(from: &Level, to: &Level) -> u64 {
    let covers = |it: &Level| it.cgroup.is_some_and(|c| it.total.max <= c.charged_bytes());
    let peak_bytes = to.cgroup.and_then(|it| it.peak_bytes);
    (peak_bytes.filter(|_| covers(from) && covers(to))).unwrap_or(u64::MAX)
}

/// The level that a new peak attests, and the highest that it can stand for. A peak above
/// `explained_bytes` was cache, and attests none.
pub fn attested(from: &Level, to: &Level, explained_bytes: u64) -> Option<(u64, u64)> {
    let (old, new) = from.cgroup.zip(to.cgroup)?;
    let risen = new.peak_bytes.filter(|_| new.peak_bytes > old.peak_bytes)?;
    let beside = (old.cache_and_kernel_bytes()).max(new.cache_and_kernel_bytes());
    let bytes = risen.saturating_sub(beside);
    // Kernel memory goes with its processes, so there may have been less of it at the peak.
    let kernel = old.kernel_bytes.zip(new.kernel_bytes);
    let swing = kernel.map_or(0, |(old, new)| old.abs_diff(new));
    // `MADV_FREE` pages that were there throughout are in the peak too.
    let lazy = from.lazy_bytes.min(to.lazy_bytes);
    (bytes <= explained_bytes.saturating_add(tolerance(explained_bytes)))
        .then_some((bytes.saturating_sub(lazy), bytes + swing))
}
