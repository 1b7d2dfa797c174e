//! NVIDIA's GPUs and MIG slices, through NVML, which is loaded at run time.

mod devices;
mod gpu;
#[allow(unsafe_code)]
mod raw;
mod samples;

pub use self::devices::{has_driver, is_installed, list};
