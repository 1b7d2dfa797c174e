//! Stops processes for a moment, in such a way that nothing can leave them stopped.
//!
//! Each gets a pipe whose closing makes the kernel send it `SIGCONT`. So it runs again even
//! if this process is killed.

use std::io::{PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use steptally_accounting::observation::ProcessId;

use crate::procfs::process::{Stat, status_field};
use crate::procfs::{Reader, number, words};
use crate::{signal, sys};

/// For all the processes to come to a stop.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Hold(Vec<Stopped>);

#[derive(Debug)]
struct Stopped {
    id: ProcessId,
    _pipe: (PipeReader, PipeWriter),
}

impl Hold {
    /// Stops as many of the processes as it can, in this order.
    pub fn start(processes: &[ProcessId], reader: &mut Reader) -> Self {
        // Reads of a process can block, so all are vetted before any is stopped.
        let affordable = processes.iter().take(sys::descriptor_allowance() / 2);
        let vetted: Vec<_> = affordable
            .filter(|id| may_stop(**id, reader) == Some(true))
            .collect();
        let held: Vec<_> = vetted.iter().filter_map(|id| stop(**id, reader)).collect();
        // Stopping takes a process a moment of CPU time, which must not fall into the count.
        let began = Instant::now();
        for Stopped { id, .. } in &held {
            let is_moving = |it: Stat| !it.is_stopped && !it.is_zombie;
            while began.elapsed() < LONGEST_WAIT && Stat::of(id.pid, reader).is_ok_and(is_moving) {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
        Self(held)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A fork of ours may have inherited the pipes.
impl Drop for Hold {
    fn drop(&mut self) {
        let mut reader = Reader::default();
        for stopped in &self.0 {
            signal::send(stopped.id, Signal::CONT, &mut reader);
        }
    }
}

fn may_stop(id: ProcessId, reader: &mut Reader) -> Option<bool> {
    let stat = Stat::of(id.pid, reader).ok()?;
    // What somebody else has stopped is not ours to continue. An interactive shell would take a
    // stopped command for suspended, and move on.
    let is_it = stat.id(id.pid) == id && reader.root().is_system();
    Some(
        is_it
            && !stat.is_stopped
            && !stat.has_terminal
            && !is_traced(id.pid, reader)?
            && pipe_can_signal(id.pid, reader)?
            && (stat.parent_pid == std::process::id() || !parent_would_react(&stat, reader)?),
    )
}

/// A debugger takes every signal for an event, and `gdb -batch` ends at it.
fn is_traced(pid: u32, reader: &mut Reader) -> Option<bool> {
    let tracer = status_field(reader.read_process(pid, "status").ok()?, "TracerPid")?;
    Some(words(tracer).next().and_then(number)? != 0)
}

/// A pipe's signal gets through only from the same user or from the machine's root, and not from
/// the root of a user namespace.
fn pipe_can_signal(pid: u32, reader: &mut Reader) -> Option<bool> {
    let own_uid = u64::from(rustix::process::geteuid().as_raw());
    let uids = status_field(reader.read_process(pid, "status").ok()?, "Uid")?;
    if words(uids).next().and_then(number) == Some(own_uid) {
        return Some(true);
    }
    let map = reader.read_process(std::process::id(), "uid_map").ok()?;
    Some(own_uid == 0 && words(map).map(number).eq([0, 0, u32::MAX.into()].map(Some)))
}

fn stop(id: ProcessId, reader: &mut Reader) -> Option<Stopped> {
    let (read_end, write_end) = std::io::pipe().ok()?;
    // Whichever end is closed first, the other signals.
    for end in [read_end.as_fd(), write_end.as_fd()] {
        sys::signal_at_hangup(end, id.pid, Signal::CONT.as_raw()).ok()?;
    }
    let _pipe = (read_end, write_end);
    signal::send(id, Signal::STOP, reader).then_some(Stopped { id, _pipe })
}

/// A shell with job control, which gives each command a process group, goes on to the next one.
/// `su` and `nsenter` stop themselves, and nobody would continue them.
fn parent_would_react(child: &Stat, reader: &mut Reader) -> Option<bool> {
    let parent = Stat::of(child.parent_pid, reader).ok()?;
    let has_job_control =
        parent.session == child.session && parent.process_group != child.process_group;
    let call = reader.read_process(child.parent_pid, "syscall");
    Some(has_job_control || waits_for_stops(call.ok()?))
}

/// From `syscall`: the call's number, and its arguments in hexadecimal.
fn waits_for_stops(call: &[u8]) -> bool {
    let word = |index| str::from_utf8(words(call).nth(index)?).ok();
    let options = match word(0).and_then(|it| it.parse().ok()) {
        Some(libc::SYS_wait4) => word(3),
        Some(libc::SYS_waitid) => word(4),
        _ => None,
    };
    let options = options.and_then(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok());
    options.is_some_and(|it| it & libc::WUNTRACED as u64 != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_that_asks_to_hear_of_stops_is_told_by_its_call() {
        let waits =
            |call: i64, arguments| waits_for_stops(format!("{call} {arguments}").as_bytes());
        assert!(waits(libc::SYS_wait4, "0xffffffff 0x7ffc 0xa 0x0"));
        assert!(waits(libc::SYS_waitid, "0x0 0x0 0x7ffc 0x6"));
        assert!(!waits(libc::SYS_wait4, "0xffffffff 0x7ffe 0x0 0x2"));
        assert!(!waits(libc::SYS_read, "0x2 0x2 0x2 0x2") && !waits_for_stops(b"running"));
    }
}
