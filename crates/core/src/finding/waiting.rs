//! Findings about what a job waited for.

use crate::label::counted;
use crate::profile::{Crowd, Profile, storage_bytes};
use crate::report::Report;
use crate::units::{size, time};

pub fn cache_thrashing(_: &Report, profile: &Profile) -> Option<String> {
    let thrashing = profile.waits.thrashing?;
    let files =
        (thrashing.files_bytes).map_or(String::new(), |it| format!(" (up to {})", size(it)));
    let remedy = match thrashing.is_at_limit {
        true => "did not fit in its memory. Ask for more",
        false => {
            "did not stay in the node's memory. Ask for enough to hold them, or tell your admin"
        }
    };
    Some(format!(
        "it was thrashing: it read {} from storage again, as the files that it comes back \
         to{files} {remedy}",
        size(thrashing.refault_bytes)
    ))
}

pub fn swapping(_: &Report, profile: &Profile) -> Option<String> {
    let (swap_bytes, major_faults) = profile.waits.swapping?;
    Some(format!(
        "it was swapping: up to {} of its memory was in swap, and {major_faults} page faults had to \
         wait. Ask for enough memory to hold its peak; if it had that, tell your admin",
        size(swap_bytes)
    ))
}

pub fn too_many_threads(_: &Report, profile: &Profile) -> Option<String> {
    let Crowd {
        threads,
        cpus,
        share,
    } = profile.waits.crowd?;
    // Many a serial program has one more thread at times, to compile or to collect garbage.
    let least_excess = if share >= 0.5 { 0.75 } else { 1.5 };
    if threads < f64::from(cpus) + least_excess {
        return None;
    }
    Some(format!(
        "it ran more threads than it had CPUs: {threads:.0} were ready to run on {}. Have the \
         program start only as many as it has CPUs (often OMP_NUM_THREADS), or ask for more",
        counted(cpus.into(), "CPU", "CPUs")
    ))
}

pub fn cpu_starved(_: &Report, profile: &Profile) -> Option<String> {
    let percent = 100.0 * profile.waits.starved_share?;
    let remedy = match profile.waits.crowd {
        Some(_) => "Run fewer threads, or ask for more CPUs",
        None => {
            "It had asked for enough, so either they are pinned to too few (see --cpu-bind and \
             OMP_PROC_BIND), or other work took its CPUs: then tell your admin"
        }
    };
    Some(format!(
        "its threads waited for a CPU for {percent:.0}% of the time that they were ready to run. {remedy}"
    ))
}

pub fn io_bound(report: &Report, profile: &Profile) -> Option<String> {
    let (blocked, elapsed) = profile.waits.blocked_seconds?;
    let traffic = storage_bytes(report).map(|(read, written)| (size(read), size(written)));
    let traffic = traffic
        .map(|(read, written)| format!(", with {read} read from storage and {written} written"));
    Some(format!(
        "it waited for I/O for about {} of {}{}. More CPUs will not help; a local disk, or fewer \
         and larger reads and writes, may",
        time(blocked),
        time(elapsed),
        traffic.unwrap_or_default()
    ))
}
