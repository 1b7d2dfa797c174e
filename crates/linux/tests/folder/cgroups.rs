//! Cgroups, v1 and v2: Slurm's, our own, and an inherited one.

use std::fs;
use steptally_accounting::observation::CgroupMemory;
use steptally_core::limit::Scope;
use steptally_core::units::{GIB, MIB};
use steptally_linux::cgroup::{
    Cgroups, InheritedCgroup, MemoryCgroup, OwnCgroup, Parent, ProcessCgroups, Refusal, Version,
    clear_dead,
};

use crate::fake::{HOST, Node, Process, TASK};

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
    of_step(node, 7, "0")
}

fn of_step(node: &Node, job_id: u64, step: &str) -> Cgroups {
    let root = node.root();
    Cgroups::of_step(&root, &ProcessCgroups::of(&root, TASK), job_id, step)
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
        ..CgroupMemory::default()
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
    assert_eq!(of_step(&v1(), 8, "0"), Cgroups::default());
    assert_eq!(of_step(&v2(), 7, "1"), Cgroups::default());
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
    let of_task = |node| cgroups(node).task_cpu()?.cpu_ns(&mut node.reader());
    let of_step = |node| cgroups(node).step_cpu()?.cpu_ns(&mut node.reader());
    assert_eq!([&v1, &v2].map(of_task), [Some(5000); 2]);
    assert_eq!([&v1, &v2].map(of_step), [None, Some(9000)]);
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

const SERVICE: &str = "sys/fs/cgroup/memory/slurmd.service";
const EMPTY_STAT: &str = "total_cache 0\ntotal_rss 0\ntotal_shmem 0\n";

/// A v1 node whose host and held task are in a service's cgroup.
fn in_service() -> Node {
    let node = v1();
    node.put(Process::new(HOST, 1).fork(TASK));
    for pid in [HOST, TASK] {
        node.write(&format!("proc/{pid}/cgroup"), "4:memory:/slurmd.service\n");
    }
    let files = [
        ("cgroup.procs", "50\n100\n"),
        ("memory.stat", EMPTY_STAT),
        ("memory.use_hierarchy", "1\n"),
    ];
    fill(&node, SERVICE, &files);
    node
}

fn parent(node: &Node) -> Result<Parent, Refusal> {
    Parent::for_memory(&ProcessCgroups::of(&node.root(), TASK))
}

fn make(node: &Node) -> OwnCgroup {
    OwnCgroup::make(&node.root(), &parent(node).unwrap(), Some((7, "0"))).unwrap()
}

#[test]
fn none_is_made_where_it_would_escape_a_limit_or_change_another_controller() {
    let node = in_service();
    assert_eq!(parent(&node).unwrap().folder(), node.path(SERVICE));
    fill(&node, SERVICE, &[("memory.use_hierarchy", "0\n")]);
    assert!(matches!(parent(&node), Err(Refusal::NotHierarchical(_))));
    fill(&node, SERVICE, &[("release_agent", "")]);
    assert!(parent(&node).is_ok());
    node.write("proc/100/cgroup", "4:cpuset,memory:/slurmd.service\n");
    assert!(matches!(parent(&node), Err(Refusal::SharedHierarchy(_))));
    node.write("proc/100/cgroup", "4:memory:/covered\n");
    assert!(matches!(parent(&node), Err(Refusal::NoHierarchy)));
}

#[test]
fn on_v2_one_is_made_only_where_the_controller_is_passed_on_already() {
    let node = v2();
    node.write("proc/100/cgroup", "0::/\n");
    let files = [("cgroup.procs", ""), ("cgroup.controllers", "cpu\n")];
    fill(&node, "sys/fs/cgroup", &files);
    assert!(matches!(parent(&node), Err(Refusal::NoHierarchy)));
    node.write("sys/fs/cgroup/cgroup.controllers", "cpu memory\n");
    assert!(matches!(parent(&node), Err(Refusal::NotDelegated(_))));
    node.write("sys/fs/cgroup/cgroup.subtree_control", "cpu memory\n");
    assert!(parent(&node).is_ok());
}

#[test]
fn only_a_task_that_is_still_held_is_moved() {
    let node = in_service();
    let own = make(&node);
    let admit = |pid| own.admit(pid, &mut node.reader());
    assert!(matches!(admit(TASK), Err(Refusal::CannotMove(..))));
    let list = own.folder().join("cgroup.procs");
    fs::write(&list, "").unwrap();
    node.put(Process::new(101, HOST));
    assert!(matches!(admit(101), Err(Refusal::NotHeld)));
    assert!(matches!(admit(102), Err(Refusal::NotHeld)));
    admit(TASK).unwrap();
    assert_eq!(fs::read_to_string(list).unwrap(), "100\n");
}

#[test]
fn only_an_unlocked_cgroup_of_ours_is_cleared() {
    let node = in_service();
    let live = make(&node);
    let [dead, foreign] =
        ["steptally-step-6.0-1/below", "steptally.slice"].map(|it| node.path(SERVICE).join(it));
    for folder in [&dead, &foreign] {
        fs::create_dir_all(folder).unwrap();
    }
    clear_dead(&node.root(), &parent(&node).unwrap());
    assert!(!dead.parent().unwrap().exists() && foreign.exists() && live.folder().exists());
    let folder = live.folder().to_owned();
    drop(live);
    assert!(!folder.exists());
}

#[test]
fn a_listed_pid_is_put_back_only_if_it_is_still_there() {
    let node = in_service();
    let dead = "steptally-step-6.0-1";
    fill(
        &node,
        SERVICE,
        &[
            ("cgroup.procs", ""),
            (&format!("{dead}/tasks"), "0\n100\n101\n"),
        ],
    );
    node.put(Process::new(101, 1));
    node.write(
        "proc/101/cgroup",
        format!("4:memory:/slurmd.service/{dead}\n"),
    );
    clear_dead(&node.root(), &parent(&node).unwrap());
    let moved = fs::read_to_string(node.path(SERVICE).join("cgroup.procs"));
    assert_eq!(moved.unwrap(), "101\n");
}

#[test]
fn a_limit_above_our_cgroup_is_not_slurms() {
    let node = in_service();
    let own = make(&node);
    for (name, text) in [("cgroup.procs", ""), ("memory.stat", EMPTY_STAT)] {
        fs::write(own.folder().join(name), text).unwrap();
    }
    let files = [
        ("memory.limit_in_bytes", "1073741824\n"),
        ("memory.max_usage_in_bytes", "1073741824\n"),
    ];
    fill(&node, SERVICE, &files);
    let memory = own.memory().unwrap();
    assert!(!memory.is_limited());
    assert_eq!(memory.reached_limit(), Some((Scope::Parent, GIB)));
}

#[test]
fn an_exiting_process_has_not_been_moved_out() {
    let node = in_service();
    let own = make(&node);
    let holds = || own.place().holds(TASK, &mut node.reader());
    assert_eq!(holds(), Some(false));
    let stat = fs::read_to_string(node.path("proc/100/stat")).unwrap();
    // PF_EXITING, beside PF_FORKNOEXEC.
    node.write("proc/100/stat", stat.replace(" 64 ", " 68 "));
    assert_eq!(holds(), None);
}

/// The host holds 1 MiB of this.
fn charge(node: &Node, anon_mib: u64, shmem_mib: u64) {
    let (anon, shmem) = (anon_mib * MIB, shmem_mib * MIB);
    let stat = format!(
        "total_cache {shmem}\ntotal_rss {anon}\ntotal_shmem {shmem}\ntotal_active_anon {}\n",
        anon + shmem
    );
    fill(node, SERVICE, &[("memory.stat", &stat)]);
}

#[test]
fn an_inherited_cgroup_is_read_without_our_memory_until_a_stranger_comes() {
    let node = in_service();
    let reader = &mut node.reader();
    charge(&node, 1, 0);
    let cgroup = InheritedCgroup::find(reader).unwrap();
    node.put(Process::new(101, TASK));
    fill(&node, SERVICE, &[("cgroup.procs", "50\n100\n101\n")]);
    charge(&node, 41, 5);
    let memory = cgroup.read(reader).unwrap();
    assert_eq!(
        (memory.anon_bytes, memory.listed_bytes()),
        (40 * MIB, 45 * MIB)
    );

    node.put(Process::new(102, 1));
    fill(&node, SERVICE, &[("cgroup.procs", "50\n100\n102\n")]);
    charge(&node, 44, 5);
    assert_eq!(cgroup.read(reader), None);
    // What the stranger wrote to /dev/shm would still be charged.
    fill(&node, SERVICE, &[("cgroup.procs", "50\n100\n")]);
    assert!(cgroup.check(reader).is_err() && cgroup.read(reader).is_none());
}

#[test]
fn a_cgroup_with_older_memory_or_a_possible_stranger_is_not_inherited() {
    let node = in_service();
    let find = || InheritedCgroup::find(&mut node.reader());
    charge(&node, 1, 3);
    assert!(matches!(find(), Err(Refusal::OlderMemory)));
    charge(&node, 1, 0);
    for list in ["1\n50\n100\n", "0\n50\n100\n", ""] {
        fill(&node, SERVICE, &[("cgroup.procs", list)]);
        assert!(matches!(find(), Err(Refusal::Strangers)), "{list}");
    }
    fill(&node, SERVICE, &[("cgroup.procs", "50\n100\n")]);
    assert!(find().is_ok());
    node.put(Process::new(HOST, 0));
    assert!(matches!(find(), Err(Refusal::Strangers)));
}

#[test]
fn a_job_is_recognised_in_any_hierarchy() {
    let node = in_service();
    for (listing, is_in_job) in [
        ("4:memory:/slurmd.service\n", false),
        ("4:memory:/steptally-run-1\n", false),
        ("4:memory:/steptally-step-7.0-1\n", true),
        ("6:freezer:/slurm/uid_5/job_7/step_0\n4:memory:/\n", true),
        ("0::/scope/sABC/step_batch/user/task_0\n", true),
    ] {
        node.write("proc/100/cgroup", listing);
        assert_eq!(
            ProcessCgroups::of(&node.root(), TASK).is_in_job(),
            is_in_job,
            "{listing}"
        );
    }
}

#[test]
fn cpu_time_gets_a_cgroup_of_ours_only_where_that_changes_nothing_else() {
    let place = |controllers: &str, path: &str, passed_on: &str| {
        let node = Node::new();
        node.write(
            "proc/self/mountinfo",
            format!(
                "1 1 0:1 / /v1 rw - cgroup none rw,{controllers}\n2 1 0:2 / /v2 rw - cgroup2 none rw\n"
            ),
        );
        node.write(
            "proc/100/cgroup",
            format!("3:{controllers}:/{path}\n0::/{path}\n"),
        );
        node.write(&format!("v1/{path}/tasks"), "");
        node.write(&format!("v2/{path}/cgroup.subtree_control"), passed_on);
        let parent = Parent::for_cpu_time(&ProcessCgroups::of(&node.root(), TASK))?;
        Some(
            parent
                .folder()
                .strip_prefix(node.path(""))
                .ok()?
                .to_str()?
                .to_owned(),
        )
    };
    assert_eq!(place("cpuacct", "slurmd", "\n").unwrap(), "v1/slurmd");
    assert_eq!(place("cpu,cpuacct", "slurmd", "\n").unwrap(), "v2/slurmd");
    assert_eq!(place("cpu,cpuacct", "slurmd", "cpu\n"), None);
    assert_eq!(place("cpuacct", "job_7", "\n"), None);
}
