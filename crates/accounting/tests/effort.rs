//! Plays a minute of a job against the tracker's own schedule, and counts what it has the sampler read.

use steptally_accounting::action::Action;
use steptally_accounting::by_cgroup::Band;
use steptally_accounting::input::{Input, Setup, Surroundings};
use steptally_accounting::limit_check::LimitCheck;
use steptally_accounting::observation::{
    AddressSpace, CgroupMemory, Counted, ExecId, Footprint, NodeCounters, PageSizes, PresenceCheck,
    ProcessId, ProcessState, Reading, Sample,
};
use steptally_accounting::tracker::Tracker;
use steptally_accounting::usage::Usage;
use steptally_core::limit::Limits;
use steptally_core::name::Name;
use steptally_core::record::Record;
use steptally_core::units::{KIB, MIB, MILLISECOND_NS, SECOND_NS};

const PAGE: u64 = 4 * KIB;
const WAKE_UP_NS: u64 = 300_000;
const READING_NS: u64 = 40_000;

/// A job at one millisecond. Its first process is the parent of the others.
#[derive(Debug, Clone, Default)]
struct Moment {
    /// Each process's anonymous memory, and its CPU time.
    processes: Vec<(u64, u64)>,
    cache_bytes: u64,
}

#[derive(Debug, Default)]
struct Counts {
    wake_ups: u64,
    samples: u64,
    readings: u64,
    longest_gap_ms: u64,
    oldest_totals_seconds: f64,
}

struct Sampler {
    tracker: Tracker,
    has_alarm: bool,
    reading_ns: u64,
    now_ns: u64,
    look_ns: u64,
    looked_ns: u64,
    check_ns: u64,
    band: Option<Band>,
    peak_bytes: u64,
    /// The CPU time of the processes that have ended, and the job's faults.
    counted: Counted,
    read: Vec<(u64, u64)>,
    job: Moment,
    counts: Counts,
}

fn id(index: usize) -> ProcessId {
    ProcessId {
        pid: 100 + index as u32,
        start_ticks: 1,
    }
}

fn reading(index: usize, (anon_bytes, cpu_ns): (u64, u64)) -> Reading {
    Reading {
        id: id(index),
        parent_pid: if index == 0 { 1 } else { id(0).pid },
        task: 0,
        name: Name::new(if index == 0 { b"parent" } else { b"child" }),
        state: ProcessState::Owner(AddressSpace {
            exec_id: ExecId(1 + index as u64),
            forked: false,
            footprint: Footprint {
                anon_bytes,
                high_water_bytes: anon_bytes,
                ..Footprint::default()
            },
        }),
        own: Usage {
            cpu_ns,
            faults: anon_bytes / PAGE,
            ..Usage::default()
        },
        reaped: Usage::default(),
        gauges: Default::default(),
    }
}

impl Sampler {
    fn play(has_alarm: bool, job: impl Fn(u64) -> Moment) -> (Counts, Record) {
        Self::play_at_cost(READING_NS, has_alarm, job)
    }

    /// `job` gives the moment at each millisecond. Its youngest processes end first.
    fn play_at_cost(
        reading_ns: u64,
        has_alarm: bool,
        job: impl Fn(u64) -> Moment,
    ) -> (Counts, Record) {
        let mut sampler = Self {
            tracker: Tracker::new(Setup {
                started_ns: 0,
                pages: PageSizes {
                    base_bytes: PAGE,
                    huge_bytes: 2 * MIB,
                },
                interval_ns: SECOND_NS,
                cpus: 1,
                cgroup_error_bytes: 512 * KIB,
                policy: Default::default(),
                limits: Limits::default(),
                warning: None,
            }),
            has_alarm,
            reading_ns,
            now_ns: 0,
            look_ns: 0,
            looked_ns: 0,
            check_ns: u64::MAX,
            band: None,
            peak_bytes: 0,
            counted: Counted::default(),
            read: Vec::new(),
            job: Moment::default(),
            counts: Counts::default(),
        };
        sampler.step(Input::Began(Surroundings::default()));
        sampler.step(Input::TaskStarted(reading(0, (0, 0))));
        for ms in 0..60_000 {
            sampler.advance(ms * MILLISECOND_NS, job(ms));
            let age = ms as f64 / 1000.0 - sampler.tracker.account().elapsed_seconds();
            sampler.counts.oldest_totals_seconds = sampler.counts.oldest_totals_seconds.max(age);
        }
        let mut record = Record::default();
        sampler.tracker.fill(&mut record, false);
        (sampler.counts, record)
    }

    fn advance(&mut self, now_ns: u64, job: Moment) {
        let before_bytes = self.cgroup().anon_bytes;
        let ended = self.job.processes.iter().skip(job.processes.len());
        self.counted.cpu_ns += ended.map(|it| it.1).sum::<u64>();
        (self.now_ns, self.job) = (now_ns, job);
        let cgroup = self.cgroup();
        self.counted.faults += cgroup.anon_bytes.saturating_sub(before_bytes) / PAGE;
        let usage_bytes = cgroup.anon_bytes + cgroup.cache_bytes;
        self.peak_bytes = self.peak_bytes.max(usage_bytes);
        let is_alarm = self.band.take_if(|it| !it.contains(usage_bytes)).is_some();
        let is_check_due = is_alarm || now_ns >= self.check_ns;
        self.counts.wake_ups += u64::from(is_check_due || now_ns >= self.look_ns);
        if is_check_due {
            self.check_ns = u64::MAX;
            self.step(Input::LimitCheck(LimitCheck {
                began_ns: now_ns,
                at_ns: now_ns,
                cgroup: Some(self.cgroup()),
                cpu_ns: Some(self.cpu_ns()),
                is_alarm,
                ..LimitCheck::default()
            }));
        }
        if now_ns >= self.look_ns {
            let gap_ns = now_ns - std::mem::replace(&mut self.looked_ns, now_ns);
            self.counts.longest_gap_ms = self.counts.longest_gap_ms.max(gap_ns / MILLISECOND_NS);
            let readings = self.presence_check().unwrap_or_else(|| self.sample()) as u64;
            self.counts.readings += readings;
            self.step(Input::LookEnded {
                cost_ns: WAKE_UP_NS + readings * self.reading_ns,
                has_alarm: self.has_alarm,
            });
        }
    }

    fn cpu_ns(&self) -> u64 {
        self.counted.cpu_ns + self.job.processes.iter().map(|it| it.1).sum::<u64>()
    }

    fn cgroup(&self) -> CgroupMemory {
        let anon_bytes = self.job.processes.iter().map(|it| it.0).sum();
        CgroupMemory {
            anon_bytes,
            unreclaimable_bytes: anon_bytes,
            cache_bytes: self.job.cache_bytes,
            usage_bytes: Some(anon_bytes + self.job.cache_bytes),
            peak_bytes: Some(self.peak_bytes),
            ..CgroupMemory::default()
        }
    }

    fn presence_check(&mut self) -> Option<usize> {
        let (cgroup, cpu_ns) = (self.cgroup(), self.cpu_ns());
        let terms = self.tracker.presence_check_terms(self.now_ns)?;
        let is_same_crowd = terms.has_read_crowd && self.read.len() == self.job.processes.len();
        if !terms.baseline.holds(cgroup) || cpu_ns != terms.cpu_ns && !is_same_crowd {
            return None;
        }
        self.step(Input::PresenceCheck(PresenceCheck {
            at_ns: self.now_ns,
            cgroup,
            cpu_ns,
            ..PresenceCheck::default()
        }));
        self.tracker.is_looking().then_some(0)
    }

    fn sample(&mut self) -> usize {
        let before = std::mem::replace(&mut self.read, self.job.processes.clone());
        let have_run = (self.read.iter().enumerate()).filter(|(i, it)| before.get(*i) != Some(it));
        let readings: Vec<_> = have_run.map(|(index, it)| reading(index, *it)).collect();
        let count = readings.len();
        self.counts.samples += 1;
        self.step(Input::Sample(Sample {
            began_ns: self.now_ns,
            at_ns: self.now_ns,
            step_counted: Some(Counted {
                cpu_ns: self.cpu_ns(),
                ..self.counted
            }),
            readings,
            gone: (self.read.len()..before.len()).map(id).collect(),
            cgroup: Some(self.cgroup()),
            node: Some(NodeCounters::default()),
            ..Sample::default()
        }));
        count
    }

    fn step(&mut self, input: Input) {
        for action in self.tracker.step(&input) {
            match action {
                Action::Schedule { wait, due_ns } => {
                    self.look_ns = (self.now_ns + wait.at_most_ns).min(due_ns.unwrap_or(u64::MAX));
                    self.check_ns = u64::MAX;
                }
                Action::Sample { by_ns } => self.look_ns = self.look_ns.min(by_ns),
                Action::CheckLimit(next) => self.check_ns = next.at_ns,
                Action::SetAlarm(band) => self.band = band,
                other => panic!("{other:?}"),
            }
        }
    }
}

/// Two are born each millisecond. Each then uses this much CPU time in each.
fn crowd(count: u64, cpu_ns: u64) -> impl Fn(u64) -> Moment {
    move |ms| Moment {
        processes: vec![(32 * KIB, 1 + ms * cpu_ns); count.min(1 + 2 * ms) as usize],
        cache_bytes: 0,
    }
}

/// An idle parent holds 400 MiB. At 30.4 s a child fills as much in 200 ms, and ends.
fn spike(ms: u64) -> Moment {
    let parent = (ms.min(200) * 2 * MIB, ms.min(200));
    let age_ms = ms.checked_sub(30_400).filter(|it| *it <= 200);
    let child = age_ms.map(|it| (it * 2 * MIB, it * MILLISECOND_NS));
    Moment {
        processes: [parent].into_iter().chain(child).collect(),
        cache_bytes: 0,
    }
}

fn assert_spike_is_the_childs(record: &Record) {
    let is_near = |bytes: u64, mib: u64| bytes.abs_diff(mib * MIB) <= 800 * MIB * 3 / 100;
    assert!(
        is_near(record.memory.peak_bytes, 800),
        "{:?}",
        record.memory
    );
    assert!(
        record.memory.peak_max_bytes >= 800 * MIB,
        "{:?}",
        record.memory
    );
    let at_peak = record.peak_processes.iter().find(|it| it.name == "child");
    assert!(
        at_peak.is_some_and(|it| is_near(it.size_bytes, 400)),
        "{:?}",
        record.peak_processes
    );
    let command = record.commands.iter().find(|it| it.name == "child");
    assert!(
        command.is_some_and(|it| is_near(it.largest_bytes, 400)),
        "{:?}",
        record.commands
    );
}

#[test]
fn an_idle_crowd_is_read_once_and_costs_a_wake_up_a_second() {
    let (counts, record) = Sampler::play(true, crowd(2000, 0));
    assert_eq!(counts.readings, 2000);
    assert!(counts.wake_ups < 110 && counts.samples < 15, "{counts:?}");
    assert_eq!(record.peak_process_count, 2000);
}

#[test]
fn a_busy_crowd_is_read_a_few_times_and_its_totals_stay_fresh() {
    let (counts, record) = Sampler::play(true, crowd(500, 2000));
    assert!(
        counts.readings <= 5 * 500 && counts.wake_ups < 100,
        "{counts:?}"
    );
    assert!(counts.longest_gap_ms <= 1000, "{counts:?}");
    assert!(record.elapsed_seconds > 58.9);
    assert!((record.cpu.total_seconds() - record.elapsed_seconds).abs() < 0.01);
}

#[test]
fn ten_times_the_processes_cost_at_most_ten_times_the_readings() {
    let [few, many] = [200, 2000].map(|count| Sampler::play(true, crowd(count, 500)).0);
    assert!(many.readings <= 10 * few.readings, "{few:?}, {many:?}");
    assert!(many.longest_gap_ms <= 1000, "{many:?}");
}

#[test]
fn the_totals_stay_fresh_while_the_budget_puts_looks_off() {
    for cpu_ns in [0, 500] {
        let (counts, _) = Sampler::play_at_cost(30 * READING_NS, true, crowd(2000, cpu_ns));
        assert!(counts.longest_gap_ms > 4000, "{counts:?}");
        // A check stands in for a look that is an eighth of an interval late.
        assert!(counts.oldest_totals_seconds < 1.13, "{counts:?}");
    }
}

#[test]
fn the_alarm_finds_an_idle_steps_spike_with_few_wake_ups() {
    let (counts, record) = Sampler::play(true, spike);
    assert_spike_is_the_childs(&record);
    assert!(counts.wake_ups < 150, "{counts:?}");
}

#[test]
fn without_an_alarm_checks_of_the_cgroup_find_it() {
    let (counts, record) = Sampler::play(false, spike);
    assert_spike_is_the_childs(&record);
    assert!(counts.wake_ups < 700 && counts.samples < 80, "{counts:?}");
}

#[test]
fn so_they_do_where_it_takes_the_caches_place() {
    let cache = |ms: u64| match ms.checked_sub(30_400) {
        None => ms * MIB / 10,
        Some(since) => (3040 - 2 * since.min(200)) * MIB,
    };
    let job = |ms| {
        let mut moment = spike(ms);
        moment.processes[0].1 = ms;
        moment.cache_bytes = cache(ms);
        moment
    };
    assert_spike_is_the_childs(&Sampler::play(true, job).1);
}

#[test]
fn cache_that_comes_and_goes_between_a_crowds_samples_is_no_spike() {
    let job = |ms: u64| Moment {
        cache_bytes: ms.checked_sub(5000).filter(|it| *it < 9000).unwrap_or(0) * MIB / 10,
        ..crowd(500, 2000)(ms)
    };
    let record = Sampler::play(true, job).1;
    assert!(record.memory.peak_bytes < 24 * MIB, "{:?}", record.memory);
}

#[test]
fn a_crowds_spike_of_20_ms_is_found_under_a_peak_that_cache_has_left() {
    // A sample of this crowd takes 4 ms, in which the spike gains up to 100 MiB.
    let job = |ms: u64| {
        let mut moment = crowd(100, 2000)(ms);
        moment.cache_bytes = if (1000..2000).contains(&ms) {
            500 * MIB
        } else {
            0
        };
        let age_ms = ms.checked_sub(30_400).filter(|it| *it <= 20);
        (moment.processes).extend(age_ms.map(|it| (it * it * 3 * MIB / 4, it * MILLISECOND_NS)));
        moment
    };
    let memory = Sampler::play(true, job).1.memory;
    assert!(
        memory.peak_bytes > 200 * MIB && memory.peak_max_bytes >= 303 * MIB,
        "{memory:?}"
    );
}
