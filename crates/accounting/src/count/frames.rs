//! The count as root: the distinct page frames and swap slots that the processes map.
//!
//! The first pass finds them, and the second reads only where each was found. So it is as short for
//! 200 forks as for their parent alone, and few faults fall into it.

use super::frame_set::FrameSet;
use super::result::Count;
use super::source::{Activity, FrameKind, Page, PageSource, Region};
use crate::observation::{PageSizes, ProcessId};

/// Page tables are read this many entries at a time.
const CHUNK_PAGES: u64 = 2048;
/// A process may reserve terabytes. Past this many times its size, the walk ends once most of it is found.
const SPAN_PER_PAGE: u64 = 8;
/// If this many more pages do not find most of it, the process is too sparse to walk.
const SPARE_SPAN_PAGES: u64 = 1 << 22;

/// Why a process's pages were not found.
enum Miss {
    Unreadable,
    TooSparse,
}

/// A process, and where it maps pages that no elder does.
struct Holder {
    id: ProcessId,
    at_first: Activity,
    chunks: Vec<Region>,
}

/// What the first pass found. The second takes out what it finds again.
#[derive(Default)]
struct Found {
    anonymous: FrameSet,
    lazy: FrameSet,
    hugetlb: FrameSet,
    slots: FrameSet,
    swap_cached_pages: u64,
}

#[derive(Default)]
struct Tally {
    anonymous: u64,
    slots: u64,
    lazy: u64,
    hugetlb: u64,
}

/// `None` if a process is spread over too much address space, as under a sanitizer.
pub fn count(
    source: &mut impl PageSource,
    processes: &[ProcessId],
    pages: PageSizes,
) -> Option<Count> {
    let (mut found, holders, is_complete) = first_pass(source, processes)?;
    let page = pages.base_bytes;
    let mut max_bytes = (found.anonymous.len() + found.lazy.len() + found.slots.len()) * page;

    let huge_before = source.huge_allocated_bytes();
    let starts: Vec<_> = holders.iter().map(|it| source.activity(it.id)).collect();
    let mut count = Count {
        is_by_frames: true,
        is_partial: !is_complete,
        ..Count::default()
    };
    let (mut slot_pages, mut huge_faulted_bytes) = (0, 0);
    for (holder, start) in holders.iter().zip(starts) {
        // Only page tables say which `MADV_FREE` pages are in use again.
        let rollup = (found.lazy.len() > 0).then(|| source.rollup(holder.id));
        let tally = second_pass(source, holder, &mut found);
        let Some((start, end)) = start.zip(source.activity(holder.id)) else {
            count.is_partial = true;
            continue;
        };
        let lazy_bytes = tally.lazy * page;
        let clean_bytes = (rollup.flatten()).map(|it| it.lazy_bytes.min(lazy_bytes));
        max_bytes -= clean_bytes.unwrap_or(0);
        let dirty_bytes = clean_bytes.map_or(0, |it| lazy_bytes - it);
        let reused_bytes = dirty_bytes.saturating_sub(end.written_bytes_since(holder.at_first));

        // A frame that is found twice may have been freed and handed out again, but that takes a fault.
        let faults = end.faults_since(start);
        let steady_bytes = (tally.anonymous + tally.slots) * page + reused_bytes;
        let kept_bytes = steady_bytes.saturating_sub(faults.saturating_mul(page));
        let huge_bytes = faults.saturating_mul(pages.huge_bytes);
        huge_faulted_bytes += kept_bytes.min(huge_bytes);
        slot_pages += tally.slots;
        count.private_bytes += kept_bytes;
        count.reused_bytes += reused_bytes;
        count.hugetlb_bytes += (tally.hugetlb * page).saturating_sub(huge_bytes);
        count.unsteady_bytes +=
            (tally.anonymous + tally.slots + tally.hugetlb) * page + dirty_bytes;
    }
    let node_huge_bytes = source.huge_allocated_since(huge_before);
    // One process can map a page whose slot another still names.
    let twice_bytes = slot_pages.min(found.swap_cached_pages) * page;
    let private_bytes =
        (count.private_bytes).saturating_sub(huge_faulted_bytes.min(node_huge_bytes) + twice_bytes);
    Some(Count {
        private_bytes,
        unsteady_bytes: (count.unsteady_bytes)
            .saturating_sub(private_bytes + count.hugetlb_bytes + twice_bytes),
        private_max_bytes: is_complete.then_some(max_bytes),
        ..count
    })
}

/// Also says whether every process could be read.
fn first_pass(
    source: &mut impl PageSource,
    processes: &[ProcessId],
) -> Option<(Found, Vec<Holder>, bool)> {
    let (mut found, mut frames) = (Found::default(), FrameSet::default());
    let (mut holders, mut is_complete) = (Vec::new(), true);
    for &id in processes {
        match find_chunks(source, id, &mut frames, &mut found.slots) {
            Ok(holder) if holder.chunks.is_empty() => {}
            Ok(holder) => holders.push(holder),
            Err(Miss::Unreadable) => is_complete = false,
            Err(Miss::TooSparse) => return None,
        }
    }
    for range in frames.ranges() {
        source.classify(range, |frame, kind| {
            if frames.remove(frame) {
                found.swap_cached_pages += u64::from(kind == FrameKind::SwapCached);
                match kind {
                    FrameKind::Anonymous | FrameKind::SwapCached => found.anonymous.insert(frame),
                    FrameKind::Lazy => found.lazy.insert(frame),
                    FrameKind::Hugetlb => found.hugetlb.insert(frame),
                };
            }
        });
    }
    Some((found, holders, is_complete))
}

fn find_chunks(
    source: &mut impl PageSource,
    id: ProcessId,
    frames: &mut FrameSet,
    slots: &mut FrameSet,
) -> Result<Holder, Miss> {
    let at_first = source.activity(id).ok_or(Miss::Unreadable)?;
    let (mut regions, size_pages) = source.regions(id).ok_or(Miss::Unreadable)?;
    let span_pages = (size_pages + CHUNK_PAGES) * SPAN_PER_PAGE;
    regions.sort_by_key(|it| it.pages.end - it.pages.start);
    let (mut chunks, mut walked, mut seen) = (Vec::new(), 0, 0);
    for chunk in regions.iter().flat_map(chunks_of) {
        if walked > span_pages && seen >= size_pages - size_pages / 64 {
            break;
        }
        if walked > span_pages + SPARE_SPAN_PAGES {
            return Err(Miss::TooSparse);
        }
        walked += chunk.pages.end - chunk.pages.start;
        let mut has_new = false;
        source
            .walk(id, &chunk, |page| {
                seen += 1;
                has_new |= match page {
                    Page::Frame(frame) => frames.insert(frame),
                    Page::Slot(slot) => slots.insert(slot),
                };
            })
            .ok_or(Miss::Unreadable)?;
        chunks.extend(has_new.then_some(chunk));
    }
    Ok(Holder {
        id,
        at_first,
        chunks,
    })
}

fn chunks_of(region: &Region) -> impl Iterator<Item = Region> {
    let starts = region.pages.clone().step_by(CHUNK_PAGES as usize);
    starts.map(|start| Region {
        pages: start..region.pages.end.min(start + CHUNK_PAGES),
        ..*region
    })
}

fn second_pass(source: &mut impl PageSource, holder: &Holder, found: &mut Found) -> Tally {
    let mut tally = Tally::default();
    for chunk in &holder.chunks {
        source.walk(holder.id, chunk, |page| match page {
            Page::Frame(frame) if found.anonymous.remove(frame) => tally.anonymous += 1,
            Page::Frame(frame) if found.lazy.remove(frame) => tally.lazy += 1,
            Page::Frame(frame) => tally.hugetlb += u64::from(found.hugetlb.remove(frame)),
            Page::Slot(slot) => tally.slots += u64::from(found.slots.remove(slot)),
        });
    }
    tally
}
