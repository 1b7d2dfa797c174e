//! Reads and parses the kernel's text files, as bytes: a process's name need not be UTF-8.
//!
//! The parsers are written by hand because samples run them thousands of times a second, and
//! they must not allocate.

pub mod maps;
pub mod mounts;
pub mod node;
pub mod process;
mod reader;
mod text;

pub use self::reader::{Reader, number_in, numbered_entries};
pub use self::text::{in_radix, kib, kib_to_bytes, lines, number, values, words};
