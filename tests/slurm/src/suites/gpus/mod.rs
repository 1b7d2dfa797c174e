//! GPUs, against the stand-in library and `gpu-load` of `tests/gpus`.

pub mod advice;
pub mod devices;
pub mod faults;
pub mod loads;
mod stand_in;
