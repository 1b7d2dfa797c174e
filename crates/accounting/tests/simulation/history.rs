//! Histories, and the generator of random ones.

use proptest::prelude::*;

/// What a process does, or what is done to it. Sizes are in pages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Allocate(usize),
    Free(usize),
    /// It writes to its first pages.
    Overwrite(usize),
    /// It reads its first pages.
    Read(usize),
    /// It uses this many milliseconds of CPU time, and reads as many bytes.
    Burn(u64),
    Fork,
    Vfork,
    /// No sample finds the child or its descendants, as behind `hidepid`.
    ForkUnfound,
    Exec,
    Exit,
    /// Its parent will not wait for it.
    ExitUnwaited,
    Wait,
    /// `prctl(PR_SET_DUMPABLE, 0)`, under a sampler that is not root.
    SetNonDumpable,
    /// `MADV_FREE` on its first pages.
    LazyFree(usize),
    /// The kernel takes back its `MADV_FREE` pages. The process does not run.
    Reclaim,
    /// The kernel swaps out its first pages. The process does not run.
    SwapOut(usize),
    /// It maps and fills shared memory that has no name, and so goes with its last mapping.
    MapShared(usize),
    /// It maps and fills a new tmpfs file.
    MapTmpfsFile(usize),
    /// It fills a new tmpfs file with `write`, which takes no faults, and closes it.
    WriteTmpfsFile(usize),
    /// It maps the tmpfs file with this index, read-only, and touches every page.
    AttachReadOnly(usize),
    AttachWritable(usize),
    /// It touches every page of the shared mappings that it inherited.
    TouchShared,
    /// It unmaps its oldest shared mapping.
    Detach,
    /// It deletes the job's tmpfs file with this index.
    Unlink(usize),
    /// Another job of the same user writes a tmpfs file.
    SameUserWrites(usize),
    OtherUserWrites(usize),
    /// Another job deletes its tmpfs file with this index.
    OtherJobUnlinks(usize),
    /// It reads a file from disk into the page cache.
    FillCache(usize),
    /// The kernel drops its step's page cache. The process does not run.
    DropCache,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Turn {
    /// The number picks one of the processes that can run, oldest first.
    Act(usize, Op),
    /// This step's sampler takes a sample.
    Sample(usize),
    /// The same, but it loses its CPU after reading so many processes, while the job acts.
    InterruptedSample(usize, usize, Vec<(usize, Op)>),
    /// This step's worker does one more read of the scan under way.
    Scan(usize),
    /// The job stands still for so many milliseconds, and the samplers keep their own schedules.
    Pause(u64),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Cgroup {
    #[default]
    None,
    Exact,
    /// `memory.stat` is flushed only after some pages or some seconds.
    Lagging,
}

/// What stays the same throughout a history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Machine {
    pub steps: usize,
    pub cgroup: Cgroup,
    /// An inherited perf event counts each step's CPU time and faults.
    pub has_perf: bool,
    /// The step's cgroup does so in its place, if there is one, and a presence check follows each op.
    pub takes_presence_checks: bool,
    /// RSS counters are batched per CPU.
    pub batches_rss: bool,
    /// A scan is started after every sample, so that soundness does not rest on the scan policy.
    pub scans_always: bool,
    /// The sampler may read page frames.
    pub is_root: bool,
    /// The estimator is told that each process is twice its size, and that none is a fork.
    pub misleads: bool,
}

impl Machine {
    pub const PLAIN: Self = Self {
        steps: 1,
        cgroup: Cgroup::None,
        has_perf: true,
        takes_presence_checks: false,
        batches_rss: false,
        scans_always: false,
        is_root: true,
        misleads: false,
    };

    pub fn counts_by_cgroup(self) -> bool {
        self.takes_presence_checks && self.has_perf && self.cgroup != Cgroup::None
    }
}

#[derive(Debug, Clone)]
pub struct History {
    pub machine: Machine,
    pub turns: Vec<Turn>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Feature {
    LazyFree,
    SharedMemory,
    OtherJobs,
    Swap,
    Vfork,
    NonDumpable,
    Unfound,
    CounterError,
    Cgroup,
    LaggingCgroup,
    Steps,
    Interruptions,
    Pauses,
    MisledEstimator,
}

/// An op's weight, and how to make it from a size of 1 to 11.
type Choice = (usize, fn(usize) -> Op);

const PLAIN_OPS: &[Choice] = &[
    (3, Op::Allocate),
    (2, Op::Free),
    (2, Op::Overwrite),
    (2, |size| Op::Burn((size * size * 7) as u64 - 6)),
    (4, |_| Op::Fork),
    (1, |_| Op::Exec),
    (2, |_| Op::Exit),
    (1, |_| Op::ExitUnwaited),
    (2, |_| Op::Wait),
];

impl Feature {
    fn ops(self) -> &'static [Choice] {
        match self {
            Self::LazyFree => &[(2, Op::LazyFree), (1, Op::Overwrite), (1, |_| Op::Reclaim)],
            Self::SharedMemory => &[
                (1, Op::MapShared),
                (1, Op::MapTmpfsFile),
                (1, Op::WriteTmpfsFile),
                (1, Op::AttachReadOnly),
                (1, Op::AttachWritable),
                (1, |_| Op::TouchShared),
                (1, |_| Op::Detach),
                (1, Op::Unlink),
            ],
            Self::OtherJobs => &[
                (1, Op::SameUserWrites),
                (1, Op::OtherUserWrites),
                (1, Op::OtherJobUnlinks),
                (1, Op::AttachReadOnly),
                (1, Op::AttachWritable),
            ],
            Self::Swap => &[(2, Op::SwapOut), (1, Op::Read)],
            Self::Vfork => &[(2, |_| Op::Vfork), (1, |_| Op::Exec)],
            Self::NonDumpable => &[(1, |_| Op::SetNonDumpable)],
            Self::Unfound => &[(1, |_| Op::ForkUnfound)],
            Self::Cgroup | Self::LaggingCgroup => &[(1, Op::FillCache), (1, |_| Op::DropCache)],
            Self::CounterError
            | Self::Steps
            | Self::Interruptions
            | Self::Pauses
            | Self::MisledEstimator => &[],
        }
    }
}

/// Random histories with all the features of `always`, and each of `sometimes` in one of three.
pub fn histories(always: &[Feature], sometimes: &[Feature]) -> impl Strategy<Value = History> {
    let chosen = prop::collection::vec(prop::bool::weighted(1.0 / 3.0), sometimes.len());
    // One number a turn is many times quicker to generate than a tree of strategies.
    let turns = prop::collection::vec(any::<u128>().no_shrink(), 0..150);
    (chosen, any::<[bool; 3]>(), turns).prop_map(|(chosen, [a, b, c], turns)| {
        let extra = sometimes.iter().zip(chosen).filter(|it| it.1);
        let features: Vec<Feature> = always.iter().chain(extra.map(|it| it.0)).copied().collect();
        let has = |feature| features.contains(&feature);
        let machine = Machine {
            steps: if has(Feature::Steps) {
                2 + usize::from(a)
            } else {
                1
            },
            cgroup: match (has(Feature::LaggingCgroup), has(Feature::Cgroup)) {
                (true, _) => Cgroup::Lagging,
                (false, true) => Cgroup::Exact,
                (false, false) => Cgroup::None,
            },
            has_perf: !b,
            takes_presence_checks: a,
            batches_rss: has(Feature::CounterError),
            scans_always: c,
            is_root: a == c && !has(Feature::NonDumpable),
            misleads: has(Feature::MisledEstimator),
        };
        let choices = PLAIN_OPS
            .iter()
            .chain(features.iter().flat_map(|it| it.ops()));
        let ops: Vec<_> = choices.flat_map(|&(weight, op)| vec![op; weight]).collect();
        let turn = |number| Digits(number).turn(machine.steps, &features, &ops);
        History {
            machine,
            turns: turns.into_iter().map(turn).collect(),
        }
    })
}

/// A random number, spent digit by digit.
struct Digits(u128);

impl Digits {
    fn below(&mut self, base: usize) -> usize {
        let digit = self.0 % base as u128;
        self.0 /= base as u128;
        digit as usize
    }

    fn act(&mut self, ops: &[fn(usize) -> Op]) -> (usize, Op) {
        (
            self.below(64),
            ops[self.below(ops.len())](1 + self.below(11)),
        )
    }

    fn turn(mut self, steps: usize, features: &[Feature], ops: &[fn(usize) -> Op]) -> Turn {
        let step = self.below(steps);
        match self.below(28) {
            0..16 => {
                let (who, op) = self.act(ops);
                Turn::Act(who, op)
            }
            16..20 if features.contains(&Feature::Interruptions) => {
                let (first, count) = (self.below(13), self.below(5));
                Turn::InterruptedSample(step, first, (0..count).map(|_| self.act(ops)).collect())
            }
            16..20 => Turn::Sample(step),
            20 if features.contains(&Feature::Pauses) => Turn::Pause(8),
            _ => Turn::Scan(step),
        }
    }
}
