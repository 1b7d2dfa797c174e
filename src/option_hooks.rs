//! Registers the `--tally...` options with Slurm, and takes their values from its callbacks.

use std::ffi::{CStr, c_char, c_int};
use std::fmt::Display;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};

use steptally_linux::signal::{SignalError, WarningSignal};

use crate::boundary::contain;
use crate::slurm::{Spank, logging};
use crate::user_options;

pub fn register(spank: &Spank<'_>) {
    let summary = [
        c"tally-summary",
        c"WHEN",
        c"Print what was really used: job, step, problems or off",
    ];
    spank.register(summary, Some(on_summary));
    let signal = [
        c"tally-signal",
        c"SIG[@SHARE]",
        c"Send SIG when memory reaches SHARE of the limit, as in USR1@90%",
    ];
    spank.register(signal, Some(on_signal));
    let copy = [
        c"tally-copy",
        c"DIR",
        c"Also write the job's records to DIR, a folder of yours",
    ];
    spank.register(copy, Some(on_copy));
}

unsafe extern "C" fn on_copy(_: c_int, text: *const c_char, remote: c_int) -> c_int {
    // SAFETY: Slurm passes the option's argument, or null.
    unsafe { accept("--tally-copy", text, remote, user_options::set_copy_folder) }
}

unsafe extern "C" fn on_summary(_: c_int, text: *const c_char, remote: c_int) -> c_int {
    // SAFETY: Slurm passes the option's argument, or null.
    unsafe { accept("--tally-summary", text, remote, user_options::set_summary) }
}

unsafe extern "C" fn on_signal(_: c_int, text: *const c_char, remote: c_int) -> c_int {
    let keep = |TypedSignal(warning, text)| {
        user_options::set_warning(warning);
        if remote == 0 {
            tell_reading(&text);
        }
    };
    // SAFETY: Slurm passes the option's argument, or null.
    unsafe { accept("--tally-signal", text, remote, keep) }
}

struct TypedSignal(WarningSignal, String);

impl FromStr for TypedSignal {
    type Err = SignalError;

    fn from_str(text: &str) -> Result<Self, SignalError> {
        Ok(Self(text.parse()?, text.into()))
    }
}

/// Once, in the command on which it was typed. Each srun of a job inherits the job's option.
fn tell_reading(text: &str) {
    const INHERITED: &str = "SLURM_SPANK__SLURM_SPANK_OPTION_steptally_tally_signal";
    static IS_TOLD: AtomicBool = AtomicBool::new(false);
    if let Some(reading) = WarningSignal::reading(text)
        && std::env::var_os(INHERITED).is_none_or(|it| it != text)
        && !IS_TOLD.swap(true, Ordering::Relaxed)
    {
        logging::tell_user(&format!("--tally-signal={reading}"));
    }
}

/// # Safety
/// `text` must be null or a C string.
unsafe fn accept<T: FromStr<Err: Display>>(
    option: &str,
    text: *const c_char,
    remote: c_int,
    keep: impl Fn(T),
) -> c_int {
    let text = if text.is_null() {
        c""
    } else {
        // SAFETY: passed on to the caller.
        unsafe { CStr::from_ptr(text) }
    };
    contain(option, 0, || {
        match text.to_string_lossy().parse().map(keep) {
            Ok(()) => 0,
            // The command refuses a bad value. One that gets as far as a node must not fail the step.
            Err(_) if remote != 0 => 0,
            Err(error) => {
                logging::error(&format!("{option}: {error}"));
                -1
            }
        }
    })
}
