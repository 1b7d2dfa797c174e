//! Page-table scans and shared-memory scans.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use steptally_accounting::memory::{Activity, Credit};
use steptally_accounting::observation::{Footprint, PageDetail, ScanResult, SharedMemory};
use steptally_core::bounds::Bounds;
use steptally_core::units::{GIB, KIB, MIB};
use steptally_linux::scan::{BackgroundScanner, ScanConfig, ScanJob, ScanTarget};
use steptally_linux::siblings::{Claims, Participant, SiblingExchange};

use crate::fake::{HOST, Node, Process, TASK, page_bytes};

const ROLLUP: &str = "Rss: 1100 kB\nPss: 750 kB\nPss_Anon: 700 kB\nShared_Clean: 100 kB\n\
                      Shared_Dirty: 400 kB\nAnonymous: 1000 kB\nLazyFree: 40 kB\n";

fn target(pid: u32, footprint: Footprint) -> ScanTarget {
    ScanTarget {
        id: Process::new(pid, HOST).id(),
        thread: pid,
        footprint,
        may_stall: false,
        has_relatives: true,
        ran_since_scan: true,
    }
}

/// The step is that of the user who owns the folder, and began at 1,000 s of Unix time.
fn scanner(node: &Node, claims: Option<Claims>) -> BackgroundScanner {
    BackgroundScanner::start(ScanConfig {
        root: node.root(),
        uid: own_uid(),
        started_ms: 1_000_000,
        claims,
    })
}

fn scan(scanner: &mut BackgroundScanner, job: ScanJob) -> ScanResult {
    scanner.submit(job, 0, || ());
    assert!(scanner.wait(Duration::MAX));
    scanner.collect(0).unwrap().result
}

fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn page_tables(node: &Node, footprint: Footprint) -> Option<PageDetail> {
    let job = ScanJob {
        pages: vec![target(TASK, footprint)],
        shared_memory: None,
    };
    scan(&mut scanner(node, None), job).pages[0].1
}

/// The step has touched and written enough to have made anything.
fn shared_memory(node: &Node, shmem_bytes: u64) -> SharedMemory {
    rescan(&mut scanner(node, None), shmem_bytes, 1, GIB)
}

/// `made_bytes` is what the step has touched, and also written, since it began.
fn rescan(
    scanner: &mut BackgroundScanner,
    shmem_bytes: u64,
    at_ns: u64,
    made_bytes: u64,
) -> SharedMemory {
    let footprint = Footprint {
        shmem_bytes,
        ..Footprint::default()
    };
    let targets = vec![target(TASK, footprint), target(101, footprint)];
    let activity = Activity {
        at_ns,
        credit: Credit {
            touched_bytes: made_bytes,
            written_bytes: made_bytes,
            ..Credit::default()
        },
        node_gain_bytes: GIB,
        ..Activity::default()
    };
    let job = ScanJob {
        pages: vec![],
        shared_memory: Some((targets, activity)),
    };
    scan(scanner, job).shared_memory.unwrap()
}

/// Writes a file of about a MiB, and returns what it takes.
fn fill(node: &Node, path: &str) -> u64 {
    node.write(
        path,
        (0..MIB).map(|it| (it * it % 251) as u8).collect::<Vec<_>>(),
    );
    let file = std::fs::File::open(node.path(path)).unwrap();
    // Some file systems count a file's blocks only once it has been written out.
    file.sync_all().unwrap();
    file.metadata().unwrap().blocks() * 512
}

/// The descriptor is open for reading and writing, and its process has read `read_bytes` in all.
fn open_table(node: &Node, pid: u32, fd: u32, position: u64, read_bytes: u64) {
    node.link(&format!("proc/{pid}/fd/{fd}"), node.path("dev/shm/table"));
    node.write(
        &format!("proc/{pid}/fdinfo/{fd}"),
        format!("pos:\t{position}\nflags:\t02\n"),
    );
    node.write(
        &format!("proc/{pid}/io"),
        format!("rchar: {read_bytes}\nwchar: {GIB}\n"),
    );
}

fn fault(node: &Node, pid: u32, bytes: u64) {
    node.put(Process {
        major_faults: bytes / page_bytes(),
        ..Process::new(pid, HOST)
    });
}

fn measured(scanner: &BackgroundScanner) -> u64 {
    scanner.own_objects().measure().values().sum()
}

#[test]
fn smaps_rollup_bounds_what_is_shared_and_more_widely_if_there_may_be_swap() {
    let node = Node::new();
    node.write("proc/100/smaps_rollup", ROLLUP);
    let expected = PageDetail {
        walked_bytes: 1000 * KIB,
        shared_bytes: 440 * KIB,
        proportional_bytes: Some((700 * KIB, 701 * KIB)),
        lazily_freed_bytes: Some(40 * KIB),
        exclusive_hugetlb_bytes: 0,
    };
    assert_eq!(page_tables(&node, Footprint::default()), Some(expected));
    for meminfo in ["SwapTotal: 4 kB\n", ""] {
        node.write("proc/meminfo", meminfo);
        let detail = page_tables(&node, Footprint::default()).unwrap();
        assert_eq!(detail.shared_bytes, 500 * KIB);
    }
}

#[test]
fn what_smaps_rollup_does_not_tell_is_absent_and_may_all_be_shared() {
    let node = Node::new();
    assert_eq!(page_tables(&node, Footprint::default()), None);
    node.write("proc/100/smaps_rollup", "");
    assert_eq!(page_tables(&node, Footprint::default()), None);
    node.write("proc/100/smaps_rollup", "Anonymous: 1000 kB\n");
    let detail = page_tables(&node, Footprint::default()).unwrap();
    assert_eq!(
        (detail.proportional_bytes, detail.lazily_freed_bytes),
        (None, None)
    );
    assert!(detail.shared_bytes >= detail.walked_bytes);
}

#[test]
fn a_large_running_process_is_read_through_pagemap() {
    const PRESENT: u64 = 1 << 63;
    let (exclusive, of_file) = (PRESENT | 1 << 56, PRESENT | 1 << 61);
    let (node, page) = (Node::new(), page_bytes());
    node.write("proc/100/smaps_rollup", ROLLUP);
    node.write(
        "proc/100/maps",
        format!("0-{:x} rw-p 0 00:00 0\n", 6 * page),
    );
    let entries = [exclusive, exclusive, PRESENT, PRESENT, of_file, 0];
    node.write(
        "proc/100/pagemap",
        entries.map(u64::to_ne_bytes).as_flattened(),
    );
    let footprint = Footprint {
        anon_bytes: 5 * page,
        file_bytes: 2 * GIB,
        ..Footprint::default()
    };
    let expected = PageDetail {
        walked_bytes: 5 * page,
        shared_bytes: 3 * page,
        proportional_bytes: Some((2 * page, 4 * page)),
        ..PageDetail::default()
    };
    assert_eq!(page_tables(&node, footprint), Some(expected));
}

#[test]
fn a_file_that_two_processes_hold_counts_once() {
    let node = Node::new();
    let bytes = fill(&node, "dev/shm/table");
    open_table(&node, 100, 3, bytes, 0);
    open_table(&node, 101, 9, bytes, 0);
    let shared = shared_memory(&node, 0);
    assert!(bytes > 0);
    assert_eq!(
        (shared.bytes, shared.named_bytes),
        (Bounds::exact(bytes), bytes)
    );
}

#[test]
fn a_file_counts_as_far_as_the_step_can_have_made_it_and_while_it_exists() {
    let node = Node::new();
    let bytes = fill(&node, "dev/shm/table");
    open_table(&node, 100, 3, bytes, 0);
    let mut step = scanner(&node, None);
    assert_eq!(rescan(&mut step, 0, 1, 0).bytes, Bounds::new(0, 0, bytes));
    assert_eq!(measured(&step), 0);
    assert_eq!(rescan(&mut step, 0, 2, bytes).bytes, Bounds::exact(bytes));
    node.remove("proc/100/fd/3");
    assert_eq!(rescan(&mut step, 0, 3, bytes).bytes, Bounds::exact(bytes));
    assert_eq!(measured(&step), bytes);
    node.remove("dev/shm/table");
    assert_eq!(measured(&step), 0);
}

#[test]
fn an_open_file_is_proven_only_as_far_as_writes_have_moved_the_descriptor() {
    for (position, read_bytes, proven) in [(0, 0, 0), (KIB, 0, KIB), (MIB, MIB, 0)] {
        let node = Node::new();
        fill(&node, "dev/shm/table");
        // The child has inherited the descriptor, and does the reading.
        open_table(&node, TASK, 3, position, 0);
        open_table(&node, 101, 3, position, read_bytes);
        let mut step = scanner(&node, None);
        assert_eq!(rescan(&mut step, 0, 1, GIB).bytes.min, proven);
        assert_eq!(measured(&step), proven);
    }
}

#[test]
fn a_mapped_file_is_proven_only_as_far_as_its_mapper_has_faulted_shared_pages_in() {
    let page = page_bytes();
    for (resident_bytes, faulted_bytes, proven) in
        [(0, GIB, 0), (page, GIB, page), (MIB, page, page)]
    {
        let node = Node::new();
        fault(&node, TASK, faulted_bytes);
        fill(&node, "dev/shm/table");
        let file = node.path("dev/shm/table").metadata().unwrap();
        let (major, minor) = (rustix::fs::major(file.dev()), rustix::fs::minor(file.dev()));
        let inode = file.ino();
        node.write(
            "proc/100/maps",
            format!("100000-200000 rw-s 0 {major:x}:{minor:x} {inode} /dev/shm/table\n"),
        );
        node.link(
            "proc/100/map_files/100000-200000",
            node.path("dev/shm/table"),
        );
        let mut step = scanner(&node, None);
        rescan(&mut step, resident_bytes, 1, GIB);
        assert_eq!(measured(&step), proven);
    }
}

#[test]
fn a_count_leaves_out_what_another_step_claimed_earlier_though_no_scan_has_seen_that() {
    for others_job in ["7", "8"] {
        let node = Node::new();
        let bytes = fill(&node, "dev/shm/table");
        open_table(&node, 100, 3, bytes, 0);
        let exchanges = [("7", "0"), (others_job, "1")].map(|(job, step)| {
            let folder = node.path(&format!("run/{job}"));
            std::fs::create_dir_all(&folder).unwrap();
            let who = Participant {
                step: step.into(),
                started_ms: 1,
                pid: 1,
            };
            SiblingExchange::join(&folder, &who).unwrap().0
        });
        let [mut late, mut early] = exchanges
            .each_ref()
            .map(|it| scanner(&node, Some(it.claims())));
        assert_eq!(rescan(&mut early, 0, 1, bytes).bytes.min, bytes);
        // As if the early step were still writing its list.
        let [list, aside] =
            ["claims", "aside"].map(|it| node.path(&format!("run/{others_job}/1.1.1.{it}")));
        std::fs::rename(&list, &aside).unwrap();
        assert_eq!(rescan(&mut late, 0, 1, bytes).bytes.min, bytes);
        std::fs::rename(&aside, &list).unwrap();
        assert_eq!((measured(&late), measured(&early)), (0, bytes));
        assert_eq!(rescan(&mut late, 0, 2, bytes).bytes, Bounds::default());
    }
}

#[test]
fn a_tmpfs_in_the_steps_own_mount_namespace_counts_though_nothing_holds_its_files() {
    let node = Node::new();
    let bytes = fill(&node, "proc/100/root/scratch/table");
    let device = node.path("proc").metadata().unwrap().dev();
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    node.write(
        "proc/100/mountinfo",
        format!("36 35 {major}:{minor} / /scratch rw - tmpfs none rw\n"),
    );
    node.link("proc/self/ns/mnt", "mnt:[1]".into());
    node.link("proc/100/ns/mnt", "mnt:[2]".into());
    let shared = shared_memory(&node, 0);
    assert_eq!(
        (shared.bytes, shared.named_bytes),
        (Bounds::new(0, bytes, bytes), 0)
    );
}

#[test]
fn a_sysv_segment_is_in_the_lower_bound_only_if_the_step_made_it() {
    let node = Node::new();
    let row = |id: u32, creator: u32, seconds: u32, bytes: u64| {
        format!(
            "0 {id} 600 {GIB} {creator} 0 0 0 0 {} 0 0 0 {seconds} {bytes} 0\n",
            own_uid()
        )
    };
    let rows = [
        row(1, TASK, 2000, MIB),
        row(2, 999, 2000, 2 * MIB),
        row(3, TASK, 500, 8 * MIB),
    ];
    node.write("proc/sysvipc/shm", rows.concat());
    let shared = shared_memory(&node, 0);
    assert_eq!(shared.bytes, Bounds::new(MIB, MIB, 3 * MIB));
    assert_eq!(shared.foreign_bytes, 8 * MIB);
}

#[test]
fn a_mapping_whose_link_is_denied_is_bounded_by_its_pages_and_its_extent() {
    let node = Node::new();
    let mapping = "1000000-1800000 rw-s 00000000 00:01 77 /memfd:a (deleted)\n";
    for pid in [TASK, 101] {
        fault(&node, pid, GIB);
        node.write(&format!("proc/{pid}/maps"), mapping);
        node.write(
            &format!("proc/{pid}/smaps"),
            format!("{mapping}Rss: 2048 kB\nPss: 1536 kB\n"),
        );
    }
    let mut step = scanner(&node, None);
    assert_eq!(
        rescan(&mut step, 2 * MIB, 1, GIB).bytes,
        Bounds::new(2 * MIB, 3 * MIB, 8 * MIB)
    );
    assert_eq!(measured(&step), 3 * MIB);
    for pid in [TASK, 101] {
        node.write(
            &format!("proc/{pid}/smaps"),
            format!("{mapping}Rss: 4 kB\n"),
        );
    }
    assert_eq!(measured(&step), 4 * KIB);
}

#[test]
fn the_shared_memory_of_processes_that_hide_their_files_is_in_the_upper_bound_only() {
    assert_eq!(
        shared_memory(&Node::new(), MIB).bytes,
        Bounds::new(0, 0, 2 * MIB)
    );
}
