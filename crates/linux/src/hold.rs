//! Stops processes for a moment, in such a way that nothing can leave them stopped.
//!
//! Each gets a pipe whose closing makes the kernel send it `SIGCONT`. So it runs again when the
//! hold is dropped, and just as surely when this process is killed.

use std::io::{PipeReader, PipeWriter};
use std::os::fd::AsFd;

use rustix::process::Signal;
use steptally_accounting::observation::ProcessId;

use crate::procfs::process::Stat;
use crate::procfs::{Reader, words};
use crate::{signal, sys};

#[derive(Debug, Default)]
pub struct Hold(Vec<(PipeReader, PipeWriter)>);

impl Hold {
    /// Stops as many of the processes as it can, in this order.
    pub fn start(processes: &[ProcessId], reader: &mut Reader) -> Self {
        let affordable = processes.iter().take(sys::descriptor_allowance() / 2);
        Self(affordable.filter_map(|id| stop(*id, reader)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn stop(id: ProcessId, reader: &mut Reader) -> Option<(PipeReader, PipeWriter)> {
    let stat = Stat::of(id.pid, reader).ok()?;
    // What somebody else has stopped is not ours to continue.
    let is_it = stat.id(id.pid) == id && reader.root().is_system();
    if !is_it || stat.is_stopped || has_terminal(reader.read_process(id.pid, "stat").ok()?) {
        return None;
    }
    let (read_end, write_end) = std::io::pipe().ok()?;
    // Whichever end is closed first, the other signals.
    for end in [read_end.as_fd(), write_end.as_fd()] {
        sys::signal_at_hangup(end, id.pid, Signal::CONT.as_raw()).ok()?;
    }
    signal::send(id, Signal::STOP, reader).then_some((read_end, write_end))
}

/// From `stat`. An interactive shell would take a stopped command for suspended, and move on.
fn has_terminal(stat: &[u8]) -> bool {
    let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
    words(after_name).nth(4) != Some(b"0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_is_told_by_the_field_and_not_by_the_name() {
        assert!(!has_terminal(b"7 (a) S 1 1 1 5) S 1 7 7 0 -1 0"));
        assert!(has_terminal(b"7 (a) S 1 7 7 34816 7 0"));
    }
}
