//! What the tracker asks the sampler to do, input by input.

use steptally_accounting::action::Action;
use steptally_accounting::count::Count;
use steptally_accounting::input::{CountResult, EnclosingCgroup, Input, Setup, Surroundings};
use steptally_accounting::limit_check::LimitCheck;
use steptally_accounting::observation::*;
use steptally_accounting::tracker::Tracker;
use steptally_accounting::usage::Usage;
use steptally_accounting::warning::Warning;
use steptally_core::limit::{Enforce, Limits, Policy, Scope};
use steptally_core::name::Name;
use steptally_core::record::{Command, EventKind, Process, ProofMethod, Record};
use steptally_core::units::{MIB, SECOND_NS};

const HOST: u32 = 1;

fn id(pid: u32) -> ProcessId {
    ProcessId {
        pid,
        start_ticks: 1,
    }
}

fn process(pid: u32, parent_pid: u32, name: &str, mib: u64) -> Reading {
    let footprint = Footprint {
        anon_bytes: mib * MIB,
        high_water_bytes: mib * MIB,
        ..Footprint::default()
    };
    Reading {
        id: id(pid),
        parent_pid,
        task: 0,
        name: Name::new(name.as_bytes()),
        state: ProcessState::Owner(AddressSpace {
            exec_id: ExecId(pid.into()),
            forked: false,
            footprint,
        }),
        own: Usage {
            faults: mib * 256,
            ..Usage::default()
        },
        reaped: Usage::default(),
        gauges: Default::default(),
    }
}

/// A step under `enforce=kill` and a limit of 100 MiB, with a warning at half of that.
struct Step {
    tracker: Tracker,
    now_ns: u64,
    node_kills: u64,
}

impl Step {
    fn new(surroundings: Surroundings) -> Self {
        let mut tracker = Tracker::new(Setup {
            started_ns: 0,
            pages: PageSizes {
                base_bytes: 4096,
                huge_bytes: 2 * MIB,
            },
            interval_ns: SECOND_NS,
            cpus: 1,
            cgroup_error_bytes: 0,
            policy: Policy {
                enforce: Enforce::Kill,
                ..Policy::default()
            },
            limits: Limits {
                step_bytes: Some(100 * MIB),
                job_bytes: None,
            },
            warning: Some(Warning {
                signal: 10,
                share: 0.5,
            }),
        });
        tracker.step(&Input::Began(surroundings));
        Self {
            tracker,
            now_ns: 0,
            node_kills: 0,
        }
    }

    fn take(&mut self, sample: Sample) -> Vec<Action> {
        self.now_ns += SECOND_NS;
        self.tracker.step(&Input::Sample(Sample {
            began_ns: self.now_ns - 1,
            at_ns: self.now_ns,
            is_thorough: self.tracker.has_killed(),
            node: Some(NodeCounters {
                oom_kills: self.node_kills,
                ..NodeCounters::default()
            }),
            ..sample
        }))
    }

    fn see(&mut self, readings: &[Reading]) -> Vec<Action> {
        self.take(Sample {
            readings: readings.into(),
            ..Sample::default()
        })
    }

    /// A count finds this much.
    fn count(&mut self, mib: u64) -> Vec<Action> {
        self.tracker.step(&Input::Counted(CountResult {
            began_ns: self.now_ns,
            at_ns: self.now_ns,
            count: Count {
                is_by_frames: true,
                private_bytes: mib * MIB,
                private_max_bytes: Some(mib * MIB),
                ..Count::default()
            },
            ..CountResult::default()
        }))
    }

    fn record(&self) -> Record {
        let mut record = Record::default();
        self.tracker.fill(&mut record, false);
        record
    }

    /// Process 3 dies as the node's count of kills rises, and the kernel then says this.
    fn after_node_kill(mut self, evidence: OomEvidence) -> Option<(Scope, u64, Vec<u32>)> {
        // The sampler takes its first sample while the task is still held.
        self.see(&[]);
        self.see(&[process(2, HOST, "sh", 1), process(3, 2, "hog", 40)]);
        self.node_kills += 1;
        assert_eq!(
            self.take(Sample {
                gone: vec![id(3)],
                ..Sample::default()
            }),
            []
        );
        let asked = Action::ReadOomEvidence {
            known_kills: 0,
            pids: vec![2, 3],
        };
        assert_eq!(self.see(&[]), [asked]);
        match self.tracker.step(&Input::OomEvidence(evidence)).pop()? {
            Action::Announce(event) => match event.what {
                EventKind::KernelOom {
                    scope,
                    kills,
                    victims,
                    ..
                } => Some((scope, kills, victims.iter().map(|it| it.pid).collect())),
                other => panic!("{other:?}"),
            },
            other => panic!("{other:?}"),
        }
    }
}

fn killed(actions: &[Action]) -> Option<Vec<u32>> {
    actions.iter().find_map(|action| match action {
        Action::Kill(ids) => Some(ids.iter().map(|it| it.pid).collect()),
        _ => None,
    })
}

fn over_the_limit() -> [Reading; 2] {
    [process(2, HOST, "sh", 1), process(3, 2, "hog", 200)]
}

#[test]
fn a_kill_takes_parents_first_and_comes_before_its_announcement() {
    let mut step = Step::new(Surroundings::default());
    assert_eq!(killed(&step.see(&over_the_limit())), None);
    assert_eq!(killed(&step.see(&[])), None);
    let actions = step.count(201);
    assert!(
        matches!(actions[..], [Action::Kill(_), Action::Announce(_), ..]),
        "{actions:?}"
    );
    assert_eq!(killed(&actions), Some(vec![2, 3]));
    assert_eq!(step.record().proof, Some(ProofMethod::PageFrames));
}

#[test]
fn the_last_sample_of_a_killed_step_kills_what_was_forked_meanwhile() {
    let mut step = Step::new(Surroundings::default());
    step.see(&over_the_limit());
    step.count(201);
    step.tracker.step(&Input::StopEnforcing);
    let last = Sample {
        is_last: true,
        readings: vec![process(4, 3, "late", 1)],
        gone: vec![id(2), id(3)],
        ..Sample::default()
    };
    assert_eq!(killed(&step.take(last)), Some(vec![4]));
}

#[test]
fn the_extern_steps_own_sleep_is_spared() {
    let mut step = Step::new(Surroundings {
        spared_parent_pid: Some(HOST),
        ..Surroundings::default()
    });
    step.see(&over_the_limit());
    assert_eq!(killed(&step.count(201)), Some(vec![3]));
}

#[test]
fn nothing_is_killed_where_the_kernel_enforces_or_once_the_tasks_have_ended() {
    let by_kernel = Step::new(Surroundings {
        kernel_enforces: true,
        ..Surroundings::default()
    });
    let mut ended = Step::new(Surroundings::default());
    ended.tracker.step(&Input::TaskStarted(over_the_limit()[0]));
    ended.tracker.step(&Input::TaskEnded {
        task: 0,
        exit: Exit::Code(0),
    });
    for mut step in [by_kernel, ended] {
        for _ in 0..3 {
            assert_eq!(killed(&step.see(&over_the_limit())), None);
            assert_eq!(killed(&step.count(201)), None);
        }
        assert_eq!(
            killed(&step.take(Sample {
                is_last: true,
                ..Sample::default()
            })),
            None
        );
    }
}

#[test]
fn a_count_that_acquits_corrects_the_figures_and_is_noted() {
    let mut step = Step::new(Surroundings::default());
    let hold = vec![id(3), id(2)];
    assert!(
        step.see(&over_the_limit())
            .contains(&Action::Count { hold })
    );
    assert_eq!(killed(&step.count(80)), None);
    assert_eq!(step.see(&[]), []);
    let record = step.record();
    let (memory, acquittal) = (record.memory, record.acquittals[0]);
    assert_eq!(
        (memory.peak_min_bytes, memory.peak_bytes),
        (80 * MIB, 80 * MIB)
    );
    assert_eq!(record.with_kernel_peak_bytes, 80 * MIB);
    assert!(record.timeline.iter().all(|it| it.memory_bytes <= 80 * MIB));
    assert_eq!(
        (acquittal.estimated_bytes, acquittal.counted_bytes),
        (201 * MIB, 80 * MIB)
    );
}

#[test]
fn growth_before_a_count_is_not_added_to_what_it_found() {
    let hog = |mib| process(2, HOST, "hog", mib);
    let mut step = Step::new(Surroundings::default());
    step.take(Sample {
        readings: vec![hog(90)],
        duration_ns: SECOND_NS / 100,
        ..Sample::default()
    });
    let actions = step.tracker.step(&Input::LimitCheck(LimitCheck {
        began_ns: step.now_ns,
        at_ns: step.now_ns,
        anon_bytes: vec![(id(2), 120 * MIB)],
        ..LimitCheck::default()
    }));
    assert!(actions.iter().any(|it| matches!(it, Action::Count { .. })));
    // It gains 3 MiB more before it stops, and 60 of the 123 turn out to be given back.
    step.count(63);
    step.see(&[hog(123)]);
    step.see(&[hog(153)]);
    let memory = step.record().memory;
    assert_eq!(
        (memory.peak_min_bytes / MIB, memory.peak_bytes / MIB),
        (93, 96)
    );
}

#[test]
fn idle_processes_are_held_only_beside_a_crowd_that_grows() {
    const IDLE: u32 = 2;
    let held_with = |growing: u32| {
        let workers = (0..growing).map(|it| process(3 + it, IDLE, "worker", 20));
        let all: Vec<_> = (workers.chain([process(IDLE, HOST, "sh", 0)])).collect();
        let mut actions = Step::new(Surroundings::default()).see(&all).into_iter();
        actions.find_map(|it| match it {
            Action::Count { hold } => Some((hold.len(), hold.iter().position(|it| it.pid == IDLE))),
            _ => None,
        })
    };
    assert_eq!(held_with(8), Some((8, None)));
    assert_eq!(held_with(9), Some((10, Some(9))));
}

fn cgroup_with(listed_mib: u64) -> Option<CgroupMemory> {
    Some(CgroupMemory {
        anon_bytes: 201 * MIB,
        unreclaimable_bytes: listed_mib * MIB,
        usage_bytes: Some(201 * MIB),
        ..CgroupMemory::default()
    })
}

#[test]
fn with_a_cgroup_its_reading_alone_kills_also_between_samples() {
    let mut step = Step::new(Surroundings::default());
    for _ in 0..3 {
        let sample = Sample {
            readings: over_the_limit().into(),
            cgroup: cgroup_with(100),
            ..Sample::default()
        };
        assert_eq!(killed(&step.take(sample)), None);
    }
    let check = LimitCheck {
        began_ns: step.now_ns,
        at_ns: step.now_ns,
        cgroup: cgroup_with(101),
        ..LimitCheck::default()
    };
    assert!(killed(&step.tracker.step(&Input::LimitCheck(check))).is_some());
    assert_eq!(step.record().proof, Some(ProofMethod::Cgroup));
}

#[test]
fn a_kill_reaches_a_growing_process_and_its_ancestors_before_the_idle_crowd() {
    let mut step = Step::new(Surroundings::default());
    let crowd = [(2, HOST, 0), (3, 2, 0), (4, 2, 0), (5, 4, 200)];
    step.see(&crowd.map(|(pid, parent_pid, mib)| process(pid, parent_pid, "crowd", mib)));
    assert_eq!(killed(&step.count(200)), Some(vec![2, 4, 5, 3]));
}

#[test]
fn the_warning_is_sent_once_and_not_to_srun() {
    let mut step = Step::new(Surroundings::default());
    assert_eq!(
        step.see(&[process(2, HOST, "srun", 1), process(3, 2, "solver", 48)]),
        []
    );
    assert_eq!(
        step.see(&[process(3, 2, "solver", 49)]),
        [
            Action::Warn {
                signal: 10,
                processes: vec![id(3)]
            },
            Action::Note(EventKind::Signalled {
                signal: 10,
                used_bytes: 50 * MIB
            })
        ]
    );
    assert_eq!(step.see(&[process(3, 2, "solver", 90)]), []);
}

#[test]
fn a_kill_for_a_full_node_counts_only_if_the_log_names_one_of_ours() {
    let logged = |pid| OomEvidence {
        logged: vec![LoggedKill {
            sequence: 1,
            at_ns: 0,
            by_cgroup: false,
            victim: Process {
                pid,
                ..Process::default()
            },
        }],
        ..OomEvidence::default()
    };
    let verdict = |evidence| Step::new(Surroundings::default()).after_node_kill(evidence);
    assert_eq!(verdict(logged(3)), Some((Scope::Node, 1, vec![3])));
    assert_eq!(verdict(logged(77)), None);
    assert_eq!(verdict(OomEvidence::default()), None);
}

#[test]
fn with_no_log_the_cgroups_count_names_the_largest_that_died() {
    let memory_cgroup = Some(EnclosingCgroup {
        is_steps_own: true,
        oom_kills: Some(0),
    });
    let verdict = |kills| {
        Step::new(Surroundings {
            memory_cgroup,
            ..Surroundings::default()
        })
        .after_node_kill(OomEvidence {
            cgroup_kills: Some(kills),
            reached_limit: Some((Scope::Job, 40 * MIB)),
            ..OomEvidence::default()
        })
    };
    assert_eq!(verdict(1), Some((Scope::Job, 1, vec![3])));
    assert_eq!(verdict(0), None);
}

#[test]
fn a_victim_that_is_slow_to_die_is_waited_for_and_named() {
    let mut step = Step::new(Surroundings {
        memory_cgroup: Some(EnclosingCgroup {
            is_steps_own: true,
            oom_kills: Some(0),
        }),
        ..Surroundings::default()
    });
    step.see(&[]);
    step.see(&[process(2, HOST, "sh", 1), process(3, 2, "java", 40)]);
    step.node_kills += 1;
    step.see(&[]);
    let mut evidence_after = |gone| {
        // A tenth of a second passes.
        step.now_ns -= SECOND_NS / 10 * 9;
        let asked = step.take(Sample {
            gone,
            ..Sample::default()
        });
        assert!(
            matches!(asked[..], [Action::ReadOomEvidence { known_kills: 0, .. }]),
            "{asked:?}"
        );
        step.tracker.step(&Input::OomEvidence(OomEvidence {
            cgroup_kills: Some(1),
            ..OomEvidence::default()
        }))
    };
    assert_eq!(evidence_after(Vec::new()), []);
    let told = format!("{:?}", evidence_after(vec![id(3)]));
    assert!(told.contains(r#"victims: [Process { pid: 3"#), "{told}");
}

#[test]
fn a_cgroup_is_read_for_the_peak_while_samples_wait_also_with_no_limit_to_watch() {
    let holding = |mib| CgroupMemory {
        anon_bytes: mib * MIB,
        unreclaimable_bytes: mib * MIB,
        ..CgroupMemory::default()
    };
    let mut step = Step::new(Surroundings::default());
    step.tracker.step(&Input::LimitsChanged(Limits::default()));
    step.take(Sample {
        readings: vec![process(2, HOST, "hog", 10)],
        cgroup: Some(holding(10)),
        ..Sample::default()
    });
    let next_ns = |actions: Vec<Action>| match actions.last() {
        Some(Action::CheckLimit(next)) => next.at_ns,
        _ => panic!("{actions:?}"),
    };
    let at_ns = next_ns(step.tracker.step(&Input::LookEnded {
        cost_ns: 10 * SECOND_NS,
        has_alarm: true,
    }));
    let later_ns = next_ns(step.tracker.step(&Input::LimitCheck(LimitCheck {
        began_ns: at_ns,
        at_ns,
        cgroup: Some(holding(80)),
        anon_bytes: Vec::new(),
        ..LimitCheck::default()
    })));
    assert!(later_ns < step.now_ns + 3 * SECOND_NS);
    assert_eq!(step.record().memory.peak_bytes, 80 * MIB);
}

/// A step with no cgroup, whose samples take 100 ms.
impl Step {
    fn see_slowly(&mut self, mib: u64) -> Vec<Action> {
        let mut actions = self.take(Sample {
            duration_ns: SECOND_NS / 10,
            readings: vec![process(2, HOST, "hog", mib)],
            ..Sample::default()
        });
        actions.extend(self.tracker.step(&Input::LookEnded {
            cost_ns: SECOND_NS / 10,
            has_alarm: true,
        }));
        actions
    }

    /// Whether a check that finds this much, 10 ms later, calls for a count.
    fn counts_after_check(&mut self, mib: u64) -> bool {
        self.now_ns += SECOND_NS / 100;
        let actions = self.tracker.step(&Input::LimitCheck(LimitCheck {
            began_ns: self.now_ns,
            at_ns: self.now_ns,
            cgroup: None,
            anon_bytes: vec![(id(2), mib * MIB)],
            ..LimitCheck::default()
        }));
        actions.iter().any(|it| matches!(it, Action::Count { .. }))
    }
}

#[test]
fn where_samples_are_slow_a_check_calls_for_a_count_that_will_convict() {
    let mut step = Step::new(Surroundings::default());
    for mib in [10, 60, 60] {
        step.see_slowly(mib);
    }
    let counts = [99, 101, 105].map(|mib| step.counts_after_check(mib));
    assert_eq!(counts, [false, false, true]);
}

#[test]
fn growth_that_only_checks_see_ends_the_wait_after_an_acquittal() {
    let mut step = Step::new(Surroundings::default());
    for mib in [10, 101, 101] {
        step.see_slowly(mib);
    }
    // The count was slow, so the next would wait 20 s.
    step.tracker.step(&Input::Counted(CountResult {
        began_ns: step.now_ns,
        at_ns: step.now_ns,
        cpu_ns: SECOND_NS,
        count: Count {
            is_by_frames: true,
            private_bytes: 99 * MIB,
            ..Count::default()
        },
        ..CountResult::default()
    }));
    step.see_slowly(101);
    let counts = [106, 112].map(|mib| step.counts_after_check(mib));
    assert_eq!(counts, [false, true]);
}

#[test]
fn a_command_that_ends_is_given_only_what_came_to_its_own_parent() {
    let having_waited = |process: Reading, seconds: f64| Reading {
        reaped: Usage {
            cpu_ns: (seconds * 1e9) as u64,
            ..Usage::default()
        },
        ..process
    };
    let shell = process(2, HOST, "sh", 1);
    let mut step = Step::new(Surroundings::default());
    step.see(&[shell, process(3, 2, "sleep", 1)]);
    step.take(Sample {
        readings: vec![
            having_waited(shell, 0.125),
            having_waited(process(4, 2, "make", 1), 0.75),
        ],
        gone: vec![id(3)],
        ..Sample::default()
    });
    let commands = step.record().commands;
    let seconds = |name: &str| {
        let command = commands.iter().find(|it| it.name == name);
        command.map(|it| it.cpu.user_seconds)
    };
    assert_eq!(
        (seconds("sleep"), seconds(Command::UNSEEN)),
        (Some(0.125), Some(0.75))
    );
}
