//! Sources that are lost while a step runs.

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![]
}
