//! Reads processes' threads, files and heap settings. These reads can block, so a worker makes them.

mod files;
mod scanner;

pub use self::scanner::{DetailTarget, scan};
