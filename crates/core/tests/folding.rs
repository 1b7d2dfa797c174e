//! A job that is folded a node at a time has the figures of one that is held whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use steptally_core::advice::{Advice, Run};
use steptally_core::bounds::Bounds;
use steptally_core::finding::findings;
use steptally_core::record::{
    ALLOCATION, Command, Cpu, FORMAT, Io, Job, Memory, Origin, Outcome, Point, Record, SlurmView,
    State, Suspension, Task, Waiting,
};
use steptally_core::report::{Detail, NodeRecords, Report, TooHeavy};
use steptally_core::units::{GIB, MIB};
use steptally_core::view;

const NODES: u64 = 12;
const STEPS: u64 = 30;
const STEP_MS: u64 = 20_000;

#[derive(Debug)]
struct InMemory(Vec<Record>, u64);

impl NodeRecords for InMemory {
    fn each_node(
        &self,
        detail: Detail,
        each: &mut dyn FnMut(Vec<Record>) -> Result<(), TooHeavy>,
    ) -> Result<(), TooHeavy> {
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        for record in &self.0 {
            nodes.entry(&record.node).or_default().push(match detail {
                Detail::Outline => Record::outline_from_line(record.to_line().as_bytes()).unwrap(),
                Detail::Whole => record.clone(),
            });
        }
        nodes.into_values().try_for_each(each)
    }

    fn memory_bytes(&self) -> u64 {
        self.1
    }
}

fn folded(records: &[Record]) -> Vec<Report> {
    Report::of_large_job(Arc::new(InMemory(records.to_vec(), GIB))).unwrap()
}

/// Its figures differ from all its neighbours', in no order.
fn record(step: &str, node: u64, started_ms: u64, seconds: f64) -> Record {
    let mixed = (started_ms / 1000 * 131 + node * 7919).pow(2) % 1009;
    let peak_bytes = (100 + mixed) * MIB;
    let memory = Memory::new(Bounds::exact(peak_bytes), Some(8 * GIB), peak_bytes + MIB);
    let cpu = Cpu {
        user_seconds: (5000 + mixed * 11 % 997) as f64 / 1000.0,
        system_seconds: 0.25,
    };
    Record {
        format: FORMAT,
        job: Job {
            job_id: 1,
            node_count: Some(NODES as u32),
            cpus: Some(4 * NODES as u32),
            ..Job::default()
        },
        step: step.into(),
        node: format!("n{node}"),
        node_count: if step == "batch" { 1 } else { NODES as u32 },
        cpus: Some(4),
        started_ms: started_ms + mixed % 50,
        elapsed_seconds: seconds,
        outcome: Outcome::Completed,
        memory,
        job_memory: memory,
        cpu,
        io: Io {
            read_bytes: mixed,
            write_bytes: 1,
        },
        tasks: vec![Task {
            task: node as u32,
            cpu,
            largest_bytes: peak_bytes,
            exit_code: Some(0),
            ..Task::default()
        }],
        commands: vec![Command {
            name: format!("program{}", mixed % 5),
            count: 2,
            cpu,
            largest_bytes: peak_bytes,
            ..Command::default()
        }],
        timeline: Vec::from_iter([0.5, 1.0].map(|share| Point {
            seconds: seconds * share,
            memory_bytes: peak_bytes,
            cpu_seconds: cpu.total_seconds() * share,
            ..Point::default()
        })),
        waiting: Waiting {
            cpu_wait_seconds: Some(0.25),
            blocked_seconds: Some(0.5),
            storage_read_bytes: Some(mixed),
            storage_write_bytes: Some(3),
            ..Waiting::default()
        },
        ..Record::default()
    }
}

fn steps_from(start_ms: u64) -> Vec<Record> {
    let on_nodes = |step: u64| {
        let started_ms = start_ms + 1000 + step * STEP_MS;
        (0..NODES).map(move |node| record(&step.to_string(), node, started_ms, 18.0))
    };
    (0..STEPS).flat_map(on_nodes).collect()
}

fn script_from(start_ms: u64) -> Vec<Record> {
    let seconds = ((STEPS + 1) * STEP_MS / 1000) as f64;
    let externs = (0..NODES).map(|node| record("extern", node, start_ms, seconds));
    let script = record("batch", 3, start_ms, seconds);
    externs
        .chain([script])
        .chain(steps_from(start_ms))
        .collect()
}

fn kill(record: &mut Record) {
    let event = json!({
        "seconds": 9, "kind": "over_limit", "scope": "job", "limit_bytes": 8 * GIB,
        "used_bytes": 9 * GIB, "killed": true, "scene": {},
    });
    record.events = vec![serde_json::from_value(event).unwrap()];
    record.outcome = Outcome::OverLimit;
}

fn figures(report: &Report) -> Value {
    let mut all = json!(report);
    for (json, step) in (all["steps"].as_array_mut().unwrap().iter_mut()).zip(&report.steps) {
        json["nodes"] = json!(step.nodes_heard());
    }
    let notes = report.notes.iter();
    all["notes"] = json!(Vec::from_iter(notes.filter(|it| !it.contains("is large"))));
    let mut commands = BTreeMap::<_, (u64, u64, Cpu)>::new();
    for it in report.commands() {
        let (count, largest, cpu) = commands.entry(&it.name).or_default();
        (*count, *largest) = (*count + it.count, it.largest_bytes.max(*largest));
        *cpu = [*cpu, it.cpu].into_iter().sum();
    }
    let blocked: f64 = report.waiting().filter_map(|it| it.blocked_seconds).sum();
    json!({
        "report": all,
        "nodes": report.nodes(),
        "heard": report.nodes_heard(),
        "commands": commands,
        "blocked": blocked,
        "heaviest": report.heaviest(),
        "series": format!("{:?}", view::series(report, 20)),
        "ranks": [view::heaviest_rank(report), view::busiest_rank(report)],
        "ending": (view::ending(report), view::exit_status(report)),
        "storage": view::storage_bytes(report),
        "options": Advice::of(&[Run::of(report)]).unwrap().options(),
        "verdicts": view::verdicts(report),
        "findings": findings(report),
    })
}

fn assert_same(records: &[Record], runs: usize) {
    let (whole, folded) = (Report::of_runs(records.to_vec()), folded(records));
    assert_eq!((whole.len(), folded.len()), (runs, runs));
    for (whole, folded) in whole.iter().zip(&folded) {
        assert_eq!(figures(folded), figures(whole));
        let mut again = Vec::new();
        let source = folded.folded.as_ref().unwrap();
        source.each_record(|it| again.push(it)).unwrap();
        assert_eq!(again.len(), whole.records().count());
        assert!(whole.records().all(|it| again.contains(it)));
        for step in ["7", "batch", "no such step"] {
            let alone = |it: &Report| it.of_step(step).as_ref().map(figures);
            assert_eq!(alone(folded), alone(whole), "step {step}");
        }
    }
}

#[test]
fn a_script_with_kills_failures_gaps_and_old_checkpoints() {
    let mut records = script_from(0);
    kill(&mut records[100]);
    kill(&mut records[217]);
    records[150].outcome = Outcome::Interrupted;
    records[151].shared_left_bytes = Some(GIB);
    records[163].suspension = Some(Suspension {
        seconds: 7.0,
        is_ongoing: false,
    });
    records[170].slurm = Some(SlurmView {
        state: State::Preempted,
        ..SlurmView::default()
    });
    records[171].job.node_list = Some("n[0-11]".into());
    records.remove(200);
    let earlier = |it: &Record| Record {
        outcome: Outcome::Running,
        elapsed_seconds: 1.0,
        ..it.clone()
    };
    records.extend(Vec::from_iter(records[50..90].iter().map(earlier)));
    assert_same(&records, 1);
    assert_eq!(folded(&records)[0].state, State::Preempted);
}

#[test]
fn gpus_have_the_same_totals() {
    let mut records = script_from(0);
    for record in records.iter_mut().filter(|it| it.step != "extern") {
        let share = record.io.read_bytes as f64 / 1009.0;
        let timeline = [(9.0, share), (record.elapsed_seconds, 0.5)].map(|(seconds, share)| {
            json!({ "seconds": seconds, "utilization": share, "memory_bytes": record.memory.peak_bytes })
        });
        let gpu = json!([{ "device": { "index": 0 }, "was_opened": true, "timeline": timeline }]);
        record.gpus = serde_json::from_value(gpu).unwrap();
    }
    let (whole, folded) = (&Report::of_runs(records.clone())[0], &folded(&records)[0]);
    assert!(folded.folded.is_some() && folded.gpus.len() == NODES as usize);
    for (whole, folded) in whole.gpus.iter().zip(&folded.gpus) {
        assert_eq!(whole.peak_memory_bytes, folded.peak_memory_bytes);
        assert!(
            (whole.mean_utilization.unwrap() - folded.mean_utilization.unwrap()).abs() < 0.0003
        );
    }
}

#[test]
fn a_requeued_job_and_an_id_that_came_round_again() {
    const DAY_MS: u64 = 86_400_000;
    assert_same(&[script_from(0), script_from(DAY_MS)].concat(), 2);
    let without_scripts = [steps_from(0), steps_from(DAY_MS), steps_from(2 * DAY_MS)];
    assert_same(&without_scripts.concat(), 3);
    assert_same(&[script_from(0), steps_from(DAY_MS)].concat(), 2);
}

#[test]
fn steps_that_failed_on_more_nodes_than_are_kept_for_that() {
    let mut records = steps_from(0);
    // The first records that did not complete are of other steps than those that `explain` names.
    for (index, record) in records.iter_mut().enumerate() {
        record.tasks[0].exit_code = Some(1 + index as u8 % 7);
        record.outcome = match index as u64 / NODES {
            ..20 => Outcome::Cancelled,
            _ => Outcome::Failed,
        };
    }
    records.push(record("batch", 3, 0, 700.0));
    assert_same(&records, 1);
    let said = view::ending(&folded(&records)[0]).concat();
    assert_eq!(
        said.matches("11 other tasks failed too").count(),
        3,
        "{said}"
    );
}

#[test]
fn an_allocation_with_no_script() {
    let allocation = Record {
        node: ALLOCATION.into(),
        outcome: Outcome::Timeout,
        ..record(ALLOCATION, 0, 0, 3600.0)
    };
    assert_same(&[steps_from(0), vec![allocation]].concat(), 1);
}

#[test]
fn ranks_of_steptally_run_alone_and_beside_the_plugin() {
    let ranks = |record: Record| {
        [0, 100].map(|rank| {
            let mut record = record.clone();
            record.origin = Origin::Run;
            record.tasks[0].task += rank;
            record.memory.peak_bytes += u64::from(rank);
            record
        })
    };
    let own = Vec::from_iter(steps_from(0).into_iter().flat_map(ranks));
    assert_same(&own, 1);
    assert_same(&[own, script_from(0)].concat(), 1);
}

#[test]
fn a_farm_of_steps_on_one_node_each() {
    let one = |step: u64| Record {
        node_count: 1,
        ..record(&step.to_string(), step % NODES, step * 1000, 18.0)
    };
    assert_same(&Vec::from_iter((0..200).map(one)), 1);
}

#[test]
fn one_node_is_never_folded() {
    let mut records = script_from(0);
    records.retain(|it| it.node == "n3");
    let report = folded(&records).remove(0);
    assert!(report.folded.is_none());
    assert_eq!(json!(report), json!(Report::of_runs(records)[0]));
}

#[test]
fn what_is_kept_grows_with_steps_plus_nodes() {
    let report = folded(&script_from(0)).remove(0);
    let most = 2 * STEPS + 6 * NODES + 10;
    assert!(report.records().count() as u64 <= most);
    assert!(report.notes.concat().contains("all 373 records"));
}

#[test]
fn kills_that_are_not_all_explained_are_counted() {
    let mut records = steps_from(0);
    records.iter_mut().for_each(kill);
    let report = folded(&records).remove(0);
    let explained = view::verdicts(&report).len();
    let note = format!("360 records tell of a memory limit that was reached, and {explained} of");
    assert!(explained < 360 && report.notes.concat().contains(&note));
}

#[test]
fn a_job_that_would_pass_the_memory_limit_is_refused() {
    let source = Arc::new(InMemory(script_from(0), 100_000));
    assert_eq!(Report::of_large_job(source).unwrap_err(), TooHeavy);
}

#[test]
fn advice_sees_a_need_that_only_one_light_record_shows() {
    let mut records = script_from(0);
    let light = records
        .iter_mut()
        .skip(50)
        .min_by_key(|it| it.memory.peak_bytes);
    light.unwrap().with_kernel_peak_bytes = 6 * GIB;
    let advice = |it: &Report| Advice::of(&[Run::of(it)]).unwrap();
    let advice = advice(&folded(&records)[0]);
    assert!(advice.need_bytes >= 6 * GIB);
    assert!(advice.warnings.concat().contains("too many records"));
}
