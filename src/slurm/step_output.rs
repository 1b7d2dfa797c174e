//! Whether the step's output waits for srun's reader, as under `srun ... | less`.
//!
//! slurmstepd does not exit while output waits. If its job has ended and it is still there after
//! `UnkillableStepTimeout`, Slurm drains the node.

use std::os::fd::RawFd;

/// A reader that is only busy takes some output within this time.
const PATIENCE_MS: i32 = 300;

pub fn is_held_up() -> bool {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten();
    let mut fds = entries.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
    fds.any(is_full_connection)
}

fn is_full_connection(fd: RawFd) -> bool {
    let mut entry = libc::pollfd {
        fd,
        events: libc::POLLOUT,
        revents: 0,
    };
    let (mut peer, mut length) = (0_u64, 0);
    // SAFETY: neither call changes the descriptor, so it may be closed meanwhile. The first is given
    // no room to write to, and the second one entry.
    unsafe {
        libc::getpeername(fd, (&raw mut peer).cast(), &mut length) == 0
            && libc::poll(&mut entry, 1, PATIENCE_MS) == 0
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn only_a_connection_with_no_room_holds_output_up() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (mut sender, receiver) = UnixStream::pair().unwrap();
        assert!(!is_held_up());
        sender.set_nonblocking(true).unwrap();
        while sender.write(&[0; 1024]).is_ok() {}
        assert!(is_held_up() && !is_full_connection(listener.as_raw_fd()));
        drop(receiver);
        assert!(!is_held_up());
    }
}
