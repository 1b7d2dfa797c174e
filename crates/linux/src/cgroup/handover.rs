//! Lets forked tasks move themselves into v1 cgroups that are made after their fork.
//!
//! To move another process, the kernel takes a node-wide lock that costs 10 ms and more on an idle
//! node. From Linux 6.0, a thread that moves itself needs none.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixDatagram;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// A memory cgroup, and one for CPU time.
const MOST_CGROUPS: usize = 2;

/// Make it before the tasks are forked.
#[derive(Debug)]
pub struct Handover {
    for_us: UnixDatagram,
    for_tasks: UnixDatagram,
}

impl Handover {
    pub fn new() -> io::Result<Self> {
        UnixDatagram::pair().map(|(for_us, for_tasks)| Self { for_us, for_tasks })
    }

    /// Hands the cgroups' open `tasks` files to every task that has yet to [`enter`](Self::enter).
    pub fn open(&self, lists: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_CGROUPS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !control.push(SendAncillaryMessage::ScmRights(lists)) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        sendmsg(
            &self.for_us,
            &[IoSlice::new(b"0")],
            &mut control,
            SendFlags::DONTWAIT,
        )?;
        Ok(())
    }

    /// For a forked task with one thread. It takes no lock, and leaves the message for the others.
    pub fn enter(&self) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_CGROUPS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let _ = recvmsg(
            &self.for_tasks,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            flags,
        );
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(lists) = message {
                // What stops one task stops all, and the sampler checks the largest at once.
                for list in lists {
                    let _ = rustix::io::write(list, b"0");
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn each_task_writes_itself_into_each_list_once_they_are_handed_over() {
        let lists = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let written = || {
            lists
                .each_ref()
                .map(|it| std::fs::read_to_string(it).unwrap())
        };
        let handover = Handover::new().unwrap();
        handover.enter();
        handover.open(&lists.each_ref().map(AsFd::as_fd)).unwrap();
        assert_eq!(written(), ["", ""]);
        handover.enter();
        handover.enter();
        assert_eq!(written(), ["00", "00"]);
    }
}
