//! Advice is a change in the job's own terms, which the site accepts.

use steptally_core::advice::{Advice, Run, Settings};
use steptally_core::record::{
    Counting, Event, EventKind, FileUse, Heaps, MemoryUnit, Outcome, Parallelism, PartitionRules,
    ProcessSnapshot, Request, Scope, Waiting,
};
use steptally_core::units::MIB;
use steptally_core::view::{summary, verdicts};

use crate::jobs::{Shape, mem, per};

const IDLE: (u64, f64) = (5, 0.0);

fn tasks(count: u32, request: Request) -> Request {
    Request {
        tasks: Some(count),
        ..request
    }
}

fn cpus(count: u32, request: Request) -> Request {
    Request {
        cpus_per_task: Some(count),
        ..request
    }
}

fn farm() -> Shape {
    let script = Shape::new(tasks(4, per(MemoryUnit::Cpu, 2000)), &[4], IDLE);
    (0..4).fold(script, |job, step| {
        job.srun(&step.to_string(), "n1", &[(400, 1.0)], 2000)
    })
}

#[test]
fn a_farm_keeps_its_memory_per_cpu_and_so_does_one_that_had_the_default() {
    assert_eq!(farm().change(), "--mem-per-cpu=460M");
    let mut by_default = farm();
    by_default.0[0].request.as_mut().unwrap().memory = None;
    assert_eq!(by_default.change(), "--mem-per-cpu=460M");
}

#[test]
fn memory_per_cpu_rises_as_the_cpus_go() {
    let serial = Shape::new(cpus(8, per(MemoryUnit::Cpu, 200)), &[8], (700, 1.0));
    assert_eq!(serial.change(), "--mem-per-cpu=810M --cpus-per-task=1");
    let in_cores = serial.in_partition(PartitionRules {
        cpus_per_core: Some(2),
        ..PartitionRules::default()
    });
    assert_eq!(in_cores.change(), "--mem-per-cpu=410M --cpus-per-task=1");
}

#[test]
fn memory_and_cpus_per_gpu_keep_their_form() {
    let request = Request {
        cpus_per_gpu: Some(8),
        ..per(MemoryUnit::Gpu, 4000)
    };
    let job = Shape::new(request, &[16], (700, 3.9)).at_site(|it| it.gpus = Some(2));
    assert_eq!(job.change(), "--mem-per-gpu=410M --cpus-per-gpu=2");
}

#[test]
fn work_in_the_script_shares_the_tasks_cpus_and_is_kept_on_one_node() {
    let job = Shape::new(tasks(4, mem(4000)), &[4], (700, 3.9));
    assert_eq!(job.change(), "--mem=810M --nodes=1");
    let half_idle = Shape::new(tasks(4, mem(810)), &[4], (700, 1.9));
    assert_eq!(half_idle.change(), "--nodes=1 --ntasks=2");
    assert_eq!(half_idle.running("mpirun", 1).change(), "");
}

#[test]
fn unused_nodes_go_unless_work_may_have_run_there_unseen() {
    let request = Request {
        nodes: Some(2),
        tasks_per_node: Some(4),
        ..mem(810)
    };
    let job = Shape::new(request, &[4, 4], (700, 1.0));
    assert_eq!(job.change(), "--nodes=1 --ntasks=1 no--ntasks-per-node");
    let contained = job.clone().srun("extern", "n2", &[(1, 0.0)], 810);
    assert_eq!(contained.change(), job.change());
    for command in ["ssh", "srun"] {
        assert_eq!(job.clone().running(command, 1).change(), "", "{command}");
    }
}

#[test]
fn ranks_on_several_nodes_are_held_in_place_with_room_for_the_heaviest() {
    let job = Shape::new(tasks(4, mem(8000)), &[3, 1], IDLE)
        .srun("0", "n1", &[(100, 1.0); 3], 8000)
        .srun("0", "n2", &[(600, 1.0)], 8000);
    assert_eq!(job.change(), "--mem=810M --nodes=2 --ntasks-per-node=2");
}

#[test]
fn memory_per_cpu_holds_ranks_in_place_only_if_they_are_uneven() {
    let job = |ranks| {
        Shape::new(tasks(4, per(MemoryUnit::Cpu, 4000)), &[4], IDLE).srun("0", "n1", ranks, 16000)
    };
    assert_eq!(job(&[(400, 1.0); 4]).change(), "--mem-per-cpu=450M");
    let uneven = job(&[(1300, 1.0), (100, 1.0), (100, 1.0), (100, 1.0)]);
    assert_eq!(uneven.change(), "--mem-per-cpu=450M --nodes=1");
}

#[test]
fn an_sruns_own_options_hold_unless_they_follow_the_job() {
    let job = Shape::new(cpus(8, mem(8000)), &[8], IDLE).srun("0", "n1", &[(400, 1.0)], 2000);
    let job = job.with(|it| {
        (it.srun_options, it.cpus) = (vec!["mem".into(), "cpus-per-task".into()], Some(8))
    });
    assert_eq!(job.change(), "--mem=2100M");
    let mut settings = Settings::default();
    settings.following_options = vec!["cpus-per-task".into()];
    let advice = Advice::with_settings(&[Run::of(&job.report())], &settings).unwrap();
    assert_eq!(advice.options, ["--mem=2100M", "--cpus-per-task=1"]);
    let unequal = job.with(|it| it.cpus = Some(4));
    let advice = Advice::with_settings(&[Run::of(&unequal.report())], &settings).unwrap();
    assert_eq!(advice.options, ["--mem=2100M"]);
}

#[test]
fn the_sites_share_caps_and_margins_are_respected() {
    let job = Shape::new(mem(4000), &[1], (700, 1.0));
    let allowing = |percent| {
        job.clone()
            .at_site(|it| it.allowed_ram_percent = Some(percent))
            .change()
    };
    assert_eq!(
        [allowing(50.0), allowing(150.0)],
        ["--mem=1700M", "--mem=810M"]
    );

    let generous = job.clone().at_site(|it| it.margins.memory = Some(1.0));
    assert_eq!(generous.change(), "--mem=1500M");
    let mut settings = Settings::default();
    (settings.margins.memory, settings.margins.time) = (Some(0.0), Some(1.0));
    let advice = Advice::with_settings(&[Run::of(&generous.report())], &settings).unwrap();
    assert_eq!(advice.options, ["--mem=740M", "--time=00:21:00"]);

    let rules = PartitionRules {
        max_time_seconds: Some(900),
        max_node_bytes: Some(1234 * MIB),
        ..PartitionRules::default()
    };
    let capped = Shape::new(mem(1000), &[1], (900, 1.0))
        .growing_until(1.0)
        .ending(Outcome::Timeout);
    let advice = capped.in_partition(rules).advice();
    assert_eq!(advice.options, ["--mem=1234M", "--time=00:15:00"]);
    assert_eq!(
        advice
            .warnings
            .iter()
            .filter(|it| it.contains("may not be enough"))
            .count(),
        2
    );
}

#[test]
fn what_the_site_kills_on_is_covered() {
    let files = FileUse {
        mapped_bytes: 100 * MIB,
        charged_peak_bytes: Some(2000 * MIB),
        ..FileUse::default()
    };
    let job = Shape::new(mem(8000), &[1], (700, 1.0)).with_files(files, Waiting::default());
    let on = |counting| {
        job.clone()
            .at_site(|it| it.kills_on = Some(counting))
            .change()
    };
    let all = [Counting::Cgroup, Counting::Pss, Counting::CgroupWithCache].map(on);
    assert_eq!(all, ["--mem=810M", "--mem=920M", "--mem=2300M"]);
}

#[test]
fn a_killed_step_gets_one_figure_in_the_jobs_own_terms() {
    let what = EventKind::KernelOom {
        scope: Scope::Step,
        limit_bytes: Some(2000 * MIB),
        kills: 1,
        victims: Vec::new(),
        scene: ProcessSnapshot::default(),
    };
    let job = farm().ending(Outcome::KernelOom).with(|it| {
        it.request = Some(per(MemoryUnit::Cpu, 2000));
        it.events.push(Event { seconds: 1.0, what });
    });
    assert_eq!(job.change(), "--mem-per-cpu=3900M");
    assert!(
        verdicts(&job.report())[0]
            .advice
            .ends_with("Try --mem-per-cpu=3900M")
    );
    assert!(!summary(&job.report()).concat().contains("--mem"));
}

#[test]
fn file_pages_are_covered_and_a_lean_figure_is_offered_where_they_may_be_cold() {
    let job = |limit, reread_mib, read_mib| {
        let files = FileUse {
            needed_bytes: 616 * MIB,
            reread_bytes: reread_mib * MIB,
            ..FileUse::default()
        };
        let waiting = Waiting {
            storage_read_bytes: Some(read_mib * MIB),
            ..Waiting::default()
        };
        let advice = Shape::new(mem(limit), &[1], (100, 1.0))
            .with_files(files, waiting)
            .advice();
        (
            advice.mem_bytes / MIB,
            advice.lean_mem_bytes.map(|it| it / MIB),
        )
    };
    assert_eq!(job(4000, 0, 600), (810, Some(150)));
    assert_eq!(job(4000, 616, 600), (810, None));
    // It ran well with these pages in less, unless they were in another job's cache.
    assert_eq!(job(720, 616, 600), (720, None));
    assert_eq!(job(200, 616, 0), (810, None));
}

#[test]
fn a_heap_is_covered_up_to_its_setting_and_one_without_any_is_not_cut() {
    let java = Shape::new(mem(8000), &[1], (500, 1.0)).running("java", 500);
    let heaps = Heaps {
        max_bytes: Some(2048 * MIB),
        room_bytes: 1700 * MIB,
    };
    let sized = java.clone().with(|it| it.heaps = Some(heaps));
    assert_eq!([sized.change(), java.change()], ["--mem=2500M", ""]);
    for job in [sized, java] {
        assert!(job.advice().warnings.iter().any(|it| it.contains("-Xmx")));
    }
    let helper = Shape::new(mem(8000), &[1], (700, 1.0)).running("java", 50);
    assert_eq!(helper.change(), "--mem=810M");
}

#[test]
fn no_node_is_left_with_more_tasks_than_it_had() {
    let pool = |workers| {
        let parallelism = Parallelism {
            workers,
            needed_cpus: 64,
            ..Parallelism::default()
        };
        let job = Shape::new(tasks(64, mem(810)), &[32, 32], (700, 32.0));
        job.with(|it| it.parallelism = Some(parallelism)).change()
    };
    assert_eq!([pool(64), pool(100)], ["", "--nodes=1 --ntasks=32"]);
}

#[test]
fn cpus_are_not_cut_below_what_max_mem_per_cpu_would_give() {
    let rules = PartitionRules {
        max_bytes_per_cpu: Some(4000 * MIB),
        ..PartitionRules::default()
    };
    let job = Shape::new(cpus(8, per(MemoryUnit::Cpu, 4000)), &[8], (9000, 1.0));
    assert_eq!(
        job.in_partition(rules).change(),
        "--mem-per-cpu=3400M --cpus-per-task=3"
    );
}

#[test]
fn a_cores_spare_thread_adds_no_memory_over_max_mem_per_cpu() {
    let rules = PartitionRules {
        max_bytes_per_cpu: Some(200 * MIB),
        cpus_per_core: Some(2),
        ..PartitionRules::default()
    };
    let tight = |mib| {
        Shape::new(per(MemoryUnit::Cpu, 160), &[2], (mib, 1.0))
            .in_partition(rules)
            .change()
    };
    assert_eq!(
        [tight(310), tight(500)],
        ["--mem-per-cpu=190M", "--mem-per-cpu=590M"]
    );
}

#[test]
fn tasks_that_cannot_be_evened_out_get_room_for_the_worst_packing() {
    let job = |on_first: usize| {
        Shape::new(
            tasks(on_first as u32 + 2, mem(8000)),
            &[on_first as u32, 2],
            IDLE,
        )
        .srun("0", "n1", &vec![(100, 1.0); on_first], 8000)
        .srun("0", "n2", &[(100, 1.0); 2], 8000)
    };
    assert_eq!(job(3).change(), "--mem=480M --nodes=2");
    assert_eq!(
        job(6)
            .with(|it| it.srun_options.push("ntasks".into()))
            .change(),
        "--mem=810M --nodes=2"
    );
}

#[test]
fn a_steps_memory_that_a_variable_set_is_kept_too() {
    let job = Shape::new(mem(8000), &[1], IDLE).srun("0", "n1", &[(100, 1.0)], 1000);
    assert_eq!(
        job.with(|it| it.request = Some(mem(8000))).change(),
        "--mem=1100M"
    );
}

#[test]
fn with_no_request_on_record_memory_keeps_the_form_that_the_job_was_given() {
    let job = Shape::new(per(MemoryUnit::Cpu, 4000), &[1], (700, 1.0)).with(|it| it.request = None);
    assert_eq!(
        job.change(),
        "--mem-per-cpu=810M --cpus-per-task=1 --time=00:14:00"
    );
}
