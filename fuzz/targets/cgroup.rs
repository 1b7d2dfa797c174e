//! A process's list of cgroups, and the files of a step's cgroups in both versions.
#![no_main]

use std::path::Path;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use steptally_fuzz::mutate::with_extreme_numbers;
use steptally_fuzz::{parts, scratch};
use steptally_linux::cgroup::{
    Cgroups, CpuFile, MemoryCgroup, ProcessCgroups, Version, processes_under,
};
use steptally_linux::procfs::{Reader, mounts, words};
use steptally_linux::root::Root;

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    with_extreme_numbers(data, size, most, seed)
});

fuzz_target!(|data: &[u8]| {
    let [listing, keyed, single] = parts(data);
    only_the_steps_own_is_found(&String::from_utf8_lossy(listing));

    let job = scratch::ROOT.join("job_7");
    let (step, tasks) = (job.join("step_0"), job.join("step_0/user"));
    scratch::write(&scratch::ROOT.join("keyed"), keyed);
    scratch::write(&scratch::ROOT.join("single"), single);
    if !tasks.exists() {
        [&job, &step, &tasks].into_iter().for_each(|it| furnish(it));
    }
    read(Version::V1, &step);
    read(Version::V2, &tasks);
    assert!(processes_under(&tasks).len() <= words(single).count());
});

fn only_the_steps_own_is_found(listing: &str) {
    let mounts = mounts::parse(
        b"1 1 0:1 / /absent/v1 rw - cgroup none rw,freezer,memory,cpuacct\n\
          2 1 0:2 /pod /absent/v2 rw - cgroup2 none rw\n",
    );
    let process = ProcessCgroups {
        pid: 1,
        listing: listing.into(),
        mounts: mounts.into(),
    };
    if let Some(folder) = Cgroups::of_step(&Root::SYSTEM, &process, 7, "0").processes {
        let has = |name| folder.to_string_lossy().contains(name);
        assert!(has("/step_0") && (folder.starts_with("/absent/v2") || has("/job_7/")));
    }
}

/// Links, so that two writes fill every file.
fn furnish(cgroup: &Path) {
    let keyed = "memory.stat memory.events memory.oom_control cpu.stat";
    let single = "cgroup.procs cpuacct.usage memory.peak memory.max memory.high \
                  memory.swap.current memory.max_usage_in_bytes memory.kmem.usage_in_bytes \
                  memory.limit_in_bytes memory.soft_limit_in_bytes";
    std::fs::create_dir(cgroup).expect("a scratch folder");
    for (original, names) in [("keyed", keyed), ("single", single)] {
        for name in names.split(' ') {
            std::fs::hard_link(scratch::ROOT.join(original), cgroup.join(name)).expect("a link");
        }
    }
}

fn read(version: Version, folder: &Path) {
    let reader = &mut Reader::default();
    let cgroup = MemoryCgroup::at(&Root::SYSTEM, version, folder.to_owned()).expect("memory.stat");
    if let Some(files) = cgroup.open(reader) {
        assert!(files.read(reader).is_some(), "a second read must work too");
    }
    cgroup.oom_kills();
    if let Some((_, bytes)) = cgroup.reached_limit() {
        assert!(cgroup.is_limited());
        assert!(cgroup.constraints().iter().any(|it| it.bytes == bytes));
    }
    CpuFile::open(version, folder)
        .expect("a file")
        .cpu_ns(reader);
}
