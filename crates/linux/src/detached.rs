//! Starts a program that its host neither waits for nor reaps, and a socket to it.
//!
//! The program is an orphan in a session of its own, and has none of the host's descriptors. So it
//! may get stuck for good without holding anything up.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, recv, send, shutdown,
    socketpair,
};
use rustix::process::{WaitOptions, setsid, waitpid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stdin};

use crate::sys;

/// The kernel takes no longer message, with its usual size of buffer.
const LONGEST_MESSAGE_BYTES: usize = 256 << 10;

/// One end of a socket that carries whole messages.
#[derive(Debug)]
pub struct Channel(OwnedFd);

#[derive(Debug, PartialEq, Eq)]
pub enum Received<'a> {
    Message(&'a [u8]),
    Nothing,
    Closed,
}

impl Channel {
    /// Runs `become_program` in an orphan whose stdin is the other end. It is to exec, and must take
    /// no lock of another thread's.
    pub fn to_orphan(become_program: impl FnOnce()) -> io::Result<Self> {
        let (kind, flags) = (SocketType::SEQPACKET, SocketFlags::CLOEXEC);
        let (ours, theirs) = socketpair(AddressFamily::UNIX, kind, flags, None)?;
        let null = rustix::fs::open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
        let orphan = || {
            let _ = setsid();
            if (dup2_stdin(&theirs)
                .and(dup2_stdout(&null))
                .and(dup2_stderr(&null)))
            .is_ok()
            {
                sys::close_all_but_stdio();
                become_program();
            }
        };
        let parent = sys::fork(|| drop(sys::fork(orphan)))?;
        while waitpid(Some(parent), WaitOptions::empty()).is_err_and(|it| it == Errno::INTR) {}
        Ok(Self(ours))
    }

    /// The orphan's end.
    pub fn on_stdin() -> io::Result<Self> {
        stdin().try_clone_to_owned().map(Self)
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    pub fn send(&self, message: &[u8], may_wait: bool) -> io::Result<()> {
        let waiting = if may_wait {
            SendFlags::empty()
        } else {
            SendFlags::DONTWAIT
        };
        let flags = waiting | SendFlags::NOSIGNAL;
        rustix::io::retry_on_intr(|| send(&self.0, message, flags))?;
        Ok(())
    }

    pub fn receive<'a>(&self, buffer: &'a mut Vec<u8>, may_wait: bool) -> Received<'a> {
        let flags = if may_wait {
            RecvFlags::empty()
        } else {
            RecvFlags::DONTWAIT
        };
        buffer.clear();
        buffer.reserve(LONGEST_MESSAGE_BYTES);
        loop {
            return match recv(&self.0, rustix::buffer::spare_capacity(buffer), flags) {
                // A reset only says that the other end left messages unread. Its own still wait.
                Err(Errno::INTR | Errno::CONNRESET) => continue,
                Err(Errno::AGAIN) => Received::Nothing,
                Ok((0, _)) | Err(_) => Received::Closed,
                Ok(_) => Received::Message(buffer),
            };
        }
    }
}

impl Drop for Channel {
    /// The other end learns of it at once, even if a fork of ours still has the descriptor.
    fn drop(&mut self) {
        let _ = shutdown(&self.0, Shutdown::Both);
    }
}
