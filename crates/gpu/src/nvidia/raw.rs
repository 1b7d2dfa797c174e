//! The calls that nvml-wrapper lacks, or makes only in their newest form.

use std::ffi::{c_uint, c_void};

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{nvmlDevice_t, nvmlMemory_t, nvmlReturn_t};

/// An entry of a process list is a pid, a size and, since version 2, more that we do not need. It
/// has 2 words of 8 bytes, or 3. Drivers 535.43 to 535.86 are reported to write 4.
const ENTRY_WORDS: [usize; 3] = [2, 3, 4];
const WIDEST_ENTRY_WORDS: usize = 4;
/// Marks the words that the driver has not written.
const UNWRITTEN: u64 = 0xa5a5_a5a5_a5a5_a5a5;
const FIRST_ROOM: c_uint = 64;
const MOST_ROOM: c_uint = 1 << 16;

#[derive(Debug, Clone, Copy)]
pub enum ProcessList {
    Compute,
    Graphics,
    Mps,
}

pub struct Memory {
    pub total_bytes: u64,
    pub used_bytes: u64,
}

type ListCall<T> = unsafe extern "C" fn(nvmlDevice_t, *mut c_uint, *mut T) -> nvmlReturn_t;

/// Each process's pid, and its memory where the driver knows that.
pub fn processes(device: &Device, list: ProcessList) -> Result<Vec<(u32, Option<u64>)>, NvmlError> {
    fn untyped<T, E>(symbol: &Result<ListCall<T>, E>) -> Option<(ListCall<c_void>, usize)> {
        // SAFETY: the two types differ only in what one pointer points to.
        let call =
            unsafe { std::mem::transmute::<ListCall<T>, ListCall<c_void>>(*symbol.as_ref().ok()?) };
        Some((call, size_of::<T>() / size_of::<u64>()))
    }
    let lib = device.nvml().lib();
    let newest = match list {
        ProcessList::Compute => untyped(&lib.nvmlDeviceGetComputeRunningProcesses_v3)
            .or(untyped(&lib.nvmlDeviceGetComputeRunningProcesses_v2))
            .or(untyped(&lib.nvmlDeviceGetComputeRunningProcesses)),
        ProcessList::Graphics => untyped(&lib.nvmlDeviceGetGraphicsRunningProcesses_v3)
            .or(untyped(&lib.nvmlDeviceGetGraphicsRunningProcesses_v2))
            .or(untyped(&lib.nvmlDeviceGetGraphicsRunningProcesses)),
        ProcessList::Mps => untyped(&lib.nvmlDeviceGetMPSComputeRunningProcesses_v3)
            .or(untyped(&lib.nvmlDeviceGetMPSComputeRunningProcesses_v2))
            .or(untyped(&lib.nvmlDeviceGetMPSComputeRunningProcesses)),
    };
    let (call, stated_words) = newest.ok_or(NvmlError::FunctionNotFound)?;
    let mut room = FIRST_ROOM;
    loop {
        let (mut words, mut count) = (vec![UNWRITTEN; room as usize * WIDEST_ENTRY_WORDS], room);
        // SAFETY: the handle is live, and `words` has room for `count` entries of any known size.
        match nvml_try(unsafe { call(device.handle(), &mut count, words.as_mut_ptr().cast()) }) {
            // With half of the room left, the end of the entries shows their size.
            Ok(()) if count <= room / 2 => {
                return Ok(entries(&words, count as usize, stated_words));
            }
            Ok(()) | Err(NvmlError::InsufficientSize(_)) if room < MOST_ROOM => room *= 4,
            other => return Err(other.err().unwrap_or(NvmlError::InsufficientSize(None))),
        }
    }
}

/// The entries' size is taken from how far the driver wrote, unless it cleared all of the room.
fn entries(words: &[u64], count: usize, stated_words: usize) -> Vec<(u32, Option<u64>)> {
    let written = words
        .iter()
        .rposition(|it| *it != UNWRITTEN)
        .map_or(0, |it| it + 1);
    let fitting = ENTRY_WORDS.into_iter().find(|it| it * count >= written);
    let entry = |words: &[u64]| {
        let [a, b, c, d, ..] = words[0].to_ne_bytes();
        (
            u32::from_ne_bytes([a, b, c, d]),
            Some(words[1]).filter(|it| *it != u64::MAX),
        )
    };
    words
        .chunks_exact(fitting.unwrap_or(stated_words))
        .take(count)
        .map(entry)
        .collect()
}

/// The newer call leaves out what the driver keeps for itself.
pub fn memory(device: &Device) -> Result<Memory, NvmlError> {
    let (total_bytes, used_bytes) = match device.memory_info() {
        Ok(info) => (info.total, info.used),
        Err(_) => {
            let call = nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
            let mut info = nvmlMemory_t {
                total: 0,
                free: 0,
                used: 0,
            };
            // SAFETY: the handle is live, and `info` is what the call writes.
            nvml_try(unsafe { call(device.handle(), &mut info) })?;
            (info.total, info.used)
        }
    };
    Ok(Memory {
        total_bytes,
        used_bytes,
    })
}

/// The ids of a slice's GPU instance and compute instance.
pub fn instance_ids(slice: &Device) -> Option<[u32; 2]> {
    let lib = slice.nvml().lib();
    let [gpu, compute] = [
        &lib.nvmlDeviceGetGpuInstanceId,
        &lib.nvmlDeviceGetComputeInstanceId,
    ]
    .map(|call| {
        let (call, mut id) = (call.as_ref().ok()?, 0);
        // SAFETY: the handle is live, and the call writes one number.
        nvml_try(unsafe { call(slice.handle(), &mut id) }).ok()?;
        Some(id)
    });
    Some([gpu?, compute?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_of_any_size_are_read_whatever_the_symbol_promises() {
        let expected = [(7, Some(700)), (8, None), (9, Some(900))];
        for (size, filled) in [(2, 2), (3, 3), (4, 4), (4, 3)] {
            let mut words = vec![UNWRITTEN; 64];
            for (entry, (pid, bytes)) in words.chunks_mut(size).zip(expected) {
                entry[..filled].fill(u64::MAX);
                (entry[0], entry[1]) =
                    (u64::from(pid) | UNWRITTEN << 32, bytes.unwrap_or(u64::MAX));
            }
            assert_eq!(entries(&words, 3, 3), expected, "{size}");
        }
        let mut cleared = vec![0; 64];
        cleared[..6].copy_from_slice(&[7, 700, 0, 8, 800, 0]);
        assert_eq!(entries(&cleared, 2, 3), [(7, Some(700)), (8, Some(800))]);
    }
}
