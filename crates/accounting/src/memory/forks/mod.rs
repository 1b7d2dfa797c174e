//! Private memory, by fork group: one run of a program and its forks, which alone can share it.

mod correction;
mod group;
mod groups;

pub use self::correction::Correction;
pub use self::group::ForkGroup;
pub use self::groups::{ForkGroups, Private};
