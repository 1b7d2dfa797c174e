//! The page-table scan: which of a process's anonymous pages it shares.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use steptally_accounting::observation::PageDetail;

use crate::procfs::maps::{Mapping, page_detail};
use crate::procfs::{Reader, lines};
use crate::query;
use crate::root::Root;

/// This holds the process's mmap lock for each whole mapping: about 7 ms a GiB.
pub fn by_rollup(thread: u32, reader: &mut Reader) -> io::Result<Option<PageDetail>> {
    // Where it is not known, swap is assumed: that can only widen the result.
    let has_swap = query::has_swap(reader.root()).unwrap_or(true);
    Ok(page_detail(
        reader.read_process(thread, "smaps_rollup")?,
        has_swap,
    ))
}

/// This holds the mmap lock for 2 MiB at a time. It cannot tell how many share a page, or see
/// `MADV_FREE`.
pub fn by_pagemap(root: &Root, thread: u32, anon_bytes: u64) -> io::Result<Option<PageDetail>> {
    const PRESENT: u64 = 1 << 63;
    const FILE_OR_SHMEM: u64 = 1 << 61;
    const EXCLUSIVE: u64 = 1 << 56;
    /// A sparse reservation can span terabytes. What is not walked counts as shared.
    const SPAN_PER_BYTE: u64 = 8;

    let page_bytes = rustix::param::page_size() as u64;
    let maps = std::fs::read(root.process(thread, "maps"))?;
    let pagemap = File::open(root.process(thread, "pagemap"))?;
    let mut entries = vec![[0; 8]; 4096];
    let mut pages_left = anon_bytes / page_bytes * SPAN_PER_BYTE;
    let (mut exclusive_bytes, mut shared_bytes) = (0, 0);
    let private = lines(&maps)
        .filter_map(Mapping::parse)
        .filter(|it| it.is_accessible && !it.is_shared);
    for mapping in private.filter(|it| !it.path.starts_with(b"/anon_hugepage")) {
        let mut page = mapping.start / page_bytes;
        while page < mapping.end / page_bytes && pages_left > 0 {
            let count = (mapping.end / page_bytes - page)
                .min(entries.len() as u64)
                .min(pages_left);
            let chunk = &mut entries[..count as usize];
            if pagemap
                .read_exact_at(chunk.as_flattened_mut(), page * 8)
                .is_err()
            {
                break;
            }
            for entry in chunk.iter().map(|it| u64::from_ne_bytes(*it)) {
                match entry & (PRESENT | FILE_OR_SHMEM | EXCLUSIVE) {
                    flags if flags == PRESENT | EXCLUSIVE => exclusive_bytes += page_bytes,
                    PRESENT => shared_bytes += page_bytes,
                    _ => {}
                }
            }
            (page, pages_left) = (page + count, pages_left - count);
        }
    }
    // The process may have grown meanwhile, so only pages seen shared, or not seen, count as shared.
    let unseen_bytes = anon_bytes.saturating_sub(exclusive_bytes + shared_bytes);
    Ok(Some(PageDetail {
        walked_bytes: exclusive_bytes + shared_bytes + unseen_bytes,
        shared_bytes: shared_bytes + unseen_bytes,
        proportional_bytes: Some((
            exclusive_bytes,
            exclusive_bytes + shared_bytes / 2 + unseen_bytes,
        )),
        ..PageDetail::default()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::procfs::process::footprint;
    use steptally_core::units::MIB;

    #[test]
    fn both_ways_find_that_fresh_memory_is_not_shared() {
        let block = std::hint::black_box(vec![1_u8; 64 << 20]);
        let mut reader = Reader::default();
        let pid = std::process::id();
        let anon_bytes = footprint(reader.read_process(pid, "status").unwrap())
            .unwrap()
            .anon_bytes;
        // Threads' arenas reserve far more than they use, so the walk is allowed a wide span.
        for detail in [
            by_rollup(pid, &mut reader),
            by_pagemap(&Root::SYSTEM, pid, anon_bytes),
        ] {
            let detail = detail.unwrap().unwrap();
            assert!(
                detail.proportional_bytes.unwrap().0 >= 64 * MIB,
                "{detail:?}"
            );
            assert!(detail.shared_bytes < 8 * MIB, "{detail:?}");
        }
        drop(block);
    }
}
