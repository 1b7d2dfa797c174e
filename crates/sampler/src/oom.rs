//! Notices when the kernel has killed one of the step's processes for lack of memory.
//!
//! Only the kernel's own word counts: its counters or its log. A plain SIGKILL moves neither.

use std::collections::{HashMap, VecDeque};
use std::fs::OpenOptions;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;

use steptally_accounting::account::Account;
use steptally_accounting::observation::Sample;
use steptally_core::limit::Scope;
use steptally_core::name::Name;
use steptally_core::record::{Event, EventKind, Process, ProcessSnapshot};
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};
use steptally_linux::cgroup::MemoryCgroup;
use steptally_linux::procfs::{in_radix, kib, number};

/// The counter moves first; the log line and the victim's death follow.
const SETTLING_NS: u64 = 50 * MILLISECOND_NS;
const DEPARTURES_KEPT: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoggedKill {
    pub sequence: u64,
    pub at_ns: u64,
    pub by_cgroup: bool,
    pub victim: Process,
}

/// The kernel may have killed in this step.
#[derive(Debug)]
pub struct Suspicion {
    seconds: f64,
    scene: ProcessSnapshot,
    /// The pids that were the step's at the time, and whether they still live.
    members: HashMap<u32, bool>,
}

#[derive(Debug)]
pub struct OomWatch {
    cgroup: Option<MemoryCgroup>,
    /// Whether the cgroup holds this step alone, so that any kill in it is ours.
    is_own_cgroup: bool,
    cgroup_kills: u64,
    node_kills: Option<u64>,
    next_sequence: u64,
    quiet_ns: u64,
    departed: VecDeque<u32>,
    /// When the node's counter moved, and how the step stood then.
    suspicion: Option<(u64, f64, ProcessSnapshot)>,
}

impl OomWatch {
    pub fn new(cgroup: Option<MemoryCgroup>, is_own_cgroup: bool, now_ns: u64) -> Self {
        Self {
            cgroup_kills: cgroup
                .as_ref()
                .and_then(MemoryCgroup::oom_kills)
                .unwrap_or(0),
            cgroup,
            is_own_cgroup,
            node_kills: None,
            next_sequence: 0,
            quiet_ns: now_ns,
            departed: VecDeque::new(),
            suspicion: None,
        }
    }

    /// When [`OomWatch::observe`] wants to be called again.
    pub fn due_ns(&self) -> Option<u64> {
        self.suspicion
            .as_ref()
            .map(|(at_ns, ..)| at_ns + SETTLING_NS)
    }

    /// Reads nothing. Returns a suspicion once it is ripe for [`OomWatch::investigate`].
    pub fn observe(
        &mut self,
        sweep: &Sample,
        account: &Account,
        is_last: bool,
    ) -> Option<Suspicion> {
        let node_kills = sweep.node.map(|it| it.oom_kills);
        let has_moved = std::mem::replace(&mut self.node_kills, node_kills)
            .is_some_and(|it| Some(it) != node_kills);
        if has_moved || is_last && self.cgroup.is_some() {
            self.suspicion.get_or_insert_with(|| {
                (
                    sweep.at_ns,
                    account.elapsed_seconds(),
                    account.scene_at_top(),
                )
            });
        } else if self.suspicion.is_none() {
            self.quiet_ns = sweep.at_ns;
            self.departed.clear();
        }
        self.departed.extend(sweep.gone.iter().map(|id| id.pid));
        self.departed
            .drain(..self.departed.len().saturating_sub(DEPARTURES_KEPT));
        let (_, seconds, scene) = self
            .suspicion
            .take_if(|(at_ns, ..)| is_last || sweep.at_ns >= *at_ns + SETTLING_NS)?;
        let members = account.table().iter().map(|it| (it.id.pid, it.is_live()));
        let members = self
            .departed
            .iter()
            .map(|pid| (*pid, false))
            .chain(members)
            .collect();
        Some(Suspicion {
            seconds,
            scene,
            members,
        })
    }

    pub fn investigate(
        &mut self,
        Suspicion {
            seconds,
            scene,
            members,
        }: Suspicion,
    ) -> Option<Event> {
        let counted = self.cgroup.as_ref().and_then(MemoryCgroup::oom_kills);
        let new_kills =
            counted.map(|it| it.saturating_sub(std::mem::replace(&mut self.cgroup_kills, it)));
        if new_kills == Some(0) {
            return None;
        }
        let mut logged = read_log();
        // The log's clock is not quite the monotonic one, so its times only rule out old lines.
        logged.retain(|it| {
            it.sequence >= self.next_sequence && it.at_ns + 60 * SECOND_NS >= self.quiet_ns
        });
        logged.retain(|it| members.contains_key(&it.victim.pid));
        let mut victims: Vec<Process> = logged.iter().map(|it| it.victim.clone()).collect();
        if victims.is_empty() {
            // With no log: the kernel picks the largest, and the victim is dead by now.
            // The largest holds at least the average, unless no sample saw it.
            let least_bytes = scene.breakdown.anonymous_bytes / (scene.process_count + 1) / 2;
            let dead = (scene.largest.iter())
                .filter(|it| it.size_bytes >= least_bytes && members.get(&it.pid) == Some(&false));
            victims.extend(dead.take(new_kills? as usize).cloned());
        }
        if victims.is_empty() && !self.is_own_cgroup {
            return None;
        }
        self.next_sequence = logged
            .last()
            .map_or(self.next_sequence, |it| it.sequence + 1);

        let reached = self.cgroup.as_ref().and_then(MemoryCgroup::reached_limit);
        let (scope, limit_bytes) = match (logged.first().map(|it| it.by_cgroup), reached) {
            (Some(false), _) | (None, None) => (Scope::Node, None),
            (_, Some((scope, bytes))) => (scope, Some(bytes)),
            (Some(true), None) => (Scope::Parent, None),
        };
        let kills = new_kills
            .filter(|_| self.is_own_cgroup)
            .unwrap_or(victims.len() as u64);
        victims.truncate(8);
        Some(Event {
            seconds,
            what: EventKind::KernelOom {
                scope,
                limit_bytes,
                kills,
                victims,
                scene,
            },
        })
    }
}

/// Each read of /dev/kmsg gives one line. An ordinary user is mostly refused.
fn read_log() -> Vec<LoggedKill> {
    let mut kills = Vec::new();
    let Ok(mut log) = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/kmsg")
    else {
        return kills;
    };
    let mut line = vec![0; 8192];
    loop {
        match log.read(&mut line) {
            Ok(length) if length > 0 => kills.extend(parse_kill(&line[..length])),
            // The line that we were at has been overwritten.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            _ => return kills,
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
