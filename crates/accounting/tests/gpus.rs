//! A step's GPU figures, from readings whose truth is known.

use steptally_accounting::gpu::{Client, GpuLedger, GpuMessage, GpuReading, GpuSetup, Owner};
use steptally_accounting::observation::ProcessId;
use steptally_core::name::Name;
use steptally_core::record::{Command, Gpu, GpuDevice, GpuFigure, GpuPart, Outcome, Record};
use steptally_core::report::{GpuUse, Report};
use steptally_core::units::{MIB, SECOND_NS};

/// A step with one GPU, which is read once a second.
struct Step {
    ledger: GpuLedger,
    seconds: u64,
    notices: Vec<u64>,
}

impl Step {
    fn new(part: GpuPart) -> Self {
        let device = GpuDevice {
            index: Some(0),
            part,
            ..GpuDevice::default()
        };
        let setup = GpuSetup {
            allocated: vec![device],
            idle_notice_ns: Some(60 * SECOND_NS),
        };
        Self {
            ledger: GpuLedger::new(&setup, 0),
            seconds: 0,
            notices: Vec::new(),
        }
    }

    fn run(&mut self, seconds: u64, device: Option<f64>, clients: &[Client]) -> &mut Self {
        for _ in 0..seconds {
            self.seconds += 1;
            let reading = GpuReading {
                utilization: device,
                memory_bytes: Some(9999 * MIB),
                clients: clients.into(),
                ..GpuReading::default()
            };
            let told = self.ledger.take(&GpuMessage::Readings {
                at_ns: self.seconds * SECOND_NS,
                cpu_ns: 0,
                readings: vec![reading],
            });
            self.notices.extend(told.map(|_| self.seconds));
        }
        self
    }

    fn gpu(&self) -> Gpu {
        self.ledger.figures(false).remove(0)
    }

    fn report(&self) -> Report {
        let record = Record {
            elapsed_seconds: self.seconds as f64,
            node: "n1".into(),
            outcome: Outcome::Completed,
            gpus: vec![self.gpu()],
            ..Record::default()
        };
        Report::of_runs(vec![record]).remove(0)
    }

    fn used(&self) -> GpuUse {
        self.report().gpus.remove(0)
    }

    /// Its mean use, and its peak in MiB.
    fn figures(&self) -> (Option<f64>, Option<u64>) {
        let gpu = self.used();
        (
            gpu.mean_utilization,
            gpu.peak_memory_bytes.map(|it| it / MIB),
        )
    }
}

fn client(owner: Owner, mib: u64, utilization: Option<f64>) -> Client {
    Client {
        process: None,
        owner,
        is_live: true,
        utilization,
        memory_bytes: Some(mib * MIB),
    }
}

fn own(pid: u32, name: &str, mib: u64, share: f64) -> Client {
    let id = ProcessId {
        pid,
        start_ticks: 1,
    };
    Client {
        process: Some((id, Name::new(name.as_bytes()))),
        ..client(Owner::Step, mib, Some(share))
    }
}

#[test]
fn a_dead_process_leaves_the_memory_and_keeps_its_time() {
    let (first, second) = (own(1, "first", 4000, 0.5), own(2, "second", 3000, 0.2));
    // The driver still lists it.
    let dead = Client {
        is_live: false,
        utilization: Some(0.0),
        ..first
    };
    let mut step = Step::new(GpuPart::Whole);
    step.run(10, Some(0.5), &[first])
        .run(10, Some(0.2), &[dead, second]);
    assert_eq!(step.figures(), (Some(0.35), Some(4000)));
    let running = step.ledger.figures(true).remove(0);
    let rows = (running.processes.iter()).map(|it| {
        (
            it.pid,
            it.busy_seconds,
            it.now.and_then(|it| it.memory_bytes),
        )
    });
    assert_eq!(
        Vec::from_iter(rows),
        [(2, Some(2.0), Some(3000 * MIB)), (1, Some(5.0), None)]
    );
}

#[test]
fn a_hundred_thousand_processes_keep_their_time_in_a_small_record() {
    let mut step = Step::new(GpuPart::Whole);
    for pid in 0..100_000 {
        step.run(
            1,
            Some(0.5),
            &[own(pid, &format!("p{}", pid % 100), 100, 0.5)],
        );
    }
    let gpu = step.gpu();
    assert_eq!(gpu.commands.iter().map(|it| it.count).sum::<u64>(), 100_000);
    assert_eq!(gpu.busy_seconds, Some(50_000.0));
    assert!(serde_json::to_string(&gpu).unwrap().len() < 4000);
}

#[test]
fn a_process_that_the_driver_names_again_after_its_end_counts_once() {
    let mut step = Step::new(GpuPart::Whole);
    for pid in 0..100 {
        let live = own(pid, "short", 100, 1.0 / f64::from(pid + 1));
        let dead = Client {
            is_live: false,
            ..live
        };
        step.run(1, live.utilization, &[live])
            .run(1, Some(0.0), &[])
            .run(1, Some(0.0), &[dead]);
    }
    assert_eq!(step.gpu().commands[0].count, 100);
}

#[test]
fn alone_it_has_the_devices_use_and_its_processes_share_that() {
    let clients = [own(1, "a", 100, 0.3), own(2, "b", 100, 0.1)];
    let mut step = Step::new(GpuPart::Whole);
    step.run(10, Some(0.8), &clients).run(10, Some(0.4), &[]);
    assert_eq!(step.figures(), (Some(0.6), Some(200)));
    let commands = step.gpu().commands;
    let times = Vec::from_iter(
        commands
            .iter()
            .map(|it| (it.name.as_str(), it.busy_seconds)),
    );
    assert_eq!(
        times,
        [
            ("a", Some(6.0)),
            ("b", Some(2.0)),
            (Command::UNSEEN, Some(4.0))
        ]
    );
}

#[test]
fn other_steps_count_for_the_job_and_other_jobs_do_not() {
    let clients = [
        own(1, "a", 100, 0.1),
        client(Owner::Job, 200, Some(0.2)),
        client(Owner::Other, 400, Some(0.4)),
    ];
    let mut step = Step::new(GpuPart::Shard);
    step.run(10, Some(0.7), &clients).run(10, Some(0.9), &[]);
    assert_eq!(step.figures(), (Some(0.15), Some(300)));
    let (gpu, used) = (step.gpu(), step.used());
    assert_eq!(
        (gpu.busy_seconds, gpu.peak_memory_bytes),
        (Some(1.0), Some(100 * MIB))
    );
    assert!(used.is_shared && used.whole_device.is_empty());
}

#[test]
fn a_figure_that_cannot_be_divided_is_the_devices_and_says_so() {
    let unshown = Client {
        utilization: None,
        memory_bytes: None,
        ..own(1, "a", 0, 0.0)
    };
    let mut step = Step::new(GpuPart::Shard);
    step.run(10, Some(0.9), &[unshown, client(Owner::Other, 400, None)]);
    assert_eq!(step.figures(), (Some(0.9), Some(9999)));
    assert_eq!(
        step.used().whole_device,
        [GpuFigure::Utilization, GpuFigure::Memory]
    );
}

#[test]
fn a_gpu_is_unopened_only_if_nothing_on_it_may_be_the_jobs() {
    for (owner, was_opened, figures) in [
        (Owner::Other, Some(false), (Some(0.0), Some(0))),
        (Owner::Unknown, None, (Some(0.5), Some(700))),
    ] {
        let mut step = Step::new(GpuPart::Whole);
        step.run(100, Some(0.5), &[client(owner, 700, Some(0.5))]);
        assert_eq!(
            (step.used().was_opened, step.figures()),
            (was_opened, figures)
        );
        assert_eq!(step.notices.is_empty(), owner == Owner::Unknown);
    }
    // The previous job's last second.
    let mut step = Step::new(GpuPart::Whole);
    step.run(1, Some(0.5), &[]).run(100, Some(0.0), &[]);
    assert_eq!(
        (step.used().was_opened, step.figures()),
        (Some(false), (Some(0.0), Some(0)))
    );
}

#[test]
fn a_slice_with_no_figure_for_use_has_none_and_is_idle_only_when_empty() {
    let unshown = Client {
        utilization: None,
        ..own(1, "a", 500, 0.0)
    };
    let mut step = Step::new(GpuPart::Slice);
    step.run(100, None, &[unshown]).run(100, None, &[]);
    assert_eq!(
        (step.figures(), &step.notices[..]),
        ((None, Some(500)), &[160][..])
    );
    assert_eq!(step.gpu().busy_seconds, None);
}

#[test]
fn time_with_no_reading_is_neither_busy_nor_idle() {
    let mut step = Step::new(GpuPart::Whole);
    step.run(50, Some(0.0), &[]);
    step.seconds += 500;
    step.run(50, Some(0.8), &[own(1, "a", 100, 0.8)]);
    assert_eq!(
        (step.figures().0, step.used().measured_seconds),
        (Some(0.4), 100.0)
    );
    assert!(step.notices.is_empty());
    assert!(
        step.report()
            .notes
            .iter()
            .any(|it| it.contains("could be read for only"))
    );
}

#[test]
fn the_job_is_told_once_of_one_unbroken_idle_time() {
    let (working, resting) = ([own(1, "a", 100, 0.01)], [own(1, "a", 100, 0.0)]);
    let mut step = Step::new(GpuPart::Whole);
    for idle_seconds in [59, 70, 500] {
        step.run(idle_seconds, Some(0.0), &resting)
            .run(1, Some(0.01), &working);
    }
    assert_eq!(step.notices, [120]);
}

#[test]
fn gpus_that_stop_a_reading_apart_are_told_of_together() {
    let setup = GpuSetup {
        allocated: vec![GpuDevice::default(); 3],
        idle_notice_ns: Some(60 * SECOND_NS),
    };
    let mut ledger = GpuLedger::new(&setup, 0);
    let told = (1..100).find_map(|second| {
        let reading = |(slot, last_second)| {
            let share = if second <= last_second { 0.9 } else { 0.0 };
            GpuReading {
                slot,
                utilization: Some(share),
                clients: vec![own(1, "a", 100, share)],
                ..GpuReading::default()
            }
        };
        ledger.take(&GpuMessage::Readings {
            at_ns: second * SECOND_NS,
            cpu_ns: 0,
            readings: [10, 11, 65].into_iter().enumerate().map(reading).collect(),
        })
    });
    assert_eq!(told.map(|it| (it.count, it.seconds)), Some((2, 59.0)));
}
