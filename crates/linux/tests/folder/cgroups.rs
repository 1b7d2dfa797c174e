//! Slurm's cgroups, v1 and v2, from a process's listing to the figures.

use steptally_accounting::observation::CgroupMemory;
use steptally_core::limit::Scope;
use steptally_core::units::GIB;
use steptally_linux::cgroup::{Cgroups, MemoryCgroup, Version};

use crate::fake::{Node, TASK};

const V1_JOB: &str = "sys/fs/cgroup/memory/slurm/uid_5/job_7";
const V2_JOB: &str = "sys/fs/cgroup/slurmstepd.scope/job_7";

fn fill(node: &Node, job: &str, files: &[(&str, &str)]) {
    for (name, text) in files {
        node.write(&format!("{job}/{name}"), text);
    }
}

fn v1() -> Node {
    let node = Node::new();
    node.write(
        "proc/self/mountinfo",
        "1 1 0:1 / /sys/fs/cgroup/memory rw - cgroup none rw,memory\n\
         2 1 0:2 / /sys/fs/cgroup/cpu rw - cgroup none rw,cpu,cpuacct\n",
    );
    let path = "/slurm/uid_5/job_7/step_0/task_0";
    node.write(
        "proc/100/cgroup",
        format!("4:memory:{path}\n3:cpu,cpuacct:{path}\n"),
    );
    node.write(&format!("sys/fs/cgroup/cpu{path}/cpuacct.usage"), "5000\n");
    let stat =
        "rss 1\ntotal_cache 50\ntotal_rss 70\ntotal_shmem 20\ntotal_swap 5\ntotal_active_anon 90\n";
    fill(
        &node,
        V1_JOB,
        &[
            ("cgroup.procs", ""),
            ("step_0/cgroup.procs", ""),
            ("step_0/memory.stat", stat),
        ],
    );
    node
}

fn v2() -> Node {
    let node = Node::new();
    node.write(
        "proc/self/mountinfo",
        "1 1 0:1 / /sys/fs/cgroup rw - cgroup2 none rw\n",
    );
    node.write(
        "proc/100/cgroup",
        "0::/slurmstepd.scope/job_7/step_0/user/task_0\n",
    );
    let files = [
        ("cgroup.procs", ""),
        ("step_0/cgroup.procs", ""),
        ("step_0/user/cgroup.procs", ""),
        (
            "step_0/user/memory.stat",
            "anon 70\nfile 50\nshmem 20\nswapcached 1\nactive_anon 90\n",
        ),
    ];
    fill(&node, V2_JOB, &files);
    node
}

fn cgroups(node: &Node) -> Cgroups {
    Cgroups::of_step(&node.root(), TASK, 7, "0")
}

fn memory(node: &Node) -> MemoryCgroup {
    cgroups(node).memory.unwrap()
}

fn read(node: &Node) -> Option<CgroupMemory> {
    let reader = &mut node.reader();
    memory(node).open(reader)?.read(reader)
}

#[test]
fn both_versions_give_the_same_figures() {
    let expected = CgroupMemory {
        anon_bytes: 70,
        shmem_bytes: 20,
        unreclaimable_bytes: 90,
        swap_bytes: Some(5),
        cache_bytes: 30,
        kernel_bytes: Some(8),
        peak_bytes: Some(300),
        usage_bytes: Some(128),
    };
    let (v1, v2) = (v1(), v2());
    let files = [
        ("step_0/memory.max_usage_in_bytes", "300\n"),
        ("step_0/memory.usage_in_bytes", "128\n"),
        ("step_0/memory.kmem.usage_in_bytes", "8\n"),
    ];
    fill(&v1, V1_JOB, &files);
    let files = [
        ("step_0/user/memory.peak", "300\n"),
        ("step_0/user/memory.current", "128\n"),
        ("step_0/user/memory.swap.current", "6\n"),
        (
            "step_0/user/memory.stat",
            "anon 70\nfile 50\nkernel 8\nshmem 20\nswapcached 1\nactive_anon 90\n",
        ),
    ];
    fill(&v2, V2_JOB, &files);
    assert_eq!([read(&v1), read(&v2)], [Some(expected); 2]);
    assert_eq!(
        [memory(&v1).version, memory(&v2).version],
        [Version::V1, Version::V2]
    );
    assert_eq!(cgroups(&v1).processes, Some(v1.path(V1_JOB).join("step_0")));
    assert_eq!(
        cgroups(&v2).processes,
        Some(v2.path(V2_JOB).join("step_0/user"))
    );
}

#[test]
fn what_an_older_kernel_lacks_is_absent() {
    for node in [v1(), v2()] {
        let it = read(&node).unwrap();
        assert_eq!([it.peak_bytes, it.usage_bytes, it.kernel_bytes], [None; 3]);
        assert_eq!(memory(&node).oom_kills(), None);
        assert!(!memory(&node).is_limited());
    }
    assert_eq!(read(&v2()).unwrap().swap_bytes, None);
}

#[test]
fn a_masked_missing_or_unmounted_cgroup_is_no_source() {
    let node = v2();
    let stat = format!("{V2_JOB}/step_0/user/memory.stat");
    node.write(&stat, "");
    assert_eq!(read(&node), None);
    node.remove(&stat);
    assert_eq!(cgroups(&node).memory, None);
    node.remove("proc/self/mountinfo");
    assert_eq!(cgroups(&node), Cgroups::default());
}

#[test]
fn another_jobs_or_steps_cgroup_is_not_used() {
    assert_eq!(
        Cgroups::of_step(&v1().root(), TASK, 8, "0"),
        Cgroups::default()
    );
    assert_eq!(
        Cgroups::of_step(&v2().root(), TASK, 7, "1"),
        Cgroups::default()
    );
}

#[test]
fn the_enclosing_cgroup_of_a_task_is_its_steps() {
    let node = v2();
    node.link("proc/self/cgroup", "../100/cgroup".into());
    assert_eq!(Cgroups::enclosing_memory(&node.root()), Some(memory(&node)));
}

#[test]
fn a_tasks_cpu_time_is_read_in_nanoseconds() {
    let (v1, v2) = (v1(), v2());
    let files = [
        ("step_0/user/cpu.stat", "usage_usec 9\n"),
        ("step_0/user/task_0/cpu.stat", "usage_usec 5\n"),
    ];
    fill(&v2, V2_JOB, &files);
    let cpu_ns = |node, is_only_task| {
        cgroups(node)
            .task_cpu(is_only_task)?
            .cpu_ns(&mut node.reader())
    };
    assert_eq!([cpu_ns(&v1, false), cpu_ns(&v2, false)], [Some(5000); 2]);
    assert_eq!([cpu_ns(&v1, true), cpu_ns(&v2, true)], [None, Some(9000)]);
}

#[test]
fn a_v2_kill_is_laid_to_the_limit_whose_cgroup_ran_out() {
    let node = v2();
    let files = [
        ("memory.max", "2147483648\n"),
        ("step_0/memory.max", "max\n"),
        ("step_0/user/memory.max", "1073741824\n"),
        ("step_0/user/memory.events", "oom 0\noom_kill 2\n"),
    ];
    fill(&node, V2_JOB, &files);
    let cgroup = memory(&node);
    assert_eq!(
        (cgroup.oom_kills(), cgroup.reached_limit()),
        (Some(2), None)
    );
    fill(&node, V2_JOB, &[("memory.events", "oom 1\n")]);
    assert_eq!(cgroup.reached_limit(), Some((Scope::Job, 2 * GIB)));
    fill(&node, V2_JOB, &[("step_0/user/memory.events", "oom 1\n")]);
    assert_eq!(cgroup.reached_limit(), Some((Scope::Step, GIB)));
    let constraints = cgroup.constraints();
    assert_eq!((constraints.len(), constraints[0].bytes), (1, GIB));
}

#[test]
fn a_v1_limit_counts_only_below_the_nodes_memory() {
    let node = v1();
    fill(
        &node,
        V1_JOB,
        &[("memory.limit_in_bytes", "137438953472\n")],
    );
    assert!(!memory(&node).is_limited());
    let files = [
        ("memory.limit_in_bytes", "1073741824\n"),
        ("memory.max_usage_in_bytes", "1073737728\n"),
    ];
    fill(&node, V1_JOB, &files);
    assert!(memory(&node).is_limited());
    assert_eq!(memory(&node).reached_limit(), Some((Scope::Job, GIB)));
}
