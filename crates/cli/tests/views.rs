//! The text of each view, for each way in which a job can go. `INSTA_UPDATE=always` rewrites the
//! snapshots; read them as a user would before you commit them.

mod common;

use common::records::{archive, job};
use common::{Scratch, text};
use serde_json::json;
use steptally_core::bounds::Bounds;
use steptally_core::record::{
    ALLOCATION, ArrayTask, Breakdown, Component, Enforcer, Event, EventKind, Memory, MemoryRequest,
    MemoryUnit, Now, Outcome, Point, Process, ProcessSnapshot, Record, Request, Scope, Sighting,
    SlurmView, State, Suspension, Writer,
};
use steptally_core::report::Report;
use steptally_core::units::{GIB, MIB};
use steptally_core::view;

/// For an hour it holds `gib` of 8 GiB, and keeps 1 of 4 CPUs busy.
fn plain(job_id: u64, gib: u64) -> Record {
    let mut record = job(job_id, "align", gib);
    let bytes = gib * GIB;
    record.job.partition = Some("main".into());
    record.job_memory = record.memory;
    record.enforcers = vec![Enforcer::Kernel];
    record.request = Some(Request {
        is_as_made: true,
        memory: Some(MemoryRequest {
            per: MemoryUnit::Node,
            bytes: 8 * GIB,
        }),
        cpus_per_task: Some(4),
        time_seconds: Some(7200),
        ..Request::default()
    });
    record.at_peak = Breakdown {
        anonymous_bytes: bytes,
        kernel_bytes: 12 * MIB,
        droppable_bytes: 40 * MIB,
        ..Breakdown::default()
    };
    (record.peak_seconds, record.peak_process_count) = (1800.0, 1);
    record.peak_processes = vec![process(bytes)];
    record.commands[0].largest_bytes = bytes;
    let point = |seconds| Point {
        seconds,
        memory_bytes: bytes,
        cpu_seconds: seconds,
        ..Point::default()
    };
    record.timeline = vec![point(1800.0), point(3600.0)];
    record
}

fn process(bytes: u64) -> Process {
    Process {
        pid: 4021,
        name: "align".into(),
        size_bytes: bytes,
        own_bytes: bytes,
        ..Process::default()
    }
}

fn ended(mut record: Record, state: State, status: (Option<u8>, Option<u8>)) -> Record {
    record.outcome = state.outcome().unwrap();
    (record.tasks[0].exit_code, record.tasks[0].signal) = status;
    record.slurm = Some(SlurmView {
        state,
        time_limit_seconds: Some(3600),
        failed_node: (state == State::NodeFail).then(|| "n2".into()),
        ..SlurmView::default()
    });
    record
}

/// The kernel kills it at 8 GiB, which it reached from `from_bytes` in its last `climb_seconds`.
fn killed(mut record: Record, from_bytes: u64, climb_seconds: f64) -> Record {
    let scene = ProcessSnapshot {
        memory_bytes: 8 * GIB,
        process_count: 1,
        largest: vec![process(8 * GIB)],
        climb_from_bytes: from_bytes,
        climb_seconds,
        ..ProcessSnapshot::default()
    };
    let what = EventKind::KernelOom {
        scope: Scope::Job,
        limit_bytes: Some(8 * GIB),
        kills: 1,
        victims: scene.largest.clone(),
        scene,
    };
    record.events = vec![Event {
        seconds: record.elapsed_seconds,
        what,
    }];
    (record.tasks[0].exit_code, record.outcome) = (Some(137), Outcome::KernelOom);
    record
}

fn running(mut record: Record, now_bytes: u64) -> Record {
    (record.outcome, record.tasks[0].exit_code) = (Outcome::Running, None);
    record.writer = Some(Writer {
        expires_ms: u64::MAX,
        ..Writer::default()
    });
    let live = Sighting {
        process: process(now_bytes),
        largest_bytes: now_bytes,
        cpu_seconds: 3600.0,
    };
    record.now = Some(Now {
        memory_bytes: now_bytes,
        live_processes: 1,
        live: vec![live],
        ..Now::default()
    });
    record
}

/// Each command with its output. The owner's name is that of whoever runs the test.
fn transcript(scratch: &Scratch, commands: &[&str]) -> String {
    let shown = |words: &&str| {
        let output = scratch.run(&format!("{words} --dir records"));
        assert!(output.status.success(), "{words}: {}", text(&output.stderr));
        let said = text(&output.stderr) + &text(&output.stdout);
        let lines = Vec::from_iter(said.lines().filter(|it| !it.starts_with("Owner ")));
        format!("$ steptally {words}\n{}\n", lines.join("\n"))
    };
    Vec::from_iter(commands.iter().map(shown)).join("\n")
}

/// One of its two GPUs works for the first 20 minutes, and the other is never opened.
fn with_gpus(mut record: Record) -> Record {
    let device = |index: u32| json!({ "index": index, "pci_address": format!("0000:1{index}:00.0"), "model": "NVIDIA A100", "total_memory_bytes": 40 * GIB });
    let gpus = json!([
        {
            "device": device(0), "was_opened": true, "energy_counter_joules": [0, 540_000],
            "commands": [{ "name": "align", "count": 1, "busy_seconds": 1080, "largest_bytes": 30 * GIB }],
            "processes": [{ "pid": 4021, "name": "align", "busy_seconds": 1080, "largest_bytes": 30 * GIB }],
            "timeline": [
                { "seconds": 1200, "utilization": 0.9, "memory_bytes": 30 * GIB },
                { "seconds": 3600, "utilization": 0.0, "memory_bytes": 6 * GIB },
            ],
        },
        {
            "device": device(1), "energy_counter_joules": [0, 180_000],
            "timeline": [{ "seconds": 3600, "utilization": 0.0, "memory_bytes": 0 }],
        },
    ]);
    record.gpus = serde_json::from_value(gpus).unwrap();
    record.request.as_mut().unwrap().gpus = vec!["--gres=gpu:a100:2".into()];
    record
}

#[test]
fn a_job_with_gpus() {
    let records = [with_gpus(plain(1, 2)), with_gpus(plain(2, 2)), plain(3, 2)];
    let commands = [
        "report 1",
        "advise 1",
        "top 1 --once",
        "list --sort wasted-gpu -o jobid,gpu,idle-gpu-h,allocated_gpu_hours",
        "list --group-by name",
    ];
    insta::assert_snapshot!(transcript(&archive(records), &commands));
}

#[test]
fn a_plain_job() {
    let list = "list -o jobid,jobname,state,elapsed,nnodes,ncpus,maxrss";
    let commands = [
        "report 1",
        "explain 1",
        "advise 1",
        "top 1 --once",
        list,
        "list --group-by name",
    ];
    insta::assert_snapshot!(transcript(&archive([plain(1, 2)]), &commands));
}

#[test]
fn every_end() {
    let (term, of) = ((None, Some(15)), |id| plain(id, 2));
    let mut interrupted = running(of(10), 2 * GIB);
    interrupted.writer = None;
    let mut overcounted = ended(of(11), State::Cancelled, (None, Some(9)));
    overcounted.enforcers = vec![Enforcer::OverMemoryKill];
    (
        overcounted.memory.rss_sum_peak_bytes,
        overcounted.rss_sum_processes,
    ) = (20 * GIB, 10);
    let scratch = archive([
        ended(of(1), State::Timeout, term),
        ended(of(2), State::Cancelled, term),
        ended(of(3), State::Preempted, term),
        ended(of(4), State::NodeFail, term),
        ended(of(5), State::Requeued, term),
        ended(of(6), State::Failed, (Some(3), None)),
        ended(of(7), State::Failed, (Some(127), None)),
        ended(of(8), State::Failed, (Some(139), None)),
        ended(of(9), State::Failed, (None, Some(9))),
        interrupted,
        overcounted,
    ]);
    // The figures that follow are those of a plain job.
    let cause = |id| {
        let all = transcript(&scratch, &[&format!("explain {id}")]);
        all.split("\nPeak memory was").next().unwrap().to_owned()
    };
    let advice = transcript(&scratch, &["advise 1", "advise 3", "advise 6,7,10"]);
    insta::assert_snapshot!(Vec::from_iter((1..=11).map(cause)).join("\n") + "\n" + &advice);
}

#[test]
fn a_spike_and_two_ramps() {
    let brief = |id, elapsed_seconds| Record {
        elapsed_seconds,
        peak_seconds: elapsed_seconds,
        ..plain(id, 8)
    };
    let scratch = archive([
        killed(brief(1, 3600.0), 4 * GIB, 1.5),
        killed(brief(2, 3600.0), MIB, 3590.0),
        killed(brief(3, 12.0), MIB, 11.5),
    ]);
    let climb = |id| {
        transcript(&scratch, &[&format!("explain {id}")])
            .lines()
            .nth(4)
            .unwrap()
            .to_owned()
    };
    let whole = transcript(&scratch, &["explain 1", "advise 1"]);
    insta::assert_snapshot!(format!("{whole}\n{}\n{}", climb(2), climb(3)));
}

#[test]
fn a_running_and_a_suspended_job() {
    let mut suspended = running(plain(2, 2), 2 * GIB);
    suspended.suspension = Some(Suspension {
        seconds: 600.0,
        is_ongoing: true,
    });
    let scratch = archive([running(plain(1, 2), 2 * GIB), suspended]);
    insta::assert_snapshot!(transcript(&scratch, &["advise 1", "explain 2", "report 2"]));
}

#[test]
fn a_sum_of_rss_near_and_far() {
    let with_rss = |id, peak_mib, rss_mib| {
        let memory = Memory::new(Bounds::exact(peak_mib * MIB), Some(8 * GIB), rss_mib * MIB);
        Record {
            memory,
            job_memory: memory,
            rss_sum_processes: 9,
            ..plain(id, 0)
        }
    };
    let scratch = archive([
        with_rss(1, 100, 103),
        with_rss(2, 4, 10),
        with_rss(3, 1000, 9000),
    ]);
    let all = transcript(&scratch, &["explain 1,2,3"]);
    let lines = all
        .lines()
        .filter(|it| it.starts_with("Peak") || it.contains("RSS"));
    insta::assert_snapshot!(Vec::from_iter(lines).join("\n"));
}

#[test]
fn the_summary() {
    let timed_out = ended(plain(2, 2), State::Timeout, (None, Some(15)));
    let summary = |record| view::summary(&Report::of_runs(vec![record])[0]).join("\n");
    insta::assert_snapshot!([plain(1, 2), timed_out].map(summary).join("\n\n"));
}

fn array() -> Scratch {
    let task = |task_id: u32, mut record: Record| {
        record.job.array = Some(ArrayTask {
            job_id: 20,
            task_id,
        });
        record.job.array_tasks = Some(9);
        record
    };
    archive([
        task(1, plain(21, 1)),
        task(2, killed(plain(22, 8), 4 * GIB, 1.5)),
        task(3, plain(23, 1)),
        task(4, plain(24, 6)),
        task(5, ended(plain(25, 1), State::Timeout, (None, Some(15)))),
        task(6, ended(plain(26, 1), State::Failed, (Some(1), None))),
        task(7, ended(plain(27, 1), State::Failed, (Some(1), None))),
        task(9, plain(20, 1)),
    ])
}

#[test]
fn an_array() {
    insta::assert_snapshot!(transcript(
        &array(),
        &["report 20", "explain 20", "explain 20_[1,3]"]
    ));
}

#[test]
fn an_arrays_json_keeps_the_last_tasks_fields_and_adds_the_array() {
    for command in ["report", "explain"] {
        let json = array().json(&format!("{command} 20 --dir records"));
        assert_eq!(
            (&json["job_id"], &json["outcome"]),
            (&20.into(), &"completed".into())
        );
        let whole = &json["array"];
        let outcomes =
            serde_json::json!({"completed": 4, "failed": 2, "timeout": 1, "kernel_oom": 1});
        assert_eq!(
            (&whole["tasks"], &whole["outcomes"]),
            (&9.into(), &outcomes)
        );
        assert_eq!(
            (&whole["job_id"], &whole["task_id"]),
            (&20.into(), &9.into())
        );
        assert_eq!(whole["rerun_options"][0], "--array=2,5-7");
    }
}

#[test]
fn an_arrays_page_has_the_whole_and_a_task_that_went_wrong() {
    let page = transcript(&array(), &["report 20 --html /dev/stdout"]);
    for part in [
        "<h1>Array 20 (align) has 9 tasks",
        "<pre>sbatch --array=2,5-7",
        "<h1>Job 20_6",
        "exited with code 1",
    ] {
        assert!(page.contains(part), "no {part} in {page}");
    }
}

#[test]
fn a_heterogeneous_job() {
    let component = |offset: u32, step: &str| {
        let mut record = Record {
            step: step.into(),
            ..plain(1, 2)
        };
        record.job.job_id += u64::from(offset);
        record.job.node_count = Some(1);
        record.job.component = Some(Component {
            job_id: 1,
            offset,
            count: 2,
        });
        record
    };
    let scratch = archive([
        component(0, "batch"),
        component(1, "0"),
        component(1, ALLOCATION),
    ]);
    insta::assert_snapshot!(transcript(&scratch, &["explain 1"]));
}

#[test]
fn allocations_with_no_step_and_with_no_end_on_record() {
    let step = |name: &str, id| Record {
        step: name.into(),
        ..plain(id, 2)
    };
    let mut unused = step(ALLOCATION, 1);
    (unused.job.node_count, unused.job_memory) = (
        Some(2),
        Memory {
            limit_bytes: Some(8 * GIB),
            ..Memory::default()
        },
    );
    unused.slurm = Some(SlurmView {
        state: State::Completed,
        allocated_bytes: Some(16 * GIB),
        ..SlurmView::default()
    });
    let scratch = archive([unused, step("0", 2)]);
    insta::assert_snapshot!(transcript(
        &scratch,
        &[
            "report 1",
            "explain 1",
            "advise 1",
            "explain 2",
            "list --group-by name"
        ]
    ));
}
