//! The memory that a job asked for, as slurmctld tells it to srun.
//!
//! `slurm-headers/check.c` asserts each signature and offset here against the real headers.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use super::bindings::NO_VAL;
use super::release::Release;
use super::step_id::StepId;
use super::symbol::host_symbol;
use super::xmalloc::Block;

/// Slurm's flag on a size that is for each CPU.
pub(super) const MEM_PER_CPU: u64 = 1 << 63;

/// Where `resource_allocation_response_msg_t` has the fields that we read.
struct Offsets {
    job_id: usize,
    cpus_per_node: usize,
    node_cnt: usize,
}

impl Offsets {
    /// From `cpus_per_node`.
    const CPU_COUNT_REPS: usize = 8;
    /// From `node_cnt`.
    const NODE_LIST: usize = 8;
    const NUM_CPU_GROUPS: usize = 24;
    const PN_MIN_MEMORY: usize = 40;

    fn of(release: Release) -> Self {
        let (job_id, cpus_per_node, node_cnt) = match release {
            _ if release >= Release::new(25, 11) => (168, 32, 88),
            _ if release >= Release::new(25, 5) => (8, 40, 96),
            _ if release >= Release::new(23, 2) => (8, 48, 112),
            _ if release >= Release::new(22, 5) => (8, 48, 104),
            _ => (8, 40, 96),
        };
        Self {
            job_id,
            cpus_per_node,
            node_cnt,
        }
    }
}

#[derive(Debug)]
pub struct Allocation {
    /// `--mem` or `--mem-per-cpu`. slurmctld leaves a site's default out, so 0 is also no request.
    pn_min_memory: u64,
    /// A number of CPUs, and how many nodes in a row have it.
    cpu_groups: Vec<(u16, u32)>,
    node_count: u32,
    /// This node's place among the job's.
    node_index: Option<u32>,
}

impl Allocation {
    /// `None` if slurmctld gave no answer. `release` must be the running one, and fully supported.
    pub(super) fn look_up(release: Release, job_id: u32, node: &CStr) -> Option<Self> {
        type ByNumber = unsafe extern "C" fn(u32, *mut *mut u8) -> c_int;
        type ByStepId = unsafe extern "C" fn(StepId, *mut *mut u8) -> c_int;
        let (name, mut message) = (c"slurm_allocation_lookup", null_mut());
        // SAFETY: the types are this release's, and a message that was returned is
        // freed once, after its last use.
        unsafe {
            let free = host_symbol::<unsafe extern "C" fn(*mut u8)>(
                c"slurm_free_resource_allocation_response_msg",
            )?;
            let result = if release >= Release::new(26, 5) {
                host_symbol::<ByStepId>(name)?(StepId::new(job_id, NO_VAL), &mut message)
            } else {
                host_symbol::<ByNumber>(name)?(job_id, &mut message)
            };
            if result != 0 || message.is_null() {
                return None;
            }
            let allocation = Block::at(message as usize)
                .and_then(|it| Self::read(&it, &Offsets::of(release), job_id, node));
            free(message);
            allocation
        }
    }

    /// `None` unless the job's id and the three pointers are where they should be.
    fn read(message: &Block, at: &Offsets, job_id: u32, node: &CStr) -> Option<Self> {
        message.u32(at.job_id).filter(|it| *it == job_id)?;
        let cpus = message.follow(at.cpus_per_node)?;
        let repeats = message.follow(at.cpus_per_node + Offsets::CPU_COUNT_REPS)?;
        let groups = message.u32(at.node_cnt + Offsets::NUM_CPU_GROUPS)? as usize;
        let group = |index: usize| cpus.u16(2 * index).zip(repeats.u32(4 * index));
        let nodes = message.follow(at.node_cnt + Offsets::NODE_LIST)?;
        Some(Self {
            pn_min_memory: message.u64(at.node_cnt + Offsets::PN_MIN_MEMORY)?,
            cpu_groups: (0..groups).map(group).collect::<Option<_>>()?,
            node_count: message.u32(at.node_cnt)?,
            node_index: index_in(nodes.as_c_str()?, node),
        })
    }

    /// What Slurm would have allocated on this node if memory were consumable, in MiB. It is `None`
    /// for a job that asked for no memory or for all, and on any doubt.
    pub fn requested_mib(&self) -> Option<u64> {
        // No node has this much, and Slurm's marks for "unset" and "infinite" are larger.
        const MOST_MIB: u64 = 1 << 40;
        let index = self.node_index?;
        let times = if self.pn_min_memory & MEM_PER_CPU == 0 {
            1
        } else {
            self.cpus_on(index)?
        };
        (self.pn_min_memory & !MEM_PER_CPU)
            .checked_mul(times.into())
            .filter(|it| (1..MOST_MIB).contains(it))
    }

    fn cpus_on(&self, index: u32) -> Option<u16> {
        let (mut nodes, mut found) = (0_u32, None);
        for (cpus, repeats) in &self.cpu_groups {
            nodes = nodes.checked_add(*repeats)?;
            found = found.or((index < nodes).then_some(*cpus));
        }
        found.filter(|_| nodes == self.node_count)
    }
}

/// The place of `node` in a list such as `n[1-4],gpu7`.
fn index_in(list: &CStr, node: &CStr) -> Option<u32> {
    type Create = unsafe extern "C" fn(*const c_char) -> *mut c_void;
    type Find = unsafe extern "C" fn(*mut c_void, *const c_char) -> c_int;
    // SAFETY: these are the public signatures, and the list is destroyed once, after its last use.
    unsafe {
        let create = host_symbol::<Create>(c"slurm_hostlist_create")?;
        let find = host_symbol::<Find>(c"slurm_hostlist_find")?;
        let destroy = host_symbol::<unsafe extern "C" fn(*mut c_void)>(c"slurm_hostlist_destroy")?;
        let hosts = Some(create(list.as_ptr())).filter(|it| !it.is_null())?;
        let index = find(hosts, node.as_ptr());
        destroy(hosts);
        u32::try_from(index).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requested(pn_min_memory: u64, node_count: u32, node_index: Option<u32>) -> Option<u64> {
        let allocation = Allocation {
            pn_min_memory,
            cpu_groups: vec![(4, 2), (3, 1)],
            node_count,
            node_index,
        };
        allocation.requested_mib()
    }

    #[test]
    fn a_size_for_each_cpu_counts_the_cpus_of_this_node() {
        let on = |index| requested(100 | MEM_PER_CPU, 3, Some(index));
        assert_eq!(
            [0, 1, 2, 3].map(on),
            [Some(400), Some(400), Some(300), None]
        );
        assert_eq!(requested(100, 3, Some(2)), Some(100));
    }

    #[test]
    fn no_request_and_a_doubtful_one_give_no_limit() {
        for unset in [0, MEM_PER_CPU, u64::MAX - 1, u64::MAX] {
            assert_eq!(requested(unset, 3, Some(0)), None, "{unset:#x}");
        }
        assert_eq!(requested(100, 3, None), None);
        assert_eq!(requested(100 | MEM_PER_CPU, 4, Some(0)), None);
    }
}
