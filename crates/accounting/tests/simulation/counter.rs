//! What a count of pages reads from the toy kernel, while the job goes on between any two reads.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use steptally_accounting::count::{Activity, FrameKind, Page, PageSource, Region, Rollup};
use steptally_accounting::observation::ProcessId;
use steptally_core::units::MILLISECOND_NS;

use super::history::Op;
use super::kernel::Kernel;
use super::pages::{Lazy, PAGE, Space};
use super::procfs::page_detail;
use super::scanner::Scanner;

/// It lets one core write an op's pages.
const OP_NS: u64 = 10 * MILLISECOND_NS;

pub struct Counter<'a> {
    kernel: &'a mut Kernel,
    scanner: &'a Scanner,
    /// What the job does next. The count takes as much of it as fits between its reads.
    ops: &'a mut VecDeque<(usize, Op)>,
    /// The resident frame at each physical number. A freed number is the first to be handed out again.
    physical: Vec<Option<usize>>,
    reads: usize,
}

impl<'a> Counter<'a> {
    pub fn new(
        kernel: &'a mut Kernel,
        scanner: &'a Scanner,
        ops: &'a mut VecDeque<(usize, Op)>,
    ) -> Self {
        let mut counter = Self {
            kernel,
            scanner,
            ops,
            physical: Vec::new(),
            reads: 0,
        };
        counter.number_frames();
        counter
    }

    /// Lets the job act before about one read in three, as the numbers of its ops have it.
    fn lose_cpu(&mut self) {
        self.reads += 1;
        while let Some(&(who, op)) = self
            .ops
            .front()
            .filter(|it| (it.0 + self.reads).is_multiple_of(3))
        {
            self.ops.pop_front();
            self.kernel.act(who, op);
            self.number_frames();
        }
    }

    fn number_frames(&mut self) {
        let frames = &self.kernel.pages.frames;
        for slot in &mut self.physical {
            slot.take_if(|it| frames[*it].mapcount == 0);
        }
        for index in (0..frames.len()).filter(|it| frames[*it].mapcount > 0) {
            if !self.physical.contains(&Some(index)) {
                match self.physical.iter_mut().find(|it| it.is_none()) {
                    Some(slot) => *slot = Some(index),
                    None => self.physical.push(Some(index)),
                }
            }
        }
    }

    fn readable(&mut self, process: ProcessId) -> Option<Space> {
        self.lose_cpu();
        let space = self.kernel.space(process);
        space
            .filter(|it| self.kernel.machine.is_root || !it.is_non_dumpable)
            .cloned()
    }
}

impl PageSource for Counter<'_> {
    fn shows_frames(&self) -> bool {
        self.kernel.machine.is_root
    }

    fn activity(&mut self, process: ProcessId) -> Option<Activity> {
        self.lose_cpu();
        self.kernel.process(process).map(|it| Activity {
            faults: it.own.faults,
            cpu_ns: it.ops * OP_NS,
        })
    }

    fn regions(&mut self, process: ProcessId) -> Option<(Vec<Region>, u64)> {
        let pages = self.readable(process)?.ptes.len() as u64;
        // Small mappings, so that the job can act in the middle of a walk.
        let region = |start| Region {
            pages: start..start + 8,
            is_shared: false,
        };
        Some(((0..pages + 8).step_by(8).map(region).collect(), pages))
    }

    fn walk(
        &mut self,
        process: ProcessId,
        region: &Region,
        mut visit: impl FnMut(Page),
    ) -> Option<()> {
        let ptes = self.readable(process)?.ptes;
        for pte in region.pages.clone().filter_map(|it| ptes.get(it as usize)) {
            let number = self.physical.iter().position(|it| *it == Some(pte.frame));
            visit(match pte.is_swapped {
                true => Page::Slot(pte.frame as u64),
                false => Page::Frame(number.unwrap() as u64),
            });
        }
        Some(())
    }

    fn classify(&mut self, frames: Range<u64>, mut visit: impl FnMut(u64, FrameKind)) {
        for number in frames {
            if number % 8 == 0 {
                self.lose_cpu();
            }
            if let Some(index) = self.physical[number as usize] {
                let frame = self.kernel.pages.frames[index];
                visit(
                    number,
                    match frame.lazy {
                        Lazy::No if frame.swap_count > 0 => FrameKind::SwapCached,
                        Lazy::No => FrameKind::Anonymous,
                        Lazy::Clean | Lazy::Reused => FrameKind::Lazy,
                    },
                );
            }
        }
    }

    fn rollup(&mut self, process: ProcessId) -> Option<Rollup> {
        let space = self.readable(process)?;
        let detail = page_detail(self.kernel, &space);
        let frames = space
            .ptes
            .iter()
            .map(|it| self.kernel.pages.frames[it.frame]);
        let lazy = frames.filter(|it| it.lazy == Lazy::Clean);
        Some(Rollup {
            anon_bytes: detail.walked_bytes,
            share_bytes: detail.proportional_bytes?.0,
            lazy_bytes: detail.lazily_freed_bytes?,
            lazy_share_bytes: lazy.map(|it| PAGE.div_ceil(it.mapcount)).sum(),
            swap_bytes: space.swapped() * PAGE,
            hugetlb_bytes: 0,
        })
    }

    fn huge_allocated_bytes(&mut self) -> Option<u64> {
        Some(0)
    }

    fn swap_cached_bytes(&mut self) -> u64 {
        self.lose_cpu();
        let frames = self.kernel.pages.frames.iter();
        frames
            .filter(|it| it.mapcount > 0 && it.swap_count > 0)
            .count() as u64
            * PAGE
    }

    fn shared_objects(&mut self) -> BTreeMap<u64, u64> {
        self.lose_cpu();
        self.scanner.own_objects(self.kernel)
    }
}
