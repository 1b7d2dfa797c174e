//! One shared memory object: what a scan sees of it, and how much of it is the step's.

use steptally_core::bounds::Bounds;
use steptally_core::units::{MIB, SECOND_NS};

use super::credit::Credit;

/// Growth and credit that are further apart than this have nothing to do with each other.
pub const RECENT_NS: u64 = 2 * SECOND_NS;

/// The firmest hold that any process of the step has on an object.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    #[default]
    None,
    Reads,
    /// Open for writing.
    Writes,
    /// Mapped for writing, as programs that only read often have it too.
    Maps,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Origin {
    /// An anonymous shared mapping, which only a fork can pass on.
    Step,
    /// The user's, and newer than the step.
    #[default]
    New,
    /// The same, in a file system that only the job's mount namespace has.
    Private,
    /// The user's, and older than the step. Only its growth can be the step's.
    Older,
    OtherUser,
}

/// How much of one object the step's holds on it show that it can have filled. Credit is
/// step-wide, and so cannot tell a step that fills an object from one that is busy beside it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Reach {
    /// How far a descriptor has advanced, beyond what reading can account for.
    pub written_bytes: u64,
    /// The resident shared pages of the processes that map it for writing, at most a page a fault.
    pub mapped_bytes: u64,
}

/// What a scan sees of an object.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sighting {
    /// Exact, unless only page tables show the object.
    pub bytes: Bounds,
    pub origin: Origin,
    pub hold: Hold,
    pub reach: Reach,
    /// The device of the mounted file system that it is in.
    pub device: Option<u64>,
    pub is_hugetlb: bool,
    /// It would stay on the node if the step ended now.
    pub lasts: bool,
}

/// What a step tells the node's other steps about an object that it counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    /// The part in its lower bound. With 0, the object is in its best figure only.
    pub firm_bytes: u64,
    pub since_ns: u64,
    /// It rests on a mapping, and so may be of pages that another step made.
    pub is_by_touch: bool,
}

/// Another step's claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rival {
    pub claim: Claim,
    pub is_sibling: bool,
    pub wins_ties: bool,
}

impl Claim {
    /// How much of an object of this size the earlier firm claims leave. Steps of one job share an
    /// object. Another job's earlier claim takes it all, as that job may be filling it yet.
    pub fn room_bytes(self, object_bytes: u64, rivals: &[Rival]) -> u64 {
        let earlier = (rivals.iter()).filter(|it| it.claim.firm_bytes > 0 && self.yields_to(it));
        earlier.fold(object_bytes, |room, it| match it.is_sibling {
            true => room.saturating_sub(it.claim.firm_bytes),
            false => 0,
        })
    }

    fn yields_to(self, rival: &Rival) -> bool {
        let rank = |it: Self| (it.firm_bytes == 0, it.since_ns);
        rank(rival.claim) < rank(self) || rank(rival.claim) == rank(self) && rival.wins_ties
    }
}

#[derive(Debug, Clone, Default)]
pub struct Object {
    pub seen: Sighting,
    /// Its latest hold for writing, or else the firmest that it has had.
    pub tie: Hold,
    /// What it had at first sight, if that cannot have been the step's.
    foreign_bytes: u64,
    /// The most that other steps have firmly claimed.
    rivals_bytes: u64,
    /// What credit had covered when a sibling claimed it by touch. It stays in the upper bound.
    contested_bytes: u64,
    /// The part that any credit has covered, and that firm credit has.
    pub covered_bytes: u64,
    proven_bytes: u64,
    /// The furthest that its [`Reach`] has been, and whether the latest scan found it further.
    reached_bytes: u64,
    is_advancing: bool,
    /// Growth that credit may yet cover.
    pub awaiting_bytes: u64,
    /// The latest growth that a scan found, and when that scan was ordered.
    growth_bytes: u64,
    pub grew_ns: u64,
    /// There is a sign, beside credit, that it is the step's.
    pub is_likely: bool,
    /// It is in another step's best figure.
    is_taken: bool,
    pub claim: Option<Claim>,
    /// Its firm bytes as the last scan left them.
    settled_bytes: u64,
}

impl Object {
    pub fn new(seen: Sighting) -> Self {
        let mut object = Self::default();
        if matches!(seen.origin, Origin::Older | Origin::OtherUser) {
            (object.seen, object.foreign_bytes) = (seen, seen.bytes.best);
        }
        object.seen.origin = seen.origin;
        object
    }

    /// The step has held it for writing.
    pub fn is_tied(&self) -> bool {
        self.tie >= Hold::Writes
    }

    /// The step can have filled it by means that earn no credit, or while no scan could find it.
    pub fn is_within_reach(&self) -> bool {
        self.is_tied() || self.seen.origin == Origin::Private || !self.seen.lasts
    }

    /// Returns how much it has lost of what credit had covered.
    pub fn update(&mut self, seen: Sighting, at_ns: u64) -> u64 {
        let (before, now) = (self.seen.bytes.best, seen.bytes.best);
        // Where a file has no birth time, a change makes it look new.
        let origin = self.seen.origin;
        self.seen = Sighting { origin, ..seen };
        if seen.hold >= Hold::Writes.min(self.tie) {
            self.tie = seen.hold;
        }
        self.is_likely |= seen.hold != Hold::None || origin == Origin::Private;
        if now > before && origin != Origin::OtherUser {
            (self.growth_bytes, self.grew_ns) = (now - before, at_ns);
            self.awaiting_bytes += now - before;
        }
        self.note_reach(now.saturating_sub(before));
        self.foreign_bytes = self.foreign_bytes.min(now);
        self.rivals_bytes = self.rivals_bytes.min(now);
        self.contested_bytes = self.contested_bytes.min(now);
        let (covered, room) = (self.covered_bytes, now - self.foreign_bytes);
        self.proven_bytes = self.proven_bytes.saturating_sub(before.saturating_sub(now));
        self.covered_bytes = covered.min(room);
        self.proven_bytes = self.proven_bytes.min(room);
        self.settled_bytes = self.claim.map_or(0, |it| it.firm_bytes);
        self.awaiting_bytes = self.awaiting_bytes.min(room - self.covered_bytes);
        // The node's count of shared memory leaves huge pages out, so they earn no credit.
        let is_new = matches!(origin, Origin::New | Origin::Private);
        if origin == Origin::Step || seen.is_hugetlb && is_new {
            (self.covered_bytes, self.proven_bytes, self.awaiting_bytes) = (now, now, 0);
            self.reached_bytes = now;
        }
        covered - self.covered_bytes.min(covered)
    }

    fn note_reach(&mut self, growth_bytes: u64) {
        let (seen, before) = (self.seen, self.reached_bytes);
        let shown = match seen.origin {
            Origin::Private => u64::MAX,
            _ => (seen.reach.written_bytes).saturating_add(seen.reach.mapped_bytes),
        };
        // No scan sees where a writer stood when it let go.
        let has_finished = self.is_advancing && seen.hold < Hold::Writes;
        let last_bytes = if has_finished { growth_bytes } else { 0 };
        self.reached_bytes = shown.max(before + last_bytes).min(seen.bytes.best);
        self.is_advancing = shown.min(seen.bytes.best) > before;
    }

    /// Spends the credit that can put an object into the lower bound, once it is tied.
    pub fn take_firm(&mut self, credit: &mut Credit, at_ns: u64) {
        let is_recent = at_ns <= self.grew_ns + RECENT_NS;
        if self.tie == Hold::Maps {
            let unproven = self.covered_bytes - self.proven_bytes;
            let open = if is_recent { self.awaiting_bytes } else { 0 };
            let touched = spend(unproven + open, &mut [&mut credit.touched_bytes]);
            let made = touched.saturating_sub(unproven);
            credit.faulted_bytes = credit.faulted_bytes.saturating_sub(made);
            self.cover(made);
            self.proven_bytes += touched;
        }
        let Credit {
            faulted_bytes,
            written_bytes,
            late_written_bytes,
            ..
        } = credit;
        if self.tie == Hold::Writes && is_recent {
            // Weaker credit may have covered growth whose writes were yet to be read.
            let unproven = self.covered_bytes - self.proven_bytes;
            self.proven_bytes += spend(unproven, &mut [written_bytes, late_written_bytes]);
        }
        // A step that maps another's file may be writing its results elsewhere.
        let is_written =
            self.seen.device.is_none() || self.seen.reach.written_bytes > self.proven_bytes;
        let takes_writes = self.tie == Hold::Writes || self.is_tied() && is_written;
        self.proven_bytes += match takes_writes {
            true => self.take(&mut [written_bytes, late_written_bytes, faulted_bytes]),
            false => self.take(&mut [faulted_bytes]),
        };
    }

    /// Covers what is awaiting, unless the object has outgrown all these sources by far.
    pub fn take(&mut self, sources: &mut [&mut u64]) -> u64 {
        let available = sources
            .iter()
            .fold(0, |sum: u64, it| sum.saturating_add(**it));
        // A scan that is slow to run sees growth whose credit comes in parts, with later scans.
        let takes_any = self.tie == Hold::Writes;
        if !takes_any && !is_most_of(available, self.growth_bytes.min(self.awaiting_bytes)) {
            return 0;
        }
        let bytes = spend(self.awaiting_bytes, sources);
        self.cover(bytes);
        bytes
    }

    fn cover(&mut self, bytes: u64) {
        self.covered_bytes += bytes;
        self.awaiting_bytes -= bytes;
    }

    pub fn renew_claim(&mut self, now_ns: u64) {
        let shown_bytes = self.proven_bytes.min(self.reached_bytes);
        let firm_bytes = if self.is_tied() { shown_bytes } else { 0 };
        let is_worth_it = firm_bytes > 0 || self.share().best >= MIB;
        let standing = (self.claim).filter(|it| (it.firm_bytes > 0) == (firm_bytes > 0));
        self.claim = is_worth_it.then_some(Claim {
            firm_bytes,
            since_ns: standing.map_or(now_ns, |it| it.since_ns),
            is_by_touch: self.tie == Hold::Maps,
        });
    }

    /// What it gives up stays so after the rival has ended.
    pub fn yield_to(&mut self, rivals: &[Rival], now_ns: u64) {
        let own = self.claim.unwrap_or(Claim {
            firm_bytes: 0,
            since_ns: now_ns,
            is_by_touch: false,
        });
        if rivals
            .iter()
            .any(|it| it.is_sibling && it.claim.is_by_touch)
        {
            self.contested_bytes = self.possible_bytes();
        }
        let claimed = (rivals.iter().map(|it| it.claim.firm_bytes)).fold(0, u64::saturating_add);
        let mut room = own.room_bytes(self.seen.bytes.best, rivals);
        if self.settled_bytes > 0 {
            // A claim that grows must not take what a later one is counting already.
            let unclaimed = self.seen.bytes.best.saturating_sub(claimed);
            room = room.min(unclaimed.max(self.settled_bytes));
        }
        self.covered_bytes = self.covered_bytes.min(room);
        self.proven_bytes = self.proven_bytes.min(room);
        self.rivals_bytes = self.rivals_bytes.max(claimed);
        self.is_taken |= rivals.iter().any(|it| own.yields_to(it));
        self.renew_claim(now_ns);
    }

    /// The most that credit has covered.
    pub fn possible_bytes(&self) -> u64 {
        self.covered_bytes.max(self.contested_bytes)
    }

    /// The step's part.
    pub fn share(&self) -> Bounds {
        let bytes = self.seen.bytes;
        let not_ours = self.foreign_bytes.max(self.rivals_bytes);
        let [room, most] = [bytes.best, bytes.max].map(|it| it.saturating_sub(not_ours));
        let covered = self.covered_bytes.min(room);
        // Credit lags behind an object that is growing.
        let whole = if is_most_of(covered, room) { room } else { 0 };
        let likely = match self.rivals_bytes {
            _ if self.is_taken || !self.is_likely => 0,
            0 if self.is_tied() => whole.max(covered),
            _ if self.is_tied() => covered,
            _ => whole,
        };
        let firm = self.claim.map_or(0, |it| it.firm_bytes);
        if self.is_within_reach() {
            Bounds::new(
                firm.min(bytes.min),
                likely.max(firm),
                most.max(self.contested_bytes),
            )
        } else {
            Bounds::new(0, likely, whole.max(self.contested_bytes))
        }
    }
}

fn is_most_of(part: u64, whole: u64) -> bool {
    part >= whole - whole / 4
}

/// Takes up to `bytes` from the sources in turn, and returns how much that was.
pub fn spend(bytes: u64, sources: &mut [&mut u64]) -> u64 {
    sources.iter_mut().fold(0, |spent, source| {
        let part = (bytes - spent).min(**source);
        **source -= part;
        spent + part
    })
}
