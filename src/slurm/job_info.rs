//! What slurmctld says of a job.

use steptally_slurm::rollout::Membership;

use super::job_layout::*;
use super::release::Release;
use super::xmalloc::Block;

/// The fields have Slurm's names and raw values. A time is in Unix seconds, with 0 for none.
#[derive(Debug, Clone, Default)]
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
    pub restart_cnt: u32,
    /// A wait status, once the job has ended.
    pub exit_code: u32,
    /// MiB. The top bit says that it is for each CPU.
    pub pn_min_memory: u64,
    pub name: Option<String>,
    pub qos: Option<String>,
    /// Slurm has it from 23.02.
    pub failed_node: Option<String>,
    /// `step_id.sluid`, which Slurm has from 25.11.
    pub sluid: Option<u64>,
    pub membership: Membership,
}

/// Reads the job from the `job_info_msg_t` at `message`. It is `None` unless the sizes, the job's id
/// and every string are as this release should have them.
pub fn read(release: Release, message: usize, job_id: u32) -> Option<JobInfo> {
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
        restart_cnt: job.u16(at(RESTART_CNT))?.into(),
        exit_code: job.u32(at(EXIT_CODE))?,
        pn_min_memory: job.u64(at(PN_MIN_MEMORY))?,
        name: job.text(at(NAME))?,
        qos: job.text(at(QOS))?,
        failed_node: match at(FAILED_NODE) {
            0 => None,
            offset => job.text(offset)?,
        },
        // It comes just before the job's id in `slurm_step_id_t`.
        sluid: (job.u64(at(JOB_ID) - 8)).filter(|it| release >= Release::new(25, 11) && *it != 0),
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
