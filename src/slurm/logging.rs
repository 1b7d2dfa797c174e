//! Our messages, through Slurm's log. The format is always `%s`, so no text is ever a format.

use std::ffi::{CString, c_char};

use log::{LevelFilter, Log, Metadata, Record};
use steptally_core::name::printable;

use super::bindings::{slurm_error, slurm_info, slurm_spank_log};

struct SlurmLog;

impl Log for SlurmLog {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    /// In slurmstepd, errors would go to the job's stderr too, so all is logged as information.
    fn log(&self, record: &Record<'_>) {
        write(slurm_info, &record.args().to_string());
    }

    fn flush(&self) {}
}

pub fn start() {
    if log::set_logger(&SlurmLog).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

/// Writes a line to the job's stderr and to slurmd's log. It can block for 5 s on a full pipe.
pub fn tell_user(line: &str) {
    write(slurm_spank_log, line);
}

/// Logs an error, in slurmd or a client command.
pub fn error(line: &str) {
    write(slurm_error, line);
}

fn write(function: unsafe extern "C" fn(*const c_char, ...), line: &str) {
    // `printable` escapes NULs, so this cannot fail.
    if let Ok(text) = CString::new(format!("steptally: {}", printable(line))) {
        // SAFETY: the format takes one string, and gets one.
        unsafe { function(c"%s".as_ptr(), text.as_ptr()) };
    }
}
