//! An exact count of a step's pages, for a verdict.
//!
//! Private pages are counted with nothing of the estimator's. The job may run on, so each
//! page must be found twice, and whatever can have come or gone meanwhile is taken off. The result
//! was therefore all in use at one instant, between the two passes.

mod frame_set;
mod frames;
mod result;
mod shares;
mod source;

pub use self::result::Count;
pub use self::source::{Activity, FrameKind, Page, PageSource, Region, Rollup};

use crate::observation::{PageSizes, ProcessId};

/// `processes` are those with an address space of their own, eldest first.
pub fn count(source: &mut impl PageSource, processes: &[ProcessId], pages: PageSizes) -> Count {
    let before = source.shared_objects();
    let private = (source
        .shows_frames()
        .then(|| frames::count(source, processes, pages)))
    .flatten()
    .unwrap_or_else(|| shares::count(source, processes, pages));
    let after = source.shared_objects();
    let throughout = |(key, bytes): (&u64, &u64)| Some(*after.get(key)?.min(bytes));
    Count {
        shared_bytes: before.iter().filter_map(throughout).sum(),
        ..private
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::ops::Range;

    use super::*;

    /// One idle process with 1,000 pages at the very end of its only mapping.
    struct Sparse {
        span_pages: u64,
        walked_pages: u64,
    }

    impl PageSource for Sparse {
        fn shows_frames(&self) -> bool {
            true
        }
        fn activity(&mut self, _: ProcessId) -> Option<Activity> {
            Some(Activity {
                faults: 0,
                cpu_ns: 0,
            })
        }
        fn regions(&mut self, _: ProcessId) -> Option<(Vec<Region>, u64)> {
            let pages = 0..self.span_pages;
            Some((
                vec![Region {
                    pages,
                    is_shared: false,
                }],
                1000,
            ))
        }
        fn walk(&mut self, _: ProcessId, region: &Region, visit: impl FnMut(Page)) -> Option<()> {
            let Range { start, end } = region.pages;
            self.walked_pages += end - start;
            (start.max(self.span_pages - 1000)..end)
                .map(Page::Frame)
                .for_each(visit);
            Some(())
        }
        fn classify(&mut self, frames: Range<u64>, mut visit: impl FnMut(u64, FrameKind)) {
            frames.for_each(|it| visit(it, FrameKind::Anonymous));
        }
        fn rollup(&mut self, _: ProcessId) -> Option<Rollup> {
            Some(Rollup {
                anon_bytes: 1000,
                share_bytes: 1000,
                ..Rollup::default()
            })
        }
        fn huge_allocated_bytes(&mut self) -> Option<u64> {
            Some(0)
        }
        fn swap_cached_bytes(&mut self) -> u64 {
            0
        }
        fn shared_objects(&mut self) -> BTreeMap<u64, u64> {
            BTreeMap::new()
        }
    }

    #[test]
    fn terabytes_of_address_space_are_counted_by_shares_and_not_walked() {
        let (process, pages) = (
            ProcessId {
                pid: 2,
                start_ticks: 0,
            },
            PageSizes {
                base_bytes: 1,
                huge_bytes: 512,
            },
        );
        for (span_pages, is_by_frames) in [(1 << 20, true), (1 << 32, false)] {
            let mut source = Sparse {
                span_pages,
                walked_pages: 0,
            };
            let found = count(&mut source, &[process], pages);
            assert_eq!(
                (found.private_bytes, found.is_by_frames),
                (1000, is_by_frames)
            );
            assert!(source.walked_pages < 1 << 23);
        }
    }
}
