//! Whose shared memory is whose.

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![]
}
