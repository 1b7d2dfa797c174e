//! Anonymous memory: page frames, and the address spaces that map them.

use steptally_core::units::MIB;

use super::events::{Event, Events};
use super::shmem::Mapping;

/// Large pages keep the toy small, and its errors well above every tolerance.
pub const PAGE: u64 = 8 * MIB;
/// A CPU adds its part of an RSS counter to the total when that part reaches this many pages.
const RSS_BATCH: i64 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lazy {
    No,
    /// `MADV_FREE` has put it on the file LRU, and the kernel may drop it.
    Clean,
    /// It was written since. It stays on the file LRU until reclaim finds it dirty.
    Reused,
}

#[derive(Debug, Clone, Copy)]
pub struct Frame {
    /// The step that it is charged to.
    pub step: usize,
    /// How many page tables map it, and how many hold a swap entry for it.
    pub mapcount: u64,
    pub swap_count: u64,
    pub lazy: Lazy,
}

impl Frame {
    pub fn users(&self) -> u64 {
        self.mapcount + self.swap_count
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Pte {
    pub frame: usize,
    pub is_swapped: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Space {
    pub step: usize,
    pub exec_id: u64,
    pub is_non_dumpable: bool,
    /// The child of a vfork has taken faults in it.
    pub has_guest_faults: bool,
    pub ptes: Vec<Pte>,
    pub mappings: Vec<Mapping>,
    /// `VmHWM`, in pages.
    pub high_water: u64,
    /// The most anonymous pages that it has held, swapped ones included.
    largest: u64,
    /// What each CPU has yet to add to `RssAnon`.
    unfolded: [i64; 2],
    /// The least and the most that `RssAnon` has lacked.
    error_range: (i64, i64),
}

impl Space {
    pub fn new(step: usize, exec_id: u64) -> Self {
        Self {
            step,
            exec_id,
            ..Self::default()
        }
    }

    pub fn swapped(&self) -> u64 {
        self.ptes.iter().filter(|it| it.is_swapped).count() as u64
    }

    /// `RssAnon` in pages, as /proc shows it.
    pub fn rss_anon(&self) -> u64 {
        (self.ptes.len() as u64 - self.swapped()).saturating_add_signed(-self.uncounted())
    }

    pub fn rss_shmem(&self) -> u64 {
        self.mappings.iter().map(|it| it.touched).sum()
    }

    pub fn uncounted(&self) -> i64 {
        self.unfolded.iter().sum()
    }

    /// How far apart the errors of any two readings of `RssAnon` can be, in pages.
    pub fn counter_error(&self) -> u64 {
        self.error_range.0.abs_diff(self.error_range.1)
    }

    pub fn high_water_misses_swap(&self) -> bool {
        self.largest > self.high_water + self.swapped() + self.counter_error()
    }

    pub fn update_high_water(&mut self) {
        self.largest = self.largest.max(self.ptes.len() as u64);
        self.high_water = self.high_water.max(self.rss_anon() + self.rss_shmem());
    }
}

#[derive(Debug, Default)]
pub struct Pages {
    pub frames: Vec<Frame>,
    pub spaces: Vec<Space>,
    /// The node's `pglazyfree`.
    pub lazily_freed: u64,
    /// The CPU that is changing RSS counters. `None` if the counters are exact.
    pub cpu: Option<usize>,
}

impl Pages {
    pub fn add_space(&mut self, space: Space) -> usize {
        self.spaces.push(space);
        self.spaces.len() - 1
    }

    pub fn allocate(&mut self, space: usize, count: usize) {
        for _ in 0..count {
            let pte = self.new_frame(space);
            self.spaces[space].ptes.push(pte);
            self.count(space, 1);
        }
    }

    pub fn unmap(&mut self, space: usize, from: usize, count: usize) {
        let ptes = &mut self.spaces[space].ptes;
        let range = from.min(ptes.len())..from.saturating_add(count).min(ptes.len());
        let mut resident = 0;
        for pte in ptes.drain(range) {
            *Self::counter(&mut self.frames, pte) -= 1;
            resident += i64::from(!pte.is_swapped);
        }
        self.count(space, -resident);
    }

    pub fn destroy(&mut self, space: usize) {
        self.unmap(space, 0, usize::MAX);
        self.spaces[space] = Space::default();
    }

    /// Fork copies the page tables of anonymous memory, and none of shared memory.
    pub fn fork(&mut self, parent: usize, events: &mut Events) -> usize {
        let mut space = self.spaces[parent].clone();
        events.note_if(space.uncounted() > 0, Event::ForkWithLowCounter);
        (space.high_water, space.unfolded, space.error_range) = Default::default();
        space.largest = 0;
        space.mappings.iter_mut().for_each(|it| it.touched = 0);
        for pte in &space.ptes {
            *Self::counter(&mut self.frames, *pte) += 1;
            events.note_if(
                self.frames[pte.frame].lazy == Lazy::Clean,
                Event::ForkWithLazyPages,
            );
        }
        let resident = space.ptes.len() as u64 - space.swapped();
        let child = self.add_space(space);
        self.count(child, resident as i64);
        child
    }

    /// Returns the faults that it takes.
    pub fn touch(&mut self, space: usize, count: usize, writes: bool, events: &mut Events) -> u64 {
        let mut faults = 0;
        for page in 0..count.min(self.spaces[space].ptes.len()) {
            let pte = self.spaces[space].ptes[page];
            let frame = &mut self.frames[pte.frame];
            let copies = writes && frame.users() > 1;
            if copies {
                *Self::counter(&mut self.frames, pte) -= 1;
                self.spaces[space].ptes[page] = self.new_frame(space);
                events.note(Event::CopyOnWrite);
            } else if pte.is_swapped {
                (frame.mapcount, frame.swap_count) = (frame.mapcount + 1, frame.swap_count - 1);
                self.spaces[space].ptes[page].is_swapped = false;
                events.note(Event::SwapIn);
                events.note_if(frame.swap_count > 0, Event::SharedPageSwappedIn);
            } else if writes && frame.lazy == Lazy::Clean {
                frame.lazy = Lazy::Reused;
                events.note(Event::LazyPageReused);
            }
            self.count(space, i64::from(pte.is_swapped));
            faults += u64::from(copies || pte.is_swapped);
        }
        faults
    }

    /// `MADV_FREE` drops swap entries at once, and passes over pages that another process has too.
    pub fn lazy_free(&mut self, space: usize, count: usize, events: &mut Events) {
        for page in (0..count.min(self.spaces[space].ptes.len())).rev() {
            let pte = self.spaces[space].ptes[page];
            let frame = &mut self.frames[pte.frame];
            if pte.is_swapped {
                self.unmap(space, page, 1);
            } else if frame.users() == 1 {
                self.lazily_freed += u64::from(frame.lazy == Lazy::No);
                events.note_if(frame.lazy == Lazy::Reused, Event::LazyFreeUncounted);
                events.note(Event::LazyFreed);
                frame.lazy = Lazy::Clean;
            }
        }
    }

    /// Drops the clean `MADV_FREE` pages from every process, and puts the dirty ones back on the
    /// anonymous LRU.
    pub fn reclaim(&mut self, space: usize, events: &mut Events) {
        for Pte { frame, .. } in self.spaces[space].ptes.clone() {
            if std::mem::replace(&mut self.frames[frame].lazy, Lazy::No) == Lazy::Clean {
                events.note(Event::LazyPageReclaimed);
                for (space, page) in self.reverse_map(frame) {
                    self.unmap(space, page, 1);
                }
            }
        }
    }

    /// A page goes to swap for all the processes that map it.
    pub fn swap_out(&mut self, space: usize, count: usize, events: &mut Events) {
        for Pte { frame, .. } in self.spaces[space].ptes.clone().into_iter().take(count) {
            let it = &mut self.frames[frame];
            if it.lazy != Lazy::Clean && it.mapcount > 0 {
                (it.swap_count, it.mapcount, it.lazy) = (it.users(), 0, Lazy::No);
                events.note(Event::SwapOut);
                for (space, page) in self.reverse_map(frame) {
                    self.spaces[space].ptes[page].is_swapped = true;
                    self.count(space, -1);
                }
            }
        }
    }

    /// Each address space in which the frame is present, and where.
    fn reverse_map(&self, frame: usize) -> Vec<(usize, usize)> {
        let place = |it: &Space| {
            it.ptes
                .iter()
                .position(|it| it.frame == frame && !it.is_swapped)
        };
        let spaces = self.spaces.iter().enumerate();
        spaces
            .filter_map(|(index, it)| Some((index, place(it)?)))
            .collect()
    }

    fn new_frame(&mut self, space: usize) -> Pte {
        self.frames.push(Frame {
            step: self.spaces[space].step,
            mapcount: 1,
            swap_count: 0,
            lazy: Lazy::No,
        });
        Pte {
            frame: self.frames.len() - 1,
            is_swapped: false,
        }
    }

    fn counter(frames: &mut [Frame], pte: Pte) -> &mut u64 {
        let frame = &mut frames[pte.frame];
        if pte.is_swapped {
            &mut frame.swap_count
        } else {
            &mut frame.mapcount
        }
    }

    /// Adds to `RssAnon` as `percpu_counter_add_batch` does.
    fn count(&mut self, space: usize, pages: i64) {
        let Some(cpu) = self.cpu else { return };
        let space = &mut self.spaces[space];
        let part = space.unfolded[cpu] + pages;
        space.unfolded[cpu] = if part.abs() >= RSS_BATCH { 0 } else { part };
        let (error, (least, most)) = (space.uncounted(), space.error_range);
        space.error_range = (least.min(error), most.max(error));
    }
}
