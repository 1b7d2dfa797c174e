//! An exact count of a step's pages, for a verdict.
//!
//! It imports nothing from the estimator and uses none of its counters. The job may run on, so each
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
    let private = if source.shows_frames() {
        frames::count(source, processes, pages)
    } else {
        shares::count(source, processes, pages)
    };
    let after = source.shared_objects();
    let throughout = |(key, bytes): (&u64, &u64)| Some(*after.get(key)?.min(bytes));
    Count {
        shared_bytes: before.iter().filter_map(throughout).sum(),
        ..private
    }
}
