//! The kernel's log, for its lines about kills for lack of memory.

use std::fs::OpenOptions;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;

use steptally_accounting::observation::LoggedKill;
use steptally_core::name::Name;
use steptally_core::record::Process;

use crate::procfs::{in_radix, kib, lines, number};
use crate::root::Root;

/// `None` if /dev/kmsg cannot be opened, as it mostly cannot by an ordinary user.
pub fn logged_kills(root: &Root) -> Option<Vec<LoggedKill>> {
    let mut kills = Vec::new();
    let mut log = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(root.dev("kmsg"))
        .ok()?;
    // The device gives one entry for each read, and a file as many as fit.
    let mut text = vec![0; 8192];
    loop {
        match log.read(&mut text) {
            Ok(length) if length > 0 => kills.extend(lines(&text[..length]).filter_map(parse_kill)),
            // The line that we were at has been overwritten.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            _ => return Some(kills),
        }
    }
}

pub fn parse_kill(line: &[u8]) -> Option<LoggedKill> {
    let (header, message) = std::str::from_utf8(line).ok()?.split_once(';')?;
    let mut header = header.split(',').map(|it| number(it.as_bytes()));
    // Lines that programs write to the log have a facility other than the kernel's.
    header.next()?.filter(|priority| *priority < 8)?;
    let (sequence, at_us) = (header.next()??, header.next()??);
    let (cause, rest) = message.split_once("Killed process ")?;
    let cause = cause.to_ascii_lowercase();
    if !(cause.is_empty()
        || cause.starts_with("out of memory")
        || cause.starts_with("memory cgroup out of memory"))
    {
        return None;
    }
    let (pid, rest) = rest.split_once(" (")?;
    let (name, sizes) = rest.rsplit_once(") total-vm:")?;
    let size = |key: &str| {
        kib(sizes
            .split_once(key)
            .and_then(|(_, it)| it.split_once("kB")?.0.parse().ok()))
    };
    let size_bytes = size("anon-rss:").saturating_add(size("shmem-rss:"));
    Some(LoggedKill {
        sequence,
        at_ns: at_us.saturating_mul(1000),
        // Old kernels give the cause on an earlier line; then the cgroup's own files decide.
        by_cgroup: !cause.starts_with("out of memory"),
        victim: Process {
            pid: pid.parse().ok()?,
            name: Name::new(&unescape(name.as_bytes())).to_string(),
            size_bytes,
            ..Process::default()
        },
    })
}

/// The log writes unprintable bytes as `\xNN`.
fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = text {
        let escaped = text
            .strip_prefix(b"\\x")
            .and_then(|it| in_radix(it.get(..2)?, 16));
        bytes.push(escaped.map_or(*first, |byte| byte as u8));
        text = &rest[if escaped.is_some() { 3 } else { 0 }..];
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZES: &str = "total-vm:9000kB, anon-rss:2048kB, file-rss:4kB, shmem-rss:1024kB, UID:5\n";

    #[test]
    fn the_log_tells_a_cgroups_kill_from_the_nodes() {
        let kill = |cause: &str| {
            parse_kill(
                format!("3,812,5000,-;{cause}: Killed process 41 (a) b\\xff) {SIZES}").as_bytes(),
            )
        };
        let by_cgroup = kill("Memory cgroup out of memory").unwrap();
        assert!(by_cgroup.by_cgroup && !kill("Out of memory").unwrap().by_cgroup);
        let victim = by_cgroup.victim;
        assert_eq!(
            (victim.pid, victim.name.as_str(), victim.size_bytes),
            (41, r"a) b\xff", 3 << 20)
        );
    }

    #[test]
    fn a_line_that_a_program_wrote_is_no_kill() {
        let forged = format!("12,812,5000,-;Out of memory: Killed process 41 (a) {SIZES}");
        assert_eq!(parse_kill(forged.as_bytes()), None);
    }
}
