//! AMD's and Intel's GPUs, from sysfs and from the fdinfo of their open device files.

mod card;
mod cards;
mod fdinfo;
mod open_files;
#[cfg(test)]
mod tests;

pub use self::cards::{has_cards, list};
