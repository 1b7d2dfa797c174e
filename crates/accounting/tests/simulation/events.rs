//! What has happened in a history. Properties count these to show that they are not vacuous, and
//! name some of them to keep known faults out.

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    CopyOnWrite,
    LazyFreed,
    LazyPageReused,
    LazyPageReclaimed,
    /// `MADV_FREE` on a page that has not left the file LRU, which `pglazyfree` does not count.
    LazyFreeUncounted,
    /// `MADV_FREE` in a process that has forked and not yet called exec.
    LazyFreeInFork,
    ForkWithLazyPages,
    SwapOut,
    SwapIn,
    /// Between two samples, a step's use of swap rose and then fell.
    FleetingSwap,
    /// A process once held more than its `VmHWM` and its present `VmSwap` together.
    HighWaterMissesSwap,
    /// A page is in the swap cache for one process, and still a swap entry for another.
    SharedPageSwappedIn,
    SharedMemoryMapped,
    TmpfsFileWritten,
    /// A tmpfs file was written and deleted between two samples.
    FleetingTmpfsFile,
    /// Between two samples, a step wrote a tmpfs file and its memory in use also fell.
    TmpfsWriteBesideFall,
    /// Between two samples, a step wrote a tmpfs file and lost a process's count of written bytes.
    TmpfsWriteUncounted,
    /// A step's tmpfs file has lost its name, and only a sibling's mapping keeps it.
    LentFileUnlinked,
    SharedMemoryFreed,
    /// Between two samples, an object that a scan had counted went and the node gained another.
    SharedMemoryFallMasked,
    /// Between two samples, a step made an object and the node lost an older one.
    SharedMemoryRiseMasked,
    /// Between two samples, an object of the step's went and somebody else made one.
    OwnObjectFreedBesideOthersNew,
    /// Between two samples, one process both freed anonymous pages and touched shared ones.
    SharedTouchBesideFree,
    SiblingsObjectMapped,
    OtherJobsObjectMade,
    OtherJobsObjectFreed,
    OtherJobsObjectMapped,
    /// The object is the same user's, and the mapping is writable.
    OtherJobsObjectMappedAsOwn,
    GuestRead,
    /// The child of a vfork took faults in an address space that has or gets a fork.
    GuestFaultedAmongForks,
    PageTablesRefused,
    /// The collector had to guess a non-dumpable fork's program, and put it in the wrong fork group.
    ForkGroupMistaken,
    /// A process called exec and became non-dumpable, so it seems to run its old program.
    ExecUnnoticed,
    UnfoundFork,
    CounterOff,
    ForkWithLowCounter,
    CacheFilled,
    /// Between two samples, the cache moved and shared memory of the step's went.
    CacheMovedBesideUnseenFall,
    CacheDroppedWhileLagging,
    BreakdownLaggedBesideSwap,
    /// Memory fell in a step that has had an unfound process, and whose cgroup's peak has cache in it.
    UnfoundFallBelowCachePeak,
    BreakdownLagged,
    SampleInterrupted,
    /// A fork that was born after a sample had listed the processes is left alone with older pages.
    UnlistedForkKeptPages,
    PageTablesScanned,
    /// A fork that no sample saw in its group may have had a share of the pages that a scan read.
    ScanMissedFork,
    SharedMemoryScanned,
    /// A scan passed over a non-dumpable process with a shared mapping that it has not touched.
    UntouchedMappingRefused,
    SiblingHeard,
    JobLockTaken,
    JobLockBusy,
    Kill,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Events(u128);

impl Events {
    pub fn note(&mut self, event: Event) {
        self.0 |= 1 << event as u64;
    }

    pub fn note_if(&mut self, condition: bool, event: Event) {
        self.0 |= u128::from(condition) << event as u64;
    }

    pub fn has(self, event: Event) -> bool {
        self.0 & 1 << event as u64 != 0
    }

    pub fn has_any(self, events: &[Event]) -> bool {
        events.iter().any(|it| self.has(*it))
    }
}
