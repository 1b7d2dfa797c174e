//! One step's sampler: it collects, steps the tracker, and carries out the tracker's actions.

use std::collections::VecDeque;

use steptally_accounting::action::Action;
use steptally_accounting::count::count;
use steptally_accounting::enforceable::EnforceableBytes;
use steptally_accounting::input::{CountResult, EnclosingCgroup, Input, Setup, Surroundings};
use steptally_accounting::limit_check::LimitCheck;
use steptally_accounting::observation::*;
use steptally_accounting::tracker::Tracker;
use steptally_accounting::usage::Usage;
use steptally_core::limit::{Enforce, Limits, Policy};
use steptally_core::record::Record;
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

use super::counter::Counter;
use super::events::Event;
use super::exchange::Exchange;
use super::history::{Cgroup, Op};
use super::kernel::Kernel;
use super::pages::PAGE;
use super::procfs;
use super::scanner::{ScanOrder, Scanner};

use super::collector::Collector;

const SAMPLE_COST_NS: u64 = 100_000;
/// Page tables are walked at about 7 ms a GiB.
const WALKED_BYTES_PER_NS: u64 = 150;
/// The time that each op takes in the middle of a sample. It lets one core fill an op's pages.
const OP_NS: u64 = 100 * MILLISECOND_NS;
/// An unprompted scan begins with about this much, and the tracker has to order the rest.
const FIRST_BATCH_BYTES: u64 = 20 * PAGE;

/// What the job's samplers have in common.
#[derive(Debug)]
pub struct Node {
    pub kernel: Kernel,
    pub exchange: Exchange,
}

#[derive(Debug)]
struct Scan {
    unread: Vec<ProcessId>,
    /// What a scan of shared memory that is still to be done goes by.
    shared_memory: Option<ScanOrder>,
    result: ScanResult,
}

impl Scan {
    fn is_done(&self) -> bool {
        self.unread.is_empty() && self.shared_memory.is_none()
    }
}

#[derive(Debug)]
pub struct Sampler {
    pub step: usize,
    pub tracker: Tracker,
    /// Every action so far.
    pub actions: Vec<Action>,
    /// The processes that a kill named, and that were not this step's.
    pub strangers_killed: Vec<ProcessId>,
    /// A count has been ordered and not yet taken.
    pub is_counting: bool,
    check_ns: Option<u64>,
    root: ProcessId,
    collector: Collector,
    scanner: Scanner,
    scan: Option<Scan>,
    /// When the next sample may be taken, and when it must be.
    earliest_ns: u64,
    latest_ns: u64,
}

impl Sampler {
    pub(super) fn start(node: &mut Node, step: usize, limits: Limits) -> Self {
        let at_ns = node.kernel.now_ns;
        let setup = Setup {
            started_ns: at_ns,
            pages: PageSizes {
                base_bytes: PAGE,
                huge_bytes: PAGE,
            },
            interval_ns: SECOND_NS,
            cpus: 1,
            cgroup_error_bytes: node.kernel.machine.cgroup.error_bytes(),
            policy: Policy {
                enforce: Enforce::Kill,
                ..Policy::default()
            },
            limits,
            warning: None,
        };
        let mut sampler = Self {
            step,
            tracker: Tracker::new(setup),
            actions: Vec::new(),
            strangers_killed: Vec::new(),
            is_counting: false,
            check_ns: None,
            root: node.kernel.processes[step].id,
            collector: Collector::default(),
            scanner: Scanner::default(),
            scan: None,
            earliest_ns: 0,
            latest_ns: 0,
        };
        let mut first = Sample::default();
        sampler
            .collector
            .collect(&mut node.kernel, step, &mut first, (0, &[]));
        let cgroup = EnclosingCgroup {
            is_steps_own: true,
            oom_kills: Some(0),
        };
        for input in [
            Input::Joined {
                at_ns,
                member: step.to_string(),
                step: step.to_string(),
                has_siblings: node.exchange.join(),
            },
            Input::Began(Surroundings {
                at_ns,
                memory_cgroup: (node.kernel.machine.cgroup != Cgroup::None).then_some(cgroup),
                ..Surroundings::default()
            }),
            Input::TaskStarted(first.readings[0]),
        ] {
            sampler.input(node, input);
        }
        sampler
    }

    pub fn enforceable_bytes(&self) -> u64 {
        EnforceableBytes::of(self.tracker.account().memory()).get()
    }

    pub fn record(&self) -> Record {
        let mut record = Record::default();
        self.tracker.fill(&mut record, false);
        record
    }

    pub fn has_killed(&self) -> bool {
        self.actions.iter().any(|it| matches!(it, Action::Kill(_)))
    }

    /// When it would take its next sample, left to itself. `None` once the step has ended.
    pub(super) fn due_ns(&self, node: &Node) -> Option<u64> {
        let member = &node.exchange.members[self.step];
        let planned_ns = if self.scan.is_some() {
            self.earliest_ns
        } else {
            self.latest_ns
        };
        let asked_ns = member.is_asked.then_some(node.kernel.now_ns);
        (!member.has_left).then_some(asked_ns.unwrap_or(planned_ns))
    }

    /// Takes a sample, which is the last if the task has ended.
    pub(super) fn sample(&mut self, node: &mut Node, interruption: (usize, &[(usize, Op)])) {
        if std::mem::take(&mut node.exchange.members[self.step].is_asked) {
            self.input(node, Input::SiblingAsked);
        }
        let is_last = node.kernel.process(self.root).is_none();
        if is_last {
            self.input(
                node,
                Input::TaskEnded {
                    task: 0,
                    exit: Exit::Signal(9),
                },
            );
        }
        let sample = self.collect(&mut node.kernel, is_last, interruption);
        self.input(node, Input::Sample(sample));
        if is_last {
            // The engine looks again for what was forked during the last sample.
            let sample = self.collect(&mut node.kernel, true, (0, &[]));
            self.input(node, Input::Sample(sample));
            self.input(node, Input::Concluded);
            return node.exchange.leave(self.step);
        }
        let has_alarm = node.kernel.machine.has_perf;
        self.input(
            node,
            Input::LookEnded {
                cost_ns: SAMPLE_COST_NS,
                has_alarm,
            },
        );
        if node.kernel.machine.scans_always && self.scan.is_none() {
            let started = self.start_scan(&node.kernel, self.unprompted_scan());
            self.input(node, started);
        }
    }

    /// Does one read of the scan under way. Returns whether there was one to do.
    pub(super) fn work_on_scan(&mut self, node: &mut Node) -> bool {
        let Some(scan) = self.scan.as_mut().filter(|it| !it.is_done()) else {
            return false;
        };
        let kernel = &mut node.kernel;
        if let Some(id) = scan.unread.pop() {
            let is_refused = kernel.space(id).is_some_and(|it| it.is_non_dumpable);
            let space = kernel.space(id).filter(|_| !is_refused);
            let detail = space.map(|it| procfs::page_detail(kernel, it));
            scan.result.cpu_ns += detail.map_or(0, |it| it.walked_bytes / WALKED_BYTES_PER_NS);
            scan.result.pages.push((id, detail));
            let mut unfound = kernel
                .processes
                .iter()
                .filter(|it| it.is_unfound && it.space.is_some());
            let has_unfound_sharer =
                space.is_some_and(|space| unfound.any(|it| it.exec_id == space.exec_id));
            kernel
                .events
                .note_if(has_unfound_sharer, Event::ScanMissedFork);
            kernel.events.note_if(is_refused, Event::PageTablesRefused);
            kernel
                .events
                .note_if(detail.is_some(), Event::PageTablesScanned);
        } else if let Some(order) = scan.shared_memory.take() {
            let found = self
                .scanner
                .scan(kernel, &mut node.exchange, self.step, &order);
            scan.result.shared_memory = Some(found);
            kernel.events.note(Event::SharedMemoryScanned);
        }
        true
    }

    /// Takes the count that has been ordered, if any. No process is held, so the job goes on with `ops`.
    pub(super) fn count(&mut self, node: &mut Node, ops: &mut VecDeque<(usize, Op)>) {
        if !std::mem::take(&mut self.is_counting) {
            return;
        }
        let kernel = &mut node.kernel;
        kernel.advance_to(kernel.now_ns + 1);
        let (began_ns, before) = (kernel.now_ns, self.read_cgroup(kernel));
        let processes: Vec<ProcessId> = self.collector.owners().map(|it| it.0).collect();
        let pages = self.tracker.setup().pages;
        let count = count(
            &mut Counter::new(kernel, &self.scanner, ops),
            &processes,
            pages,
        );
        kernel.advance_to(began_ns + 1);
        let result = CountResult {
            began_ns,
            at_ns: kernel.now_ns,
            count,
            cgroup: before.zip(self.read_cgroup(kernel)).map(Into::into),
            ..CountResult::default()
        };
        self.input(node, Input::Counted(result));
    }

    /// Takes the check that is due. Under a limit it is taken early too, to try every moment for a kill.
    pub(super) fn check_limit(&mut self, node: &mut Node) {
        let has_limit = self.tracker.limits().tightest().is_some();
        let is_due = |at_ns: &mut u64| has_limit || *at_ns <= node.kernel.now_ns;
        if self.check_ns.take_if(is_due).is_none() {
            return;
        }
        let kernel = &mut node.kernel;
        kernel.advance_to(kernel.now_ns + 1);
        let anon_of = |id| (id, kernel.space(id).map_or(0, |it| it.rss_anon() * PAGE));
        let check = LimitCheck {
            began_ns: kernel.now_ns,
            at_ns: kernel.now_ns,
            anon_bytes: self
                .tracker
                .checked_processes()
                .into_iter()
                .map(anon_of)
                .collect(),
            cgroup: self.read_cgroup(kernel),
            ..LimitCheck::default()
        };
        self.input(node, Input::LimitCheck(check));
    }

    /// Taken whatever the tracker's terms, to try every moment for one. It ends no look.
    pub(super) fn check_presence(&mut self, node: &mut Node) {
        let kernel = &mut node.kernel;
        let is_running = !node.exchange.members[self.step].has_left && self.scan.is_none();
        if is_running && kernel.machine.counts_by_cgroup() {
            kernel.advance_to(kernel.now_ns + 1);
            let check = PresenceCheck {
                at_ns: kernel.now_ns,
                cgroup: self.read_cgroup(kernel).unwrap(),
                cpu_ns: kernel.steps[self.step].used.cpu_ns,
                readings: self.collector.check_presence(kernel, self.step),
                node: Some(procfs::node_counters(kernel)),
            };
            self.input(node, Input::PresenceCheck(check));
        }
    }

    fn read_cgroup(&self, kernel: &mut Kernel) -> Option<CgroupMemory> {
        (kernel.machine.cgroup != Cgroup::None).then(|| {
            let cgroup = &mut kernel.steps[self.step].cgroup;
            let memory = cgroup.read(kernel.now_ns);
            kernel
                .events
                .note_if(cgroup.is_lagging(), Event::BreakdownLagged);
            kernel.take_stock();
            memory
        })
    }

    pub(super) fn input(&mut self, node: &mut Node, input: Input) {
        for action in self.tracker.step(&input) {
            self.actions.push(action.clone());
            if let Some(answer) = self.carry_out(node, action) {
                self.input(node, answer);
            }
        }
    }

    fn collect(
        &mut self,
        kernel: &mut Kernel,
        is_last: bool,
        interruption: (usize, &[(usize, Op)]),
    ) -> Sample {
        let Usage { cpu_ns, faults, .. } = kernel.steps[self.step].used;
        let counted = (kernel.machine.has_perf).then_some(Counted { cpu_ns, faults });
        let is_by_cgroup = kernel.machine.counts_by_cgroup();
        let has_pages = |it: &Scan| it.unread.len() + it.result.pages.len() > 0;
        self.collector.is_scanning = self.scan.as_ref().is_some_and(has_pages);
        let duration_ns = interruption.1.len() as u64 * OP_NS;
        let mut sample = Sample {
            began_ns: kernel.now_ns,
            at_ns: kernel.now_ns + duration_ns,
            duration_ns,
            is_thorough: is_last || self.tracker.has_killed(),
            is_last,
            counted: Vec::from_iter(counted.filter(|_| !is_by_cgroup).map(|it| (0, it))),
            step_counted: counted.filter(|_| is_by_cgroup),
            scan: self.scan.take_if(|it| it.is_done()).map(|it| it.result),
            ..Sample::default()
        };
        self.collector
            .collect(kernel, self.step, &mut sample, interruption);
        kernel.advance_to(sample.at_ns);
        kernel
            .events
            .note_if(duration_ns > 0, Event::SampleInterrupted);
        if kernel.machine.misleads {
            sample.readings.iter_mut().for_each(exaggerate);
        }
        sample.cgroup = self.read_cgroup(kernel);
        sample.node = Some(procfs::node_counters(kernel));
        kernel.note_sample(self.step);
        sample
    }

    fn carry_out(&mut self, node: &mut Node, action: Action) -> Option<Input> {
        let Node { kernel, exchange } = node;
        match action {
            Action::Kill(processes) => {
                kernel.events.note(Event::Kill);
                for id in processes {
                    if kernel.process(id).is_some_and(|it| it.step != self.step) {
                        self.strangers_killed.push(id);
                    }
                    kernel.kill(id);
                }
            }
            Action::Scan(request) => return Some(self.start_scan(kernel, request)),
            Action::Count { .. } => self.is_counting = true,
            // A hold can fail, so the job goes on.
            Action::Hold(_) => {}
            Action::CheckLimit(next) => self.check_ns = Some(next.at_ns),
            Action::Sample { by_ns } => {
                (self.earliest_ns, self.latest_ns) =
                    (self.earliest_ns.min(by_ns), self.latest_ns.min(by_ns));
            }
            Action::Exchange(own) => {
                let others = exchange.publish(self.step, own);
                kernel
                    .events
                    .note_if(!others.is_empty(), Event::SiblingHeard);
                return Some(Input::Siblings(others));
            }
            Action::WakeSiblings => {
                kernel
                    .events
                    .note_if(exchange.is_locked(), Event::JobLockBusy);
                exchange.wake_siblings(self.step);
            }
            Action::TakeJobLock => {
                let is_ours = exchange.take_lock(self.step);
                kernel.events.note(if is_ours {
                    Event::JobLockTaken
                } else {
                    Event::JobLockBusy
                });
                return Some(Input::JobLock { is_ours });
            }
            Action::CheckExemption => return Some(Input::Exemption { is_upheld: true }),
            Action::ReadOomEvidence { .. } => {
                return Some(Input::OomEvidence(OomEvidence::default()));
            }
            Action::Schedule { wait, due_ns } => {
                let after =
                    |wait_ns: u64| (kernel.now_ns + wait_ns).min(due_ns.unwrap_or(u64::MAX));
                (self.earliest_ns, self.latest_ns) =
                    (after(wait.at_least_ns), after(wait.at_most_ns));
            }
            Action::SetAlarm(_)
            | Action::Warn { .. }
            | Action::Note(_)
            | Action::Announce(_)
            | Action::TellIdleGpus(_) => {}
        }
        None
    }

    fn start_scan(&mut self, kernel: &Kernel, request: ScanRequest) -> Input {
        assert!(self.scan.is_none(), "a scan was ordered while another ran");
        let mut unread = request.pages.clone();
        // The real worker reads the eldest first, but the bounds must not rest on that.
        if !kernel.machine.scans_always {
            unread.reverse();
        }
        let order = || ScanOrder::new(self.collector.owners().collect(), &self.tracker);
        self.scan = Some(Scan {
            unread,
            shared_memory: request.shared_memory.then(order),
            result: ScanResult::default(),
        });
        Input::ScanStarted {
            at_ns: kernel.now_ns,
            request,
        }
    }

    fn unprompted_scan(&self) -> ScanRequest {
        let (mut request, mut bytes) = (ScanRequest::default(), 0);
        for (id, space) in self.collector.owners() {
            if !request.groups.contains(&space.exec_id) {
                request.groups.push(space.exec_id);
            }
            request
                .pages
                .extend((bytes < FIRST_BATCH_BYTES).then_some(id));
            bytes += space.footprint.anon_bytes + PAGE;
        }
        request
    }
}

fn exaggerate(reading: &mut Reading) {
    if let ProcessState::Owner(space) = &mut reading.state {
        (space.exec_id, space.forked) = (ExecId(reading.id.start_ticks), false);
        space.footprint.anon_bytes *= 2;
        space.footprint.high_water_bytes *= 2;
    }
}
