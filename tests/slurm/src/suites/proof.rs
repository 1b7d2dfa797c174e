//! Jobs that only a count can acquit or convict.

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![]
}
