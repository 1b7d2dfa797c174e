//! The cgroup that steptally makes, and doing without one.

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![]
}
