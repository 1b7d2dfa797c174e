//! Whose address space a live process runs in: its own, or after `vfork` another process's.

use steptally_accounting::observation::{AddressSpace, ExecId, Footprint, ProcessState};

use super::members::Elders;
use super::tracked::{ReadContext, TrackedProcess};
use crate::procfs::Reader;
use crate::procfs::process::Stat;
use crate::query;

/// How many relatives an orphan is compared with, to see whether it runs in one's memory.
const RELATIVES_TRIED: usize = 8;
const FEW_FAULTS: u64 = 64;

/// `None` if `status` cannot be read.
pub fn live_state(
    tracked: &mut TrackedProcess,
    stat: &Stat,
    elders: &Elders<'_>,
    context: &mut ReadContext<'_>,
) -> Option<ProcessState> {
    let forked = stat.forked_without_exec;
    let parent = || elders.with_pid(stat.parent_pid);
    let exec_id = match (stat.start_stack, tracked.space()) {
        // The kernel hides a non-dumpable process's stack, so go by what is known of it.
        (None, Some(space)) if space.forked == forked => space.exec_id,
        (None, _) if forked => parent()
            .and_then(TrackedProcess::space)
            .map_or(ExecId(0), |it| it.exec_id),
        (None, _) => ExecId(u64::from(tracked.id.pid)),
        (Some(stack), _) => ExecId(stack),
    };
    let was_owner = tracked.space().is_some();
    let inherited = || parent()?.space().filter(|it| it.exec_id == exec_id);
    let of_new_fork = (context.spares_small_changes && forked && !was_owner)
        .then(|| footprint_of_new_fork(stat, &inherited()?.footprint))
        .flatten();
    let footprint = match of_new_fork {
        Some(footprint) => tracked.take_footprint(footprint, stat, context.now_ns),
        None => tracked.footprint(stat, exec_id, context)?,
    };
    tracked.space_owner = None;
    if forked && !was_owner {
        let is_relative =
            |it: &&TrackedProcess| it.space().is_some_and(|space| space.exec_id == exec_id);
        let owners: Vec<_> = match parent().filter(is_relative) {
            Some(parent) => vec![parent],
            None => (elders.all)
                .iter()
                .rev()
                .filter(is_relative)
                .take(RELATIVES_TRIED)
                .collect(),
        };
        let owner = owners
            .into_iter()
            .find(|owner| runs_in(tracked, &footprint, owner, context.reader));
        tracked.space_owner = owner.map(|it| it.id);
        // The process may have left its owner's memory by exec only after its counters were read.
        let mut has_moved = || {
            !Stat::of(tracked.live_thread, context.reader)
                .is_ok_and(|it| it.start_stack == stat.start_stack)
        };
        // With a cgroup such a slip changes no total, and its next reading mends it.
        if owner.is_some() || of_new_fork.is_none() && has_moved() {
            return Some(ProcessState::Guest {
                rss_bytes: footprint.rss_bytes(),
            });
        }
    }
    Some(ProcessState::Owner(AddressSpace {
        exec_id,
        forked,
        footprint,
    }))
}

/// Spares the read of `status`, for a fork that has hardly moved from a parent with plain memory.
fn footprint_of_new_fork(stat: &Stat, parent: &Footprint) -> Option<Footprint> {
    let [anon_bytes, file_bytes] = stat.resident_bytes?;
    let is_plain = parent.swap_bytes + parent.shmem_bytes + parent.hugetlb_bytes == 0;
    (is_plain && stat.faults <= FEW_FAULTS).then_some(Footprint {
        anon_bytes,
        file_bytes,
        page_table_bytes: parent.page_table_bytes,
        high_water_bytes: anon_bytes + file_bytes,
        ..Footprint::default()
    })
}

fn runs_in(
    guest: &TrackedProcess,
    footprint: &Footprint,
    owner: &TrackedProcess,
    reader: &mut Reader,
) -> bool {
    query::share_address_space(reader.root(), guest.live_thread, owner.live_thread).unwrap_or_else(
        || {
            // Without kcmp: fork copies no mappings of files, so a true fork's counters differ.
            let counters = |it: &Footprint| (it.file_bytes, it.page_table_bytes, it.anon_bytes);
            let (earlier, later) = (
                owner.space().map(|it| it.footprint),
                owner.read_footprint(reader),
            );
            earlier.zip(later).is_some_and(|(earlier, later)| {
                let (a, own, b) = (counters(&earlier), counters(footprint), counters(&later));
                let between = |a: u64, own: u64, b: u64| (a.min(b)..=a.max(b)).contains(&own);
                between(a.0, own.0, b.0) && between(a.1, own.1, b.1) && between(a.2, own.2, b.2)
            })
        },
    )
}
