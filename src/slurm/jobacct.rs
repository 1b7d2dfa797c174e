//! Slurm's private `struct jobacctinfo`. This is the only place that touches a private structure.
//!
//! Nothing is written until the layout has been confirmed on a scratch record, and until then
//! memory is read through /proc/self/mem, where a wrong pointer gives an error and not a crash.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::ptr::null_mut;

use steptally_accounting::enforceable::EnforceableBytes;
use steptally_accounting::usage::Usage;
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

use super::bindings::{JOBACCT_DATA_RUSAGE, JOBACCT_DATA_TOT_RSS};
use super::symbol::host_symbol;

/// The structure's size, and the offset of `tres_usage_in_max` in it.
const LAYOUTS: [(usize, usize); 3] = [(304, 136), (312, 144), (320, 152)];
/// `tres_usage_in_min` and `tres_usage_in_tot`, from `tres_usage_in_max`.
const MIN: usize = 24;
const TOTAL: usize = 48;
/// The offsets of the two CPU times. Each is a u64 of seconds, followed by a u32 of microseconds.
const SYSTEM_TIME: usize = 8;
const USER_TIME: usize = 24;
/// Indexes in the `tres_usage` arrays: milliseconds and bytes.
const CPU: usize = 0;
const MEMORY: usize = 1;

#[derive(Debug, Clone, Copy)]
pub struct Layout {
    max_offset: usize,
    /// What xmalloc puts before each such record: a magic number and the size.
    header: [usize; 2],
}

struct OwnMemory(File);

impl OwnMemory {
    fn open() -> Option<Self> {
        File::open("/proc/self/mem").ok().map(Self)
    }

    fn word(&self, address: usize) -> Option<usize> {
        let mut bytes = [0; size_of::<usize>()];
        self.0
            .read_exact_at(&mut bytes, i64::try_from(address).ok()? as u64)
            .ok()?;
        Some(usize::from_ne_bytes(bytes))
    }

    fn header(&self, address: usize) -> Option<[usize; 2]> {
        Some([
            self.word(address.checked_sub(16)?)?,
            self.word(address - 8)?,
        ])
    }
}

impl Layout {
    /// Has Slurm write sentinels into a scratch record, and looks for them where we would write.
    pub fn confirm() -> Option<Self> {
        const SENTINEL: u64 = 0x0074_616c_6c79;
        let memory = OwnMemory::open()?;
        // SAFETY: these signatures and data types are the same from 22.05 to 26.05, all zeros is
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
            let layout = Self::recognise(&memory, scratch as usize, SENTINEL as usize);
            destroy(scratch);
            layout
        }
    }

    fn recognise(memory: &OwnMemory, record: usize, sentinel: usize) -> Option<Self> {
        let header = memory.header(record)?;
        let (_, max_offset) = LAYOUTS.into_iter().find(|(size, _)| *size == header[1])?;
        let layout = Self { max_offset, header };
        let times = [SYSTEM_TIME, SYSTEM_TIME + 8, USER_TIME, USER_TIME + 8]
            .map(|it| memory.word(record + it).map(|word| word as u32));
        let totals = memory.word(record + max_offset + TOTAL)?;
        let has_sentinels = times == [11, 12, 13, 14].map(Some)
            && memory.word(totals.checked_add(8 * MEMORY)?)? == sentinel;
        (has_sentinels && layout.fits(memory, record)?).then_some(layout)
    }

    /// Whether this is such a record, whose three arrays are xmalloc's and long enough.
    fn fits(&self, memory: &OwnMemory, record: usize) -> Option<bool> {
        let is_array = |offset: usize| {
            let header = memory.header(memory.word(record + self.max_offset + offset)?)?;
            Some(header[0] == self.header[0] && header[1] > 8 * MEMORY && header[1] % 8 == 0)
        };
        Some(
            memory.header(record)? == self.header
                && is_array(0)?
                && is_array(MIN)?
                && is_array(TOTAL)?,
        )
    }

    /// The record in which slurmstepd adds up the tasks that have ended: the only one that its
    /// step structure points to. `jobacct_id` is what `add_task` is given.
    pub fn find_sum(self, jobacct_id: usize) -> Option<usize> {
        const LARGEST_STEP: usize = 16 << 10;
        let memory = OwnMemory::open()?;
        let step = memory.word(jobacct_id + 8)?;
        let [_, size] = memory
            .header(step)
            .filter(|it| it[0] == self.header[0] && it[1] <= LARGEST_STEP)?;
        let mut fields = vec![[0; 8]; size / 8];
        memory
            .0
            .read_exact_at(fields.as_flattened_mut(), step as u64)
            .ok()?;
        let pointers = fields
            .into_iter()
            .map(usize::from_ne_bytes)
            .filter(|it| *it > 1 << 16 && it % 8 == 0);
        let mut sums = pointers.filter(|it| {
            memory.header(*it) == Some(self.header) && self.fits(&memory, *it) == Some(true)
        });
        sums.next().filter(|_| sums.next().is_none())
    }

    /// # Safety
    /// `address` must be a record of Slurm's that nothing else uses while the result lives.
    pub unsafe fn record(self, address: usize) -> Jobacct {
        Jobacct {
            base: address as *mut u8,
            max_offset: self.max_offset,
        }
    }
}

pub struct Jobacct {
    base: *mut u8,
    max_offset: usize,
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
        for (offset, ns) in [
            (SYSTEM_TIME, usage.system_ns),
            (USER_TIME, usage.cpu_ns - usage.system_ns),
        ] {
            // SAFETY: the sentinels were found at these offsets.
            unsafe {
                self.base.add(offset).cast::<u64>().write(ns / SECOND_NS);
                self.base
                    .add(offset + 8)
                    .cast::<u32>()
                    .write((ns % SECOND_NS / 1000) as u32);
            }
        }
    }

    fn figure(&mut self, offset: usize, index: usize) -> &mut u64 {
        // SAFETY: every record that Slurm creates has these arrays, as the scratch one had.
        unsafe {
            &mut *self
                .base
                .add(self.max_offset + offset)
                .cast::<*mut u64>()
                .read()
                .add(index)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A record of `size` bytes whose arrays are at `max_offset`, with the sentinels in place.
    fn recognised(size: usize, max_offset: usize) -> Option<usize> {
        let array = [0x42, 64, 0, 77, 0, 0, 0, 0, 0, 0_usize];
        let mut block = [0_usize; 64];
        block[..7].copy_from_slice(&[0x42, size, 0, 11, 12, 13, 14]);
        for offset in [0, MIN, TOTAL] {
            block[2 + (max_offset + offset) / 8] = array[2..].as_ptr().expose_provenance();
        }
        let address = std::hint::black_box(&block)[2..]
            .as_ptr()
            .expose_provenance();
        Layout::recognise(&OwnMemory::open().unwrap(), address, 77).map(|it| it.max_offset)
    }

    #[test]
    fn only_a_known_size_with_the_sentinels_in_place_is_accepted() {
        assert_eq!(recognised(320, 152), Some(152));
        assert_eq!(recognised(328, 160), None);
        assert_eq!(recognised(320, 144), None);
    }
}
