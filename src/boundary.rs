//! Keeps panics on our side of the C boundary.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::step;

/// Runs an entry point. After a panic it marks the record incomplete and returns `fallback`.
pub fn contain<T>(entry: &str, fallback: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        let _ = catch_unwind(|| {
            step::current()
                .inspect(|it| it.note_fault(format!("{entry} panicked")))
                .is_some()
        });
        fallback
    })
}

/// The default hook writes to stderr, which in slurmstepd is the job's.
pub fn log_panics() {
    std::panic::set_hook(Box::new(|panic| log::error!("{panic}")));
}
