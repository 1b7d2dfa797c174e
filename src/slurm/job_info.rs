//! What slurmctld says of a job, and where each release's `job_info_t` has it.
//!
//! `slurm-headers/check.c` asserts each size and offset here against the real headers.

use steptally_slurm::rollout::Membership;

use super::release::Release;
use super::xmalloc::Block;

/// The fields have Slurm's names and raw values. A time is in Unix seconds, with 0 for none.
#[derive(Debug, Clone, Default)]
#[allow(dead_code)]
pub struct JobInfo {
    /// `job_state`, with its flags.
    pub state: u32,
    pub start_time: i64,
    pub end_time: i64,
    /// When the job was last suspended or resumed.
    pub suspend_time: i64,
    /// How many seconds the job had run when it was last suspended.
    pub pre_sus_time: i64,
    pub preempt_time: i64,
    /// Minutes, `NO_VAL` or `INFINITE`.
    pub time_limit: u32,
    pub num_cpus: u32,
    pub num_nodes: u32,
    pub restart_cnt: u32,
    pub het_job_id: u32,
    pub het_job_offset: u32,
    /// A wait status.
    pub exit_code: u32,
    /// MiB. The top bit says that it is for each CPU.
    pub pn_min_memory: u64,
    pub name: Option<String>,
    pub nodes: Option<String>,
    pub qos: Option<String>,
    /// Slurm has it from 23.02.
    pub failed_node: Option<String>,
    pub membership: Membership,
}

/// The first release of each column below.
const SINCE: [Release; 9] = [
    Release::new(20, 11),
    Release::new(21, 8),
    Release::new(22, 5),
    Release::new(23, 2),
    Release::new(24, 5),
    Release::new(24, 11),
    Release::new(25, 5),
    Release::new(25, 11),
    Release::new(26, 5),
];

type Row = [usize; SINCE.len()];

#[rustfmt::skip]
mod rows {
    use super::Row;

    /// In `job_info_msg_t`, where `job_array` is the next and last word.
    pub const RECORD_COUNT: Row   = [  8,  16,  16,  16,  16,  16,  16,   16,   16];
    pub const SIZE: Row           = [872, 896, 904, 928, 952, 960, 976, 1016, 1032];
    pub const ACCOUNT: Row        = [  0,   0,   0,   0,   0,   0,   0,    0,    0];
    pub const END_TIME: Row       = [248, 264, 264, 272, 272, 272, 272,  272,  280];
    pub const EXIT_CODE: Row      = [272, 288, 288, 296, 296, 296, 296,  296,  308];
    /// 0 where there is no such field.
    pub const FAILED_NODE: Row    = [  0,   0,   0, 312, 312, 312, 312,  312,  320];
    pub const HET_JOB_ID: Row     = [356, 372, 372, 396, 396, 396, 396,  396,  404];
    pub const HET_JOB_OFFSET: Row = [368, 384, 384, 408, 408, 408, 408,  408,  416];
    pub const JOB_ID: Row         = [372, 388, 388, 412, 412, 412, 412,  768,  784];
    pub const JOB_STATE: Row      = [384, 400, 400, 432, 432, 432, 432,  432,  440];
    pub const NAME: Row           = [448, 464, 464, 496, 496, 496, 504,  504,  520];
    pub const NODES: Row          = [464, 480, 480, 512, 512, 512, 520,  520,  536];
    pub const NUM_CPUS: Row       = [500, 516, 516, 548, 548, 548, 556,  556,  572];
    pub const NUM_NODES: Row      = [504, 520, 520, 552, 552, 552, 560,  560,  576];
    pub const PARTITION: Row      = [512, 528, 528, 560, 560, 568, 576,  576,  592];
    pub const PN_MIN_MEMORY: Row  = [520, 536, 544, 576, 576, 584, 592,  592,  608];
    pub const PREEMPT_TIME: Row   = [544, 560, 568, 600, 592, 600, 608,  608,  624];
    pub const PRE_SUS_TIME: Row   = [560, 576, 584, 616, 608, 616, 624,  624,  640];
    pub const QOS: Row            = [576, 592, 600, 632, 648, 656, 664,  664,  680];
    pub const RESTART_CNT: Row    = [624, 640, 648, 680, 696, 704, 712,  712,  728];
    pub const START_TIME: Row     = [672, 696, 704, 728, 752, 760, 768,  792,  808];
    pub const SUSPEND_TIME: Row   = [736, 760, 768, 792, 816, 824, 840,  872,  888];
    pub const TIME_LIMIT: Row     = [752, 776, 784, 808, 832, 840, 856,  888,  904];
}

/// Reads the job from the `job_info_msg_t` at `message`. It is `None` unless the sizes, the job's id
/// and every string are as this release should have them.
pub fn read(release: Release, message: usize, job_id: u32) -> Option<JobInfo> {
    use rows::*;
    let column = SINCE.iter().rposition(|it| *it <= release)?;
    let at = |row: Row| row[column];
    let message = Block::at(message).filter(|it| it.size() == at(RECORD_COUNT) + 16)?;
    let count = message.u32(at(RECORD_COUNT))? as usize;
    // An array's own id brings all its tasks, and the one that has that id comes first. So does
    // the first component of a heterogeneous job.
    let job = Block::first_of(message.word(at(RECORD_COUNT) + 8)?, count, at(SIZE))?;
    job.u32(at(JOB_ID)).filter(|it| *it == job_id)?;
    Some(JobInfo {
        state: job.u32(at(JOB_STATE))?,
        start_time: job.time(at(START_TIME))?,
        end_time: job.time(at(END_TIME))?,
        suspend_time: job.time(at(SUSPEND_TIME))?,
        pre_sus_time: job.time(at(PRE_SUS_TIME))?,
        preempt_time: job.time(at(PREEMPT_TIME))?,
        time_limit: job.u32(at(TIME_LIMIT))?,
        num_cpus: job.u32(at(NUM_CPUS))?,
        num_nodes: job.u32(at(NUM_NODES))?,
        restart_cnt: job.u16(at(RESTART_CNT))?.into(),
        het_job_id: job.u32(at(HET_JOB_ID))?,
        het_job_offset: job.u32(at(HET_JOB_OFFSET))?,
        exit_code: job.u32(at(EXIT_CODE))?,
        pn_min_memory: job.u64(at(PN_MIN_MEMORY))?,
        name: job.text(at(NAME))?,
        nodes: job.text(at(NODES))?,
        qos: job.text(at(QOS))?,
        failed_node: match at(FAILED_NODE) {
            0 => None,
            offset => job.text(offset)?,
        },
        membership: Membership {
            partition: job.text(at(PARTITION))?,
            account: job.text(at(ACCOUNT))?,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::super::xmalloc::leak;
    use super::*;

    /// The name that is read from a message of 26.05's form, whose job 7 has `size` bytes.
    fn name_read(size: usize, job_id: u32, name: usize) -> Option<Option<String>> {
        let job = leak(
            size,
            &[(784, &7_u32.to_ne_bytes()), (520, &name.to_ne_bytes())],
        );
        let message = leak(32, &[(16, &1_u32.to_ne_bytes()), (24, &job.to_ne_bytes())]);
        read(Release::new(26, 11), message, job_id).map(|it| it.name)
    }

    #[test]
    fn a_layout_that_has_moved_gives_no_job_and_no_crash() {
        let name = leak(4, &[(0, b"fit")]);
        assert_eq!(name_read(1032, 7, name), Some(Some("fit".into())));
        assert_eq!(name_read(1032, 7, 0), Some(None));
        assert_eq!(name_read(1040, 7, name), None);
        assert_eq!(name_read(1032, 8, name), None);
        assert_eq!(name_read(1032, 7, 0xffff_fffe), None);
    }
}
