//! Panics on request, in the tests' own build only.

use std::path::Path;

/// For the tests' own build, in which a file names each place that is to panic.
pub fn panic_if_asked(place: &str) {
    if cfg!(feature = "test-panics") && Path::new("/run/steptally-panics").join(place).exists() {
        panic!("a test asked for a panic in {place}");
    }
}
