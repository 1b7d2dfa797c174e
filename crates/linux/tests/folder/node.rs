//! The node's counters and sizes, and the settings that bind a step.

use steptally_accounting::observation::NodeCounters;
use steptally_core::units::{GIB, MIB};
use steptally_linux::constraints::tighter_than;
use steptally_linux::procfs::node::{Vmstat, forks};
use steptally_linux::{kmsg, query};

use crate::fake::{Node, TASK, page_bytes};

#[test]
fn vmstat_is_read_in_bytes_and_again_from_the_open_file() {
    let node = Node::new();
    node.write(
        "sys/kernel/mm/transparent_hugepage/hpage_pmd_size",
        "33554432\n",
    );
    node.write("proc/vmstat", "nr_shmem 1\npglazyfree 0\n");
    node.write(
        "proc/net/sockstat",
        "sockets: used 13\nTCP: inuse 1 alloc 1 mem 190\nUDP: inuse 0 mem 2\nFRAG: inuse 0 memory 7\n",
    );
    let vmstat = Vmstat::open(&node.root()).unwrap();
    node.write(
        "proc/vmstat",
        "nr_shmem_hugepages 9\nnr_shmem 10\npglazyfree 20\noom_kill 3\n\
         thp_fault_alloc 4\nthp_collapse_alloc 1\n",
    );
    let expected = NodeCounters {
        huge_allocated_bytes: 5 * 32 * MIB,
        lazily_freed_bytes: 20 * page_bytes(),
        shmem_bytes: 10 * page_bytes(),
        oom_kills: 3,
        sockets: 13,
        socket_bytes: 192 * page_bytes(),
    };
    assert_eq!(vmstat.read(&mut node.reader()), Some(expected));
}

#[test]
fn missing_and_masked_files_give_nothing() {
    let node = Node::new();
    let root = &node.root();
    let answers = || {
        (
            forks(root),
            query::memory_bytes(root),
            query::has_swap(root),
        )
    };
    assert_eq!(answers(), (Some(1000), Some(64 * GIB), Some(false)));
    assert!(Vmstat::open(root).is_none());
    for file in ["proc/vmstat", "proc/stat", "proc/meminfo"] {
        node.write(file, "");
    }
    assert_eq!(answers(), (None, None, None));
    assert_eq!(Vmstat::open(root).unwrap().read(&mut node.reader()), None);
}

#[test]
fn the_kernels_log_gives_its_kills_and_a_log_that_cannot_be_read_gives_no_list() {
    let node = Node::new();
    assert!(kmsg::logged_kills(&node.root()).is_none());
    node.write(
        "dev/kmsg",
        "6,1,10,-;eth0: link up\n SUBSYSTEM=net\n\
         3,2,20,-;Out of memory: Killed process 100 (a) total-vm:9kB, anon-rss:2048kB\n",
    );
    let kills = kmsg::logged_kills(&node.root()).unwrap();
    let victims: Vec<_> = kills
        .iter()
        .map(|it| (it.victim.pid, it.victim.size_bytes))
        .collect();
    assert_eq!(victims, [(100, 2 * MIB)]);
}

fn constraints(node: &Node, request_bytes: Option<u64>) -> Vec<(String, u64)> {
    let all = tighter_than(&node.root(), request_bytes, TASK, None);
    all.into_iter().map(|it| (it.setting, it.bytes)).collect()
}

#[test]
fn only_a_limit_below_the_request_and_the_nodes_memory_binds() {
    let node = Node::new();
    let limits = format!(
        "Max data size  {GIB}  unlimited\nMax address space  {}  unlimited\n",
        128 * GIB
    );
    node.write("proc/100/limits", limits);
    assert_eq!(constraints(&node, None), [("RLIMIT_DATA".into(), GIB)]);
    assert_eq!(constraints(&node, Some(GIB)), []);
}

#[test]
fn numa_nodes_bind_only_if_the_size_of_each_is_known() {
    let node = Node::new();
    node.write("proc/100/status", "Mems_allowed_list:\t0-1,3\n");
    for index in 0..4 {
        let text = format!("Node {index} MemTotal: 1048576 kB\n");
        node.write(
            &format!("sys/devices/system/node/node{index}/meminfo"),
            text,
        );
    }
    assert_eq!(constraints(&node, None), [("cpuset.mems".into(), 3 * GIB)]);
    node.write("sys/devices/system/node/node3/meminfo", "Node 3\n");
    assert_eq!(constraints(&node, None), []);
}
