//! Signals: their names, and sending one to a process that cannot be mistaken for another.

use std::str::FromStr;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};
use steptally_accounting::observation::ProcessId;
use steptally_core::units::parse_share;

use crate::procfs::Reader;
use crate::procfs::process::exists;

/// The signals that a program can catch and that mean nothing worse.
const WARNINGS: [(&str, Signal); 9] = [
    ("HUP", Signal::HUP),
    ("INT", Signal::INT),
    ("QUIT", Signal::QUIT),
    ("USR1", Signal::USR1),
    ("USR2", Signal::USR2),
    ("ALRM", Signal::ALARM),
    ("TERM", Signal::TERM),
    ("URG", Signal::URG),
    ("XCPU", Signal::XCPU),
];

/// `USR1@90%`: a signal for when memory reaches a share of the limit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct WarningSignal {
    pub signal: Signal,
    pub share: f64,
}

impl WarningSignal {
    /// How `USR1@60` is read, since the same text means seconds to `sbatch --signal`. `None` for
    /// text that leaves no doubt.
    pub fn reading(text: &str) -> Option<String> {
        let (name, share) = text.split_once('@').filter(|it| !it.1.ends_with('%'))?;
        text.parse::<Self>().ok()?;
        Some(format!(
            "{text} means at {share}% of the memory limit, not {share} seconds before the time limit; \
             {name}@{share}% says so plainly"
        ))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SignalError {
    #[error(
        "{0:?} is not a warning signal; use HUP, INT, QUIT, USR1, USR2, ALRM, TERM, URG or XCPU"
    )]
    Signal(String),
    #[error("{0:?} is not a share of the limit; write 1% to 100%, as in USR1@90%")]
    Share(String),
    #[error(
        "{0:?} is written for Slurm's own --signal, which counts seconds before the time limit; \
         this one takes a share of the memory limit, as in USR1@90%"
    )]
    ForSlurm(String),
}

impl FromStr for WarningSignal {
    type Err = SignalError;

    fn from_str(text: &str) -> Result<Self, SignalError> {
        let (name, share) = text.split_once('@').unwrap_or((text, "90%"));
        let has_slurms_flags =
            (name.split_once(':')).is_some_and(|it| matches!(it.0, "B" | "R" | "BR" | "RB"));
        if has_slurms_flags || share.parse::<u32>().is_ok_and(|it| it > 100) {
            return Err(SignalError::ForSlurm(text.into()));
        }
        let upper = name.to_ascii_uppercase();
        let bare = upper.strip_prefix("SIG").unwrap_or(&upper);
        let known = WARNINGS
            .iter()
            .find(|(name, signal)| bare == *name || bare.parse() == Ok(signal.as_raw()));
        Ok(Self {
            signal: known.ok_or_else(|| SignalError::Signal(name.into()))?.1,
            share: (parse_share(share).ok().filter(|share| *share >= 0.01))
                .ok_or_else(|| SignalError::Share(share.into()))?,
        })
    }
}

/// Returns whether the signal was sent. A process in a folder never gets one: its pid may be
/// that of any real process.
pub fn send(id: ProcessId, signal: Signal, reader: &mut Reader) -> bool {
    let Some(pid) = Pid::from_raw(id.pid as i32).filter(|_| reader.root().is_system()) else {
        return false;
    };
    if let Some(pidfd) = reader.pidfds.get(&id) {
        return pidfd_send_signal(pidfd, signal).is_ok();
    }
    // The descriptor pins one process. If the start time fits after opening it, it is ours.
    let handle = pidfd_open(pid, PidfdFlags::empty());
    if !exists(id, reader) {
        return false;
    }
    match handle.and_then(|handle| pidfd_send_signal(handle, signal)) {
        Ok(()) => true,
        Err(Errno::SRCH) => false,
        // Before Linux 5.3, pids would have to go all the way round between two calls.
        Err(_) => kill_process(pid, signal).is_ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_are_named_as_slurm_names_signals() {
        let usr1 = |share| {
            Ok(WarningSignal {
                signal: Signal::USR1,
                share,
            })
        };
        assert_eq!("USR1@80%".parse(), usr1(0.8));
        assert_eq!("sigusr1".parse(), usr1(0.9));
        assert_eq!(format!("{}@50", libc::SIGUSR1).parse(), usr1(0.5));
        assert_eq!(
            "KILL@80%".parse::<WarningSignal>(),
            Err(SignalError::Signal("KILL".into()))
        );
        assert_eq!(
            "USR1@0".parse::<WarningSignal>(),
            Err(SignalError::Share("0".into()))
        );
    }

    #[test]
    fn what_slurm_would_take_for_seconds_is_explained() {
        let reading = WarningSignal::reading("USR1@60").unwrap();
        assert!(reading.starts_with("USR1@60 means at 60% of the memory limit"));
        for text in ["USR1@60%", "USR1", "KILL@60"] {
            assert_eq!(WarningSignal::reading(text), None);
        }
        for text in ["USR1@300", "B:USR1@60"] {
            assert_eq!(
                text.parse::<WarningSignal>(),
                Err(SignalError::ForSlurm(text.into()))
            );
        }
    }
}
