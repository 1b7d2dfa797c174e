//! GPUs, against the stand-in library and `gpu-load` of `tests/gpus`.

pub mod advice;
mod devices;
pub mod faults;
mod helpers;
pub mod loads;
mod stand_in;
mod views;

use crate::case::Case;

/// Those that wait for readings, and none for time.
pub fn cases() -> Vec<Case> {
    [devices::cases(), helpers::cases(), views::cases()]
        .into_iter()
        .flatten()
        .collect()
}
