//! What is queued in sockets, as the kernel's `sock_diag` tells it.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with,
};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLMSG_HEADER_BYTES: usize = 16;

/// The layout of one family's request and answers.
struct Family {
    request_bytes: usize,
    /// Where the request has the flag that asks for memory figures, and that flag.
    flag: (usize, &'static [u8]),
    /// The fixed part of an answer, and where it has the inode.
    answer_bytes: usize,
    inode_at: usize,
    /// The attribute with the `SK_MEMINFO_*` figures, and those of them that are queued memory.
    attribute: u16,
    queues: [usize; 2],
}

/// `unix_diag_req` and `unix_diag_msg`. The sender is charged: `SK_MEMINFO_WMEM_ALLOC`.
const UNIX: Family = Family {
    request_bytes: 24,
    flag: (12, &0x20_u32.to_ne_bytes()),
    answer_bytes: 16,
    inode_at: 4,
    attribute: 5,
    queues: [0, 2],
};

/// `inet_diag_req_v2` and `inet_diag_msg`, with `SK_MEMINFO_RMEM_ALLOC` and `_WMEM_QUEUED`.
const INET: Family = Family {
    request_bytes: 56,
    flag: (2, &[1 << 6]),
    answer_bytes: 72,
    inode_at: 68,
    attribute: 7,
    queues: [0, 5],
};

/// The memory in these sockets' buffers, and whether the kernel told of both Unix and TCP sockets.
/// Those of another network namespace add nothing.
pub fn buffer_bytes(inodes: &HashSet<u64>) -> (u64, bool) {
    let sum = |family: &Family, number: i32, protocol: i32| {
        let mut bytes = 0;
        let request = family.request(number as u8, protocol as u8);
        dump(&request, |answer| {
            let queued = family.queued(answer).filter(|it| inodes.contains(&it.0));
            bytes += queued.map_or(0, |it| it.1);
        })
        .ok()
        .map(|()| bytes)
    };
    let sums = [
        sum(&UNIX, libc::AF_UNIX, 0),
        sum(&INET, libc::AF_INET, libc::IPPROTO_TCP),
        sum(&INET, libc::AF_INET6, libc::IPPROTO_TCP),
        sum(&INET, libc::AF_INET, libc::IPPROTO_UDP),
        sum(&INET, libc::AF_INET6, libc::IPPROTO_UDP),
    ];
    (sums.iter().flatten().sum(), sums[0].and(sums[1]).is_some())
}

impl Family {
    fn request(&self, family: u8, protocol: u8) -> Vec<u8> {
        let mut body = vec![0; self.request_bytes];
        body[..2].copy_from_slice(&[family, protocol]);
        // Sockets in any state.
        body[4..8].fill(0xff);
        body[self.flag.0..][..self.flag.1.len()].copy_from_slice(self.flag.1);
        let length = (NLMSG_HEADER_BYTES + body.len()) as u32;
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
        [
            &length.to_ne_bytes()[..],
            &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &[0; 8],
            &body,
        ]
        .concat()
    }

    /// A socket's inode, and the bytes in its queues.
    fn queued(&self, answer: &[u8]) -> Option<(u64, u64)> {
        let mut attributes = answer.get(self.answer_bytes..)?;
        while u16_at(attributes, 2)? != self.attribute {
            let length = usize::from(u16_at(attributes, 0)?).max(4);
            attributes = attributes.get(length.next_multiple_of(4)..)?;
        }
        let [first, second] = self.queues.map(|it| u32_at(attributes, 4 + 4 * it));
        let bytes = u64::from(first?) + u64::from(second?);
        Some((u32_at(answer, self.inode_at)?.into(), bytes))
    }
}

/// Calls `take` with each answer to a request.
fn dump(request: &[u8], mut take: impl FnMut(&[u8])) -> io::Result<()> {
    // The kernel makes each part of a dump as the last is read, so none is ever waited for.
    let socket: OwnedFd = socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        Some(netlink::SOCK_DIAG),
    )?;
    send(&socket, request, SendFlags::empty())?;
    let mut buffer = vec![0; 32 << 10];
    loop {
        let (length, _) = recv(&socket, &mut buffer[..], RecvFlags::empty())?;
        let mut rest = &buffer[..length];
        while let Some(length) = u32_at(rest, 0).map(|it| it as usize) {
            let body = rest.get(NLMSG_HEADER_BYTES..length);
            match (u16_at(rest, 4).map(i32::from), body) {
                (Some(libc::NLMSG_DONE), Some(body)) if u32_at(body, 0) == Some(0) => return Ok(()),
                (Some(kind), Some(body)) if kind == i32::from(SOCK_DIAG_BY_FAMILY) => take(body),
                _ => return Err(io::ErrorKind::Unsupported.into()),
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn expect_queued(mut sender: impl Write + AsFd, receiver: impl AsFd) {
        const SENT_BYTES: u64 = 32 << 10;
        let inodes = [sender.as_fd(), receiver.as_fd()].map(|it| rustix::fs::fstat(it).unwrap());
        let inodes = inodes.iter().map(|it| it.st_ino).collect();
        assert_eq!(buffer_bytes(&inodes).0, 0);
        sender.write_all(&[1; SENT_BYTES as usize]).unwrap();
        // Data on its way can be missed at both ends.
        while rustix::io::ioctl_fionread(&receiver).unwrap() < SENT_BYTES {}
        let (bytes, is_told) = buffer_bytes(&inodes);
        // A kernel may be built without `sock_diag`.
        assert!(
            !is_told || (SENT_BYTES..8 * SENT_BYTES).contains(&bytes),
            "{bytes}"
        );
        assert_eq!(buffer_bytes(&HashSet::new()).0, 0);
    }

    #[test]
    fn what_is_sent_and_not_read_counts_for_its_own_sockets_only() {
        let (sender, receiver) = UnixStream::pair().unwrap();
        expect_queued(sender, receiver);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        expect_queued(sender, listener.accept().unwrap().0);
    }
}
