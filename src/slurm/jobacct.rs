//! Slurm's private `struct jobacctinfo`. This is the only place that touches a private structure.
//!
//! Nothing is written until the layout has been confirmed on a scratch record, and until then
//! memory is read only through [`super::xmalloc`], where a wrong pointer cannot crash.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use steptally_accounting::enforceable::EnforceableBytes;
use steptally_accounting::usage::Usage;
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

use super::bindings::{JOBACCT_DATA_RUSAGE, JOBACCT_DATA_TOT_RSS};
use super::symbol::host_symbol;
use super::xmalloc::{Block, size_at, word_at};

const LAYOUTS: [Layout; 4] = [
    // 20.11.
    Layout::new(288, 120, Seconds::U32),
    // 21.08 to 24.05.
    Layout::new(304, 136, Seconds::U64),
    // 24.11.0 to 24.11.3.
    Layout::new(312, 144, Seconds::U64),
    // 24.11.4 to 26.11.
    Layout::new(320, 152, Seconds::U64),
];
/// `tres_usage_in_min` and `tres_usage_in_tot`, from `tres_usage_in_max`.
const MIN: usize = 24;
const TOTAL: usize = 48;
/// Indexes in the `tres_usage` arrays: milliseconds and bytes.
const CPU: usize = 0;
const MEMORY: usize = 1;

/// The type of the seconds in the two CPU times. A u32 of microseconds follows each.
#[derive(Debug, Clone, Copy)]
enum Seconds {
    U32,
    U64,
}

impl Seconds {
    /// The offsets of the seconds and the microseconds of system time, and then of user time.
    fn offsets(self) -> [[usize; 2]; 2] {
        match self {
            Self::U32 => [[4, 8], [12, 16]],
            Self::U64 => [[8, 16], [24, 32]],
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Layout {
    size: usize,
    /// The offset of `tres_usage_in_max`.
    max_offset: usize,
    seconds: Seconds,
}

impl Layout {
    const fn new(size: usize, max_offset: usize, seconds: Seconds) -> Self {
        Self {
            size,
            max_offset,
            seconds,
        }
    }

    /// Has Slurm write sentinels into a scratch record, and looks for them where we would write.
    pub fn confirm() -> Option<Self> {
        const SENTINEL: u64 = 0x0074_616c_6c79;
        // SAFETY: these signatures and data types are the same in every known release, all zeros is
        // a valid rusage, and the scratch record is destroyed once, after its last use.
        unsafe {
            let create = host_symbol::<unsafe extern "C" fn(*mut c_void) -> *mut c_void>(
                c"jobacctinfo_create",
            )?;
            let destroy = host_symbol::<unsafe extern "C" fn(*mut c_void)>(c"jobacctinfo_destroy")?;
            let set = host_symbol::<
                unsafe extern "C" fn(*mut c_void, u32, *mut c_void, u16) -> c_int,
            >(c"jobacctinfo_setinfo")?;
            let scratch = Some(create(null_mut())).filter(|it| !it.is_null())?;
            let (mut bytes, mut times) = (SENTINEL, std::mem::zeroed::<libc::rusage>());
            times.ru_stime = libc::timeval {
                tv_sec: 11,
                tv_usec: 12,
            };
            times.ru_utime = libc::timeval {
                tv_sec: 13,
                tv_usec: 14,
            };
            set(scratch, JOBACCT_DATA_TOT_RSS, (&raw mut bytes).cast(), 0);
            set(scratch, JOBACCT_DATA_RUSAGE, (&raw mut times).cast(), 0);
            let layout = Self::recognise(scratch as usize, SENTINEL);
            destroy(scratch);
            layout
        }
    }

    fn recognise(address: usize, sentinel: u64) -> Option<Self> {
        let layout = LAYOUTS.into_iter().find(|it| it.fits(address))?;
        let record = Block::at(address)?;
        let times = (layout.seconds.offsets()).map(|time| time.map(|it| record.u32(it)));
        let totals = record.follow(layout.max_offset + TOTAL)?;
        let has_sentinels = times == [[Some(11), Some(12)], [Some(13), Some(14)]]
            && totals.u64(8 * MEMORY)? == sentinel;
        has_sentinels.then_some(layout)
    }

    /// Whether this is such a record, whose three arrays are xmalloc's and long enough.
    fn fits(&self, address: usize) -> bool {
        let is_array = |offset: usize| {
            let size = word_at(address + self.max_offset + offset).and_then(size_at);
            size.is_some_and(|it| it > 8 * MEMORY && it % 8 == 0)
        };
        size_at(address) == Some(self.size) && [0, MIN, TOTAL].into_iter().all(is_array)
    }

    /// The record in which slurmstepd adds up the tasks that have ended: the only one that its
    /// step structure points to. `jobacct_id` is what `add_task` is given.
    pub fn find_sum(self, jobacct_id: usize) -> Option<usize> {
        const LARGEST_STEP: usize = 16 << 10;
        let step = Block::at(word_at(jobacct_id + 8)?).filter(|it| it.size() <= LARGEST_STEP)?;
        let fields = (0..step.size()).step_by(8).filter_map(|it| step.word(it));
        let mut sums = fields.filter(|it| *it > 1 << 16 && it % 8 == 0 && self.fits(*it));
        sums.next().filter(|_| sums.next().is_none())
    }

    /// # Safety
    /// `address` must be a record of Slurm's that nothing else uses while the result lives.
    pub unsafe fn record(self, address: usize) -> Jobacct {
        Jobacct {
            base: address as *mut u8,
            layout: self,
        }
    }
}

pub struct Jobacct {
    base: *mut u8,
    layout: Layout,
}

impl Jobacct {
    pub fn pid(&self) -> u32 {
        // SAFETY: the record is live, and starts with its pid.
        unsafe { self.base.cast::<u32>().read() }
    }

    /// As the stock gatherer fills a task's record: the minimum over one task is its maximum.
    pub fn set_task(&mut self, usage: Usage, now: EnforceableBytes, peak_bytes: u64) {
        self.set_times(usage);
        for offset in [0, MIN, TOTAL] {
            *self.figure(offset, CPU) = usage.cpu_ns / MILLISECOND_NS;
            *self.figure(offset, MEMORY) = if offset == TOTAL {
                now.get()
            } else {
                peak_bytes
            };
        }
    }

    /// Slurm keeps only whole seconds of a task's record, and adds up peaks from different moments.
    pub fn set_sum(&mut self, usage: Usage, peak_bytes: u64, largest_share_bytes: u64) {
        self.set_times(usage);
        *self.figure(TOTAL, CPU) = usage.cpu_ns / MILLISECOND_NS;
        *self.figure(TOTAL, MEMORY) = peak_bytes;
        let max = self.figure(0, MEMORY);
        *max = if *max == u64::MAX {
            largest_share_bytes
        } else {
            largest_share_bytes.max(*max)
        };
    }

    fn set_times(&mut self, usage: Usage) {
        let times = [usage.system_ns, usage.cpu_ns - usage.system_ns];
        for ([whole, micro], ns) in self.layout.seconds.offsets().into_iter().zip(times) {
            let seconds = ns / SECOND_NS;
            // SAFETY: the sentinels were found at these offsets.
            unsafe {
                let (whole, micro) = (self.base.add(whole), self.base.add(micro));
                match self.layout.seconds {
                    Seconds::U32 => {
                        (whole.cast::<u32>()).write(seconds.try_into().unwrap_or(u32::MAX))
                    }
                    Seconds::U64 => whole.cast::<u64>().write(seconds),
                }
                micro.cast::<u32>().write((ns % SECOND_NS / 1000) as u32);
            }
        }
    }

    fn figure(&mut self, offset: usize, index: usize) -> &mut u64 {
        // SAFETY: every record that Slurm creates has these arrays, as the scratch one had.
        unsafe {
            &mut *self
                .base
                .add(self.layout.max_offset + offset)
                .cast::<*mut u64>()
                .read()
                .add(index)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::xmalloc::leak;
    use super::*;

    const NARROW: &[u32] = &[0, 11, 12, 13, 14];
    const WIDE: &[u32] = &[0, 0, 11, 0, 12, 0, 13, 0, 14];

    /// A record of `size` bytes that has this start, and its arrays at `max_offset`.
    fn scratch(size: usize, max_offset: usize, start: &[u32]) -> usize {
        let array = leak(64, &[(8, &77_u64.to_ne_bytes())]).to_ne_bytes();
        let start = Vec::from_iter(start.iter().flat_map(|it| it.to_ne_bytes()));
        let mut fields = vec![(0, &start[..])];
        fields.extend([0, MIN, TOTAL].map(|it| (max_offset + it, &array[..])));
        leak(size, &fields)
    }

    #[test]
    fn only_a_known_size_with_the_sentinels_in_place_is_accepted() {
        let is_accepted = |size, max_offset, start| {
            Layout::recognise(scratch(size, max_offset, start), 77).is_some()
        };
        assert!(is_accepted(320, 152, WIDE) && is_accepted(288, 120, NARROW));
        assert!(!is_accepted(328, 160, WIDE));
        assert!(!is_accepted(320, 144, WIDE));
        assert!(!is_accepted(288, 120, WIDE));
    }

    #[test]
    fn times_are_written_in_the_width_of_their_release() {
        let usage = Usage {
            cpu_ns: 7 * SECOND_NS + 9000,
            system_ns: 2 * SECOND_NS + 3000,
            ..Usage::default()
        };
        for (size, max_offset, start, expected) in [
            (288, 120, NARROW, [0, 2, 3, 5, 6, 0, 0, 0, 0]),
            (304, 136, WIDE, [0, 0, 2, 0, 3, 0, 5, 0, 6]),
        ] {
            let address = scratch(size, max_offset, start);
            // SAFETY: the record is this test's own, and its alignment is malloc's.
            unsafe { Layout::recognise(address, 77).unwrap().record(address) }.set_times(usage);
            let record = Block::at(address).unwrap();
            assert_eq!(
                std::array::from_fn(|it| record.u32(4 * it).unwrap()),
                expected
            );
        }
    }
}
