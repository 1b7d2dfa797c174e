//! Keeps panics on our side of the C boundary.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

use crate::slurm::logging;
use crate::step;
use crate::test_panics::panic_if_asked;

/// Runs an entry point. After a panic it marks the record incomplete and returns `fallback`.
pub fn contain<T>(entry: &str, fallback: T, body: impl FnOnce() -> T) -> T {
    let body = || {
        start_logging();
        panic_if_asked(entry);
        body()
    };
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        let _ = catch_unwind(|| {
            step::current()
                .inspect(|it| it.note_fault(format!("{entry} panicked")))
                .is_some()
        });
        // The entry point may have been the last, and has not waited for its own lines.
        logging::flush();
        fallback
    })
}

/// Panics go to the log too: the default hook writes to stderr, which in slurmstepd is the job's.
fn start_logging() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        logging::start();
        std::panic::set_hook(Box::new(|panic| log::error!("{panic}")));
    });
}
