//! The small files of one process.

use steptally_accounting::observation::{Footprint, ProcessId};
use steptally_accounting::usage::Usage;
use steptally_core::name::Name;
use steptally_core::units::SECOND_NS;

use super::reader::Reader;
use super::text::{in_radix, kib, lines, number, values, words};

/// `/proc/PID/stat`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stat {
    pub name: Name,
    pub parent_pid: u32,
    pub process_group: u32,
    pub session: u32,
    pub has_terminal: bool,
    /// `PF_FORKNOEXEC`.
    pub forked_without_exec: bool,
    /// `PF_EXITING`.
    pub is_exiting: bool,
    /// The process has been stopped by a signal.
    pub is_stopped: bool,
    /// The thread runs or waits for a CPU, or else it sleeps uninterruptibly, as for a disk.
    pub is_runnable: bool,
    pub is_blocked: bool,
    /// The exit is complete. A process stops showing its memory earlier, before that is unmapped.
    pub is_zombie: bool,
    /// Minor and major faults together.
    pub faults: u64,
    pub major_faults: u64,
    pub children_faults: u64,
    pub children_major_faults: u64,
    pub user_ticks: u64,
    pub system_ticks: u64,
    pub children_user_ticks: u64,
    pub children_system_ticks: u64,
    pub threads: u64,
    pub start_ticks: u64,
    /// `vsize`, which is 0 once this thread has exited.
    pub virtual_bytes: u64,
    pub rss_pages: u64,
    /// The stack's address is random at each exec, and kept by fork. `None` where it is hidden.
    pub start_stack: Option<u64>,
    /// Resident anonymous memory and the rest, where `statm` was read with it.
    pub resident_bytes: Option<[u64; 2]>,
}

/// Why a process's `stat` was not read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unread {
    Gone,
    /// See [`is_in_exec`].
    InExec,
}

impl Stat {
    pub fn parse(text: &[u8]) -> Option<Self> {
        const PF_EXITING: u64 = 0x4;
        const PF_FORKNOEXEC: u64 = 0x40;
        // The name may hold anything, so it runs to the last bracket.
        let open = text.iter().position(|byte| *byte == b'(')?;
        let close = text.iter().rposition(|byte| *byte == b')')?;
        // Indexed by the field numbers of proc(5).
        let mut field = [0; 29];
        let mut rest = words(text.get(close + 1..)?);
        let state = rest.next()?;
        for slot in &mut field[4..] {
            *slot = number(rest.next()?).unwrap_or(0);
        }
        Some(Self {
            name: Name::new(text.get(open + 1..close)?),
            parent_pid: field[4] as u32,
            process_group: field[5] as u32,
            session: field[6] as u32,
            has_terminal: field[7] != 0,
            forked_without_exec: field[9] & PF_FORKNOEXEC != 0,
            is_exiting: field[9] & PF_EXITING != 0,
            is_stopped: state == b"T",
            is_runnable: state == b"R",
            is_blocked: state == b"D",
            is_zombie: matches!(state, b"Z" | b"X"),
            faults: field[10].saturating_add(field[12]),
            major_faults: field[12],
            children_faults: field[11].saturating_add(field[13]),
            children_major_faults: field[13],
            user_ticks: field[14],
            system_ticks: field[15],
            children_user_ticks: field[16],
            children_system_ticks: field[17],
            threads: field[20],
            start_ticks: field[22],
            virtual_bytes: field[23],
            rss_pages: field[24],
            start_stack: Some(field[28]).filter(|it| *it != 0),
            resident_bytes: None,
        })
    }

    pub fn of(pid: u32, reader: &mut Reader) -> Result<Self, Unread> {
        let statm = (reader.read_process(pid, "statm")).map_err(|_| Unread::Gone)?;
        if is_in_exec(statm) {
            return Err(Unread::InExec);
        }
        let sizes = resident_anon_bytes(statm).zip(resident_bytes(statm));
        let stat = reader.read_process(pid, "stat");
        Ok(Self {
            resident_bytes: sizes.map(|(anon, all)| [anon, all - anon]),
            ..stat.ok().and_then(Self::parse).ok_or(Unread::Gone)?
        })
    }

    pub fn id(&self, pid: u32) -> ProcessId {
        ProcessId {
            pid,
            start_ticks: self.start_ticks,
        }
    }

    /// What the process's waited-for children used, but for their I/O.
    pub fn reaped(&self) -> Usage {
        Usage {
            cpu_ns: ticks_to_ns(
                (self.children_user_ticks).saturating_add(self.children_system_ticks),
            ),
            system_ns: ticks_to_ns(self.children_system_ticks),
            faults: self.children_faults,
            major_faults: self.children_major_faults,
            ..Usage::default()
        }
    }
}

/// From `statm`: whether the process has left its old program and has no new one yet.
///
/// Reads of its `stat` and `io` then wait for it, and it may be closing a file on a dead server.
pub fn is_in_exec(statm: &[u8]) -> bool {
    /// A process in exec holds nothing but its arguments.
    const MOST_BYTES: u64 = 16 << 20;
    let most_pages = MOST_BYTES / rustix::param::page_size() as u64;
    let mut pages = words(statm).map(number);
    let [size, resident, _, text] = [(); 4].map(|()| pages.next().flatten());
    size > Some(0) && resident <= Some(most_pages) && text == Some(0)
}

/// From `auxv`: `AT_SECURE`, which says that the program gained rights as it started.
pub fn is_secure_program(auxv: &[u8]) -> bool {
    let mut entries = auxv.as_chunks().0.chunks_exact(2);
    entries.any(|entry| entry == [libc::AT_SECURE as usize, 1].map(usize::to_ne_bytes))
}

/// From `statm`.
pub fn resident_bytes(statm: &[u8]) -> Option<u64> {
    number(words(statm).nth(1)?)?.checked_mul(rustix::param::page_size() as u64)
}

/// From `statm`: what is resident, less files and shared memory.
pub fn resident_anon_bytes(statm: &[u8]) -> Option<u64> {
    let of_files = number(words(statm).nth(2)?)?.checked_mul(rustix::param::page_size() as u64)?;
    resident_bytes(statm)?.checked_sub(of_files)
}

pub fn ticks_to_ns(ticks: u64) -> u64 {
    ticks.saturating_mul(SECOND_NS / rustix::param::clock_ticks_per_second())
}

/// Whether this very process, and not another with its pid, still exists.
pub fn exists(id: ProcessId, reader: &mut Reader) -> bool {
    Stat::of(id.pid, reader).is_ok_and(|stat| stat.start_ticks == id.start_ticks)
}

/// The process that ran a command whose parent this is: that one, or the one above an `sh -c`,
/// which lasts only as long as the command.
pub fn caller(parent_pid: u32, reader: &mut Reader) -> Option<ProcessId> {
    let parent = Stat::of(parent_pid, reader).ok()?;
    let mut words = reader
        .read_process(parent_pid, "cmdline")
        .ok()?
        .split(|it| *it == 0);
    let is_go_between = words.next()?.ends_with(b"sh") && words.next() == Some(b"-c");
    let above = is_go_between
        .then(|| Stat::of(parent.parent_pid, reader).ok())
        .flatten();
    Some(above.map_or(parent.id(parent_pid), |it| it.id(parent.parent_pid)))
}

/// From `status`. `None` for a thread that has exited.
pub fn footprint(status: &[u8]) -> Option<Footprint> {
    let keys = [
        "VmHWM",
        "RssAnon",
        "RssFile",
        "RssShmem",
        "VmPTE",
        "VmSwap",
        "HugetlbPages",
    ];
    let [high_water, anon, file, shmem, page_tables, swap, hugetlb] = values(status, keys);
    Some(Footprint {
        anon_bytes: kib(Some(anon?)).saturating_add(kib(swap)),
        swap_bytes: kib(swap),
        file_bytes: kib(file),
        shmem_bytes: kib(shmem),
        hugetlb_bytes: kib(hugetlb),
        page_table_bytes: kib(page_tables),
        high_water_bytes: kib(high_water),
    })
}

/// From `status`: the text after `key:`.
pub fn status_field<'a>(status: &'a [u8], key: &str) -> Option<&'a [u8]> {
    let value = |line: &'a [u8]| line.strip_prefix(key.as_bytes())?.strip_prefix(b":");
    lines(status).find_map(value).map(<[u8]>::trim_ascii)
}

/// From `status`: whether the process catches a signal, or blocks it to wait for it.
pub fn handles_signal(status: &[u8], signal: i32) -> bool {
    let masks =
        ["SigCgt", "SigBlk"].map(|key| status_field(status, key).and_then(|it| in_radix(it, 16)));
    (1..=64).contains(&signal)
        && masks
            .into_iter()
            .flatten()
            .any(|mask| mask >> (signal - 1) & 1 == 1)
}

/// From `io`. `None` if the file is masked.
pub fn io(text: &[u8]) -> Option<Usage> {
    let keys = ["rchar", "wchar", "read_bytes", "write_bytes"];
    let [read_bytes, write_bytes, from_storage, to_storage] = values(text, keys);
    Some(Usage {
        read_bytes: read_bytes?,
        write_bytes: write_bytes?,
        storage_read_bytes: from_storage.unwrap_or(0),
        storage_write_bytes: to_storage.unwrap_or(0),
        ..Usage::default()
    })
}

/// From `limits`: the soft limit on the line with this title. `None` if unlimited.
pub fn soft_limit(limits: &[u8], title: &str) -> Option<u64> {
    let rest = lines(limits).find_map(|line| line.strip_prefix(title.as_bytes()))?;
    words(rest).next().and_then(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        let line =
            b"77 (a) Z 1 (b\n\xff) S 42 77 77 0 -1 4194368 100 7 3 1 11 12 13 14 20 0 2 0 9000 \
                     8192 55 18446744073709551615 1 1 140000 0 0 0 0 0 0 0 0 17 0 0\n";
        let stat = Stat::parse(line).unwrap();
        assert_eq!(stat.name.as_bytes(), b"a) Z 1 (b\n\xff");
        assert_eq!(
            (stat.parent_pid, stat.faults, stat.children_faults),
            (42, 103, 8)
        );
        assert_eq!(
            (stat.start_ticks, stat.rss_pages, stat.start_stack),
            (9000, 55, Some(140000))
        );
        assert!(stat.forked_without_exec && !stat.is_zombie);
        assert_eq!(Stat::parse(&line[..60]), None);
        assert_eq!(Stat::parse(b") ("), None);
    }

    #[test]
    fn a_terminal_and_an_exit_are_told_by_their_fields() {
        let with = |terminal: u32, flags: u32| {
            let rest = "0 ".repeat(43);
            let line = format!("7 (a) S 1 1 1 5) S 1 7 7 {terminal} -1 {flags} {rest}");
            Stat::parse(line.as_bytes()).map(|it| (it.has_terminal, it.is_exiting))
        };
        assert_eq!(with(34816, 0x40), Some((true, false)));
        assert_eq!(with(0, 0x44), Some((false, true)));
    }

    #[test]
    fn only_a_small_process_without_code_is_in_exec() {
        assert!(is_in_exec(b"1 1 0 0 0 1 0\n"));
        for other in [
            "660 420 380 5 0 89 0",
            "0 0 0 0 0 0 0",
            "99999 90000 0 0 0 1 0",
            "",
        ] {
            assert!(!is_in_exec(other.as_bytes()), "{other}");
        }
    }

    #[test]
    fn only_the_entry_for_at_secure_makes_a_program_secure() {
        let is_secure =
            |words: [usize; 4]| is_secure_program(words.map(usize::to_ne_bytes).as_flattened());
        assert!(is_secure([6, 4096, 23, 1]));
        assert!(!is_secure([6, 4096, 23, 0]) && !is_secure([11, 23, 1, 0]));
    }

    #[test]
    fn this_process_reads_back() {
        let mut reader = Reader::default();
        let pid = std::process::id();
        let stat = Stat::of(pid, &mut reader).unwrap();
        assert_eq!(stat.parent_pid, std::os::unix::process::parent_id());
        assert!(exists(stat.id(pid), &mut reader));
        assert!(!exists(
            ProcessId {
                pid,
                start_ticks: stat.start_ticks + 1
            },
            &mut reader
        ));
        let footprint = footprint(reader.read_process(pid, "status").unwrap()).unwrap();
        assert!(footprint.anon_bytes > 0 && footprint.file_bytes > 0);
    }

    #[test]
    fn limits_and_signal_masks_are_read() {
        let limits =
            b"Max file size   unlimited  unlimited  bytes\nMax file locks  12  unlimited  locks\n";
        assert_eq!(soft_limit(limits, "Max file locks"), Some(12));
        assert_eq!(soft_limit(limits, "Max file size"), None);
        let status = b"SigBlk:\t0000000000000000\nSigCgt:\t0000000000000200\n";
        assert!(handles_signal(status, 10) && !handles_signal(status, 12));
    }

    #[test]
    fn childrens_ticks_add_up_without_overflow() {
        let stat = Stat {
            children_user_ticks: u64::MAX,
            children_system_ticks: 1,
            ..Stat::default()
        };
        assert_eq!(stat.reaped().cpu_ns, u64::MAX);
    }
}
