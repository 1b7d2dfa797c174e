//! Limits that Slurm does not hand over, and a stderr that blocks.

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![]
}
