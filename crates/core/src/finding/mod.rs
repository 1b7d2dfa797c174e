//! Why a job was slow or wasteful: each finding has a stable code, its evidence and what to do.

mod allocation;
mod code;
mod gpus;
mod memory;
mod waiting;

pub use self::code::{Code, Finding};
pub(crate) use self::memory::SelfSizedHeap;
use crate::profile::Profile;
use crate::report::Report;

/// The costliest kinds come first.
pub fn findings(report: &Report) -> Vec<Finding> {
    of_profile(report, &Profile::of(report))
}

pub(crate) fn of_profile(report: &Report, profile: &Profile) -> Vec<Finding> {
    type Rule = fn(&Report, &Profile) -> Option<String>;
    let rules: [(Code, Rule); 15] = [
        (Code::GpuUnused, gpus::gpu_unused),
        (Code::GpuIdle, gpus::gpu_idle),
        (Code::GpuStarved, gpus::gpu_starved),
        (Code::CacheThrashing, waiting::cache_thrashing),
        (Code::Swapping, waiting::swapping),
        (Code::TooManyThreads, waiting::too_many_threads),
        (Code::CpuStarved, waiting::cpu_starved),
        (Code::IoBound, waiting::io_bound),
        (Code::MemoryGrowing, memory::memory_growing),
        (Code::SelfSizedHeap, memory::self_sized_heap),
        (Code::UnusedNodes, allocation::unused_nodes),
        (Code::GpuOversized, gpus::gpu_oversized),
        (Code::UnusedRanks, allocation::unused_ranks),
        (Code::SerialProgram, allocation::serial_program),
        (Code::SiteAddedCpus, allocation::site_added_cpus),
    ];
    let apply =
        |(code, rule): (Code, Rule)| rule(report, profile).map(|message| Finding { code, message });
    rules.into_iter().filter_map(apply).collect()
}
