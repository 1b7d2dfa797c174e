//! Collects samples: reads each source in turn, and returns plain data.

use std::io;

use steptally_accounting::by_cgroup::PresenceCheckTerms;
use steptally_accounting::input::{EnclosingCgroup, Input, Surroundings};
use steptally_accounting::observation::{
    OomEvidence, PresenceCheck, QuickCheck, Reading, Sample, TaskId,
};
use steptally_core::record::{Caveat, Constraint, Source};
use steptally_linux::cgroup::{MemoryCgroup, Version};
use steptally_linux::children::ReapedChildren;
use steptally_linux::clock::monotonic_ns;
use steptally_linux::counter::{Counters, PerfLoss};
use steptally_linux::mark::Mark;
use steptally_linux::processes::{Orphans, PidCursor, ProcessCollector, proc_hides_processes};
use steptally_linux::procfs::node::Vmstat;
use steptally_linux::root::Root;
use steptally_linux::{constraints, kmsg};

use crate::cgroups::StepCgroups;
use crate::config::{Config, Role};

pub struct Collector {
    pub processes: ProcessCollector,
    pub counters: Counters,
    /// Only the cgroup is read.
    pub is_quiet: bool,
    pub cgroups: StepCgroups,
    root: Root,
    role: Role,
    children: ReapedChildren,
    vmstat: Option<Vmstat>,
    has_mark: bool,
}

impl Collector {
    pub fn new(config: &Config, root: Root) -> Self {
        let uid = config.record.job.uid;
        let orphans = match config.role {
            Role::Command => Orphans::Reparented,
            Role::Step {
                mark: Some(mark), ..
            } => Orphans::Marked { mark, uid },
            Role::Step { mark: None, .. } => Orphans::Unmarked,
        };
        let mut processes = ProcessCollector::new(
            PidCursor::new(&root, monotonic_ns(), config.interval_ns()),
            orphans,
        );
        Self {
            children: ReapedChildren::start(&mut processes.reader),
            processes,
            counters: Counters::default(),
            is_quiet: false,
            cgroups: StepCgroups::default(),
            role: config.role,
            vmstat: Vmstat::open(&root),
            has_mark: matches!(config.role, Role::Step { mark: Some(_), .. }),
            root,
        }
    }

    /// Finds the step's cgroups from where its first process is.
    pub fn begin(&mut self, config: &Config, pid: u32) -> Surroundings {
        let at_ns = monotonic_ns();
        self.processes.cursor.start_after(pid);
        let reader = &mut self.processes.reader;
        self.cgroups = StepCgroups::find(config, pid, reader);
        // `steptally run --mem` is a limit of the user's own, which no cgroup knows of.
        // Where Slurm 22.05 gives no limit, its cgroup has one as large as the node.
        let kernel_enforces = !self.role.is_command()
            && self.cgroups.is_limited
            && config.limits.tightest().is_some();
        // Quiet samples find no processes, so only the kernel could enforce a limit.
        self.is_quiet = config.is_quiet
            && kernel_enforces
            && (self.cgroups.read(reader)).is_some_and(|it| it.peak_bytes.is_some());
        if !self.is_quiet {
            self.cgroups.count_in_perfs_place(config, reader);
        }
        self.cgroups.hand_over(config);
        self.processes.cursor.cgroup = self.cgroups.processes.clone();
        Surroundings {
            at_ns,
            memory_cgroup: self.cgroups.memory.as_ref().map(|it| EnclosingCgroup {
                is_steps_own: self.cgroups.is_steps_own,
                oom_kills: it.oom_kills(),
            }),
            kernel_enforces,
            spared_parent_pid: None,
        }
    }

    /// Follows a held task, and reads its first process.
    pub fn start_task(&mut self, config: &Config, task: TaskId, pid: u32) -> Option<Reading> {
        self.cgroups.admit(pid);
        if config.role.is_command() && proc_hides_processes(&self.root) {
            let mark = Mark::new().filter(|it| it.put_on_child(&self.root, pid, task));
            self.has_mark = mark.is_some();
            self.processes.expect_hidden(mark);
        }
        let root = self.processes.track_task(pid, task, monotonic_ns());
        let is_counted = self.cgroups.counts_faults();
        if self.is_quiet || is_counted || !config.may_use_perf {
            self.counters.leave_out();
        } else if self.counters.attach(&self.root, task, pid) {
            return root;
        }
        // An only task's count is the step's.
        let is_one_of_many = matches!(self.role, Role::Step { task_count, .. } if task_count > 1);
        if !is_counted || is_one_of_many && self.cgroups.slurm_counts_cpu {
            self.count_by_cgroup(task, pid);
        }
        root
    }

    pub fn start_adopting(&mut self) {
        self.processes.cursor.adopts = true;
        self.count_by_cgroup(0, std::process::id());
    }

    /// What the host has collected by waiting for its children, since the last call.
    pub fn reaped(&mut self, task: TaskId) -> Option<Input> {
        let (usage, largest_rss_bytes) = self.children.take(&mut self.processes.reader)?;
        Some(Input::Reaped {
            task,
            usage,
            largest_rss_bytes: largest_rss_bytes.unwrap_or(0),
        })
    }

    /// Reads the sources into `sample`. After an error it is partial, but still of use.
    pub fn fill(&mut self, sample: &mut Sample) -> io::Result<()> {
        let reading_from_ns = monotonic_ns();
        sample.counted = self.counters.read(&mut self.processes.reader);
        sample.step_counted = self.cgroups.count(&mut self.processes.reader);
        sample.is_cgroup_only = self.is_quiet;
        self.processes.is_counted_by_cgroup = self.cgroups.counts_faults();
        let result = if self.is_quiet {
            Ok(())
        } else {
            self.processes
                .collect(sample, sample.began_ns, sample.is_thorough)
        };
        sample.is_partial = result.is_err();
        self.cgroups.largest.choose(self.processes.tracked());
        self.read_totals(sample);
        sample.duration_ns = sample.at_ns - reading_from_ns;
        self.review_counters(sample);
        result
    }

    /// `None` if only a sample can tell how the step stands.
    pub fn quick_check(
        &mut self,
        now_ns: u64,
        last_sample_ns: u64,
        is_idle: bool,
    ) -> Option<QuickCheck> {
        if !self.counters.has_perf() {
            return None;
        }
        let mut totals = Sample {
            counted: self.counters.read(&mut self.processes.reader),
            ..Sample::default()
        };
        let resident_change_bytes = match is_idle {
            true => 0,
            false => self.processes.quick_check(now_ns, last_sample_ns)?,
        };
        self.read_totals(&mut totals);
        Some(QuickCheck {
            resident_change_bytes,
            ..QuickCheck::totals_of(&totals)
        })
    }

    /// `None` if only a sample can tell how the step stands.
    pub fn presence_check(
        &mut self,
        now_ns: u64,
        terms: &PresenceCheckTerms,
    ) -> Option<PresenceCheck> {
        let reader = &mut self.processes.reader;
        let cpu_ns = self.cgroups.cpu_ns(reader)?;
        // No process can begin or end without CPU time.
        let has_run = cpu_ns != terms.cpu_ns;
        if has_run && !terms.has_read_crowd {
            return None;
        }
        if has_run || self.cgroups.largest.has_run(&self.root) {
            self.cgroups.verify(now_ns, reader);
        }
        let known = terms
            .if_idle
            .filter(|_| !has_run && self.cgroups.counts_faults());
        let cgroup =
            (known.or_else(|| self.cgroups.read(reader))).filter(|it| terms.baseline.holds(*it))?;
        let readings = match has_run {
            true => self.processes.presence_check(now_ns)?,
            false => Vec::new(),
        };
        let vmstat = self.vmstat.as_ref().filter(|_| !readings.is_empty());
        Some(PresenceCheck {
            node: vmstat.and_then(|it| it.read(&mut self.processes.reader)),
            at_ns: monotonic_ns(),
            cgroup,
            cpu_ns,
            readings,
        })
    }

    /// Whether the kernel can wake us when the job's memory moves.
    pub fn has_alarm(&self) -> bool {
        self.counters.alarm().is_some() || self.cgroups.alarm.as_ref().is_some_and(|it| it.works())
    }

    /// Whether something has counted the faults of every process, seen or not.
    pub fn has_counted_all_faults(&self) -> bool {
        // A hidden process may be a setuid one, whose loss of its perf event cannot be seen.
        let has_gap = self.counters.loss().is_some() || self.processes.has_met_hidden();
        self.counters.has_perf() && !has_gap || self.cgroups.counts_faults()
    }

    /// The log's lines about other processes than `pids` are left out, as they would reach a trace.
    pub fn oom_evidence(&self, known_kills: u64, pids: &[u32]) -> OomEvidence {
        let cgroup = self.cgroups.memory.as_ref();
        let cgroup_kills = cgroup.and_then(MemoryCgroup::oom_kills);
        let mut evidence = OomEvidence {
            cgroup_kills,
            ..OomEvidence::default()
        };
        if cgroup_kills.is_none_or(|it| it > known_kills) {
            evidence.logged = kmsg::logged_kills(&self.root).unwrap_or_default();
            evidence.logged.retain(|it| pids.contains(&it.victim.pid));
            evidence.reached_limit = cgroup.and_then(MemoryCgroup::reached_limit);
        }
        evidence
    }

    /// `None` until a task runs its own program, as its limits are final only then.
    pub fn constraints(&self, request_bytes: Option<u64>) -> Option<Vec<Constraint>> {
        let task = self
            .processes
            .tracked()
            .iter()
            .find(|it| it.space().is_some())?;
        Some(constraints::tighter_than(
            &self.root,
            request_bytes,
            task.id.pid,
            self.cgroups.memory.as_ref(),
        ))
    }

    /// What the sources could not tell.
    pub fn caveats(&self) -> Vec<Caveat> {
        let mut caveats = self.cgroups.caveats();
        caveats.extend(self.counters.loss().map(perf_lost));
        caveats.extend(self.processes.has_met_hidden().then(processes_hidden));
        caveats
    }

    /// The sources that a sample's figures came from.
    pub fn sources_of(&self, sample: &Sample) -> impl Iterator<Item = Source> + use<> {
        let version = sample
            .cgroup
            .and(self.cgroups.memory.as_ref())
            .map(|it| it.version);
        let sources = [
            (Source::CgroupV1, version == Some(Version::V1)),
            (Source::CgroupV2, version == Some(Version::V2)),
            (
                Source::CgroupPeak,
                sample.cgroup.is_some_and(|it| it.peak_bytes.is_some()),
            ),
            (Source::Vmstat, sample.node.is_some()),
        ];
        sources
            .into_iter()
            .filter_map(|(source, is_used)| is_used.then_some(source))
    }

    /// The sources that find and count the step's processes.
    pub fn process_sources(&self) -> impl Iterator<Item = Source> + use<> {
        let sources = [
            (Source::Proc, !self.is_quiet),
            (Source::Perf, self.counters.had_perf()),
            (
                Source::CgroupCpu,
                self.counters.has_cgroup_cpu() || self.cgroups.counts_cpu_time(),
            ),
            (Source::FaultAlarm, self.counters.alarm().is_some()),
            (Source::Kcmp, self.processes.has_kcmp),
            (Source::CgroupProcs, self.processes.cursor.cgroup.is_some()),
            (Source::Mark, self.has_mark),
            (Source::Subreaper, self.role.is_command()),
        ];
        sources
            .into_iter()
            .filter_map(|(source, is_used)| is_used.then_some(source))
    }

    /// The cgroup's and the node's totals, which end a sample.
    fn read_totals(&mut self, sample: &mut Sample) {
        let reader = &mut self.processes.reader;
        self.cgroups.verify(sample.began_ns, reader);
        sample.cgroup = self.cgroups.read(reader);
        sample.node = (self.vmstat.as_ref()).and_then(|it| it.read(reader));
        sample.at_ns = monotonic_ns();
        if self.cgroups.processes.is_none() {
            self.processes.cursor.cgroup = None;
        }
    }

    /// Replaces perf events that processes have lost. A cgroup has counted their time all along.
    fn review_counters(&mut self, sample: &mut Sample) {
        if sample.counted.is_empty() {
            return;
        }
        let activities = self.processes.take_activity();
        for task in self.counters.review(&self.root, sample, &activities) {
            if let Some(pid) = activities.get(&task).and_then(|it| it.pids.first()) {
                self.count_by_cgroup(task, *pid);
            }
        }
    }

    fn count_by_cgroup(&mut self, task: TaskId, pid: u32) {
        if let Role::Step { task_count, .. } = self.role
            && let Some(file) = self.cgroups.task_cpu(pid, task_count <= 1)
        {
            self.counters.attach_cgroup(task, file);
        }
    }
}

fn perf_lost(loss: PerfLoss) -> Caveat {
    let until = if loss.is_replaced { " for a time" } else { "" };
    let cpu_time = if loss.has_cgroup_cpu {
        "CPU time is the cgroup's own count"
    } else {
        "CPU time is a lower bound if short-lived children were never waited for"
    };
    Caveat {
        code: "perf_lost".into(),
        message: format!(
            "a setuid program, such as a container's starter, put processes out of perf's \
             sight{until}; {cpu_time}, and a brief spike of memory can be missing"
        ),
    }
}

fn processes_hidden() -> Caveat {
    Caveat {
        code: "processes_hidden".into(),
        message: "some processes were hidden, as /proc is mounted with hidepid and they were \
                  setuid or not dumpable; their memory counts as nothing, even in the upper bound"
            .into(),
    }
}
