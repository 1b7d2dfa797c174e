//! Turns what slurmctld says of a job into what sacct will say of it.

use steptally_core::record::{Job, SLUID_DIGITS, SlurmView, State};
use steptally_core::units::MIB;
use steptally_linux::clock::unix_ms;

use super::allocation::MEM_PER_CPU;
use super::bindings::{
    JOB_BOOT_FAIL, JOB_CANCELLED, JOB_COMPLETE, JOB_DEADLINE, JOB_FAILED, JOB_NODE_FAIL, JOB_OOM,
    JOB_PENDING, JOB_PREEMPTED, JOB_RUNNING, JOB_STATE_BASE, JOB_SUSPENDED, JOB_TIMEOUT, NO_VAL,
};
use super::controller::JobInfo;
use super::release::Release;

/// How far the clocks of a node and of slurmctld may differ.
const SKEW_SECONDS: i64 = 2;

/// The run of a job that asks about itself.
#[derive(Debug, Clone, Copy, Default)]
pub struct Asker {
    pub started_seconds: i64,
    pub now_seconds: i64,
    pub restarts: u32,
    /// From its environment, as slurmctld counts these down while the nodes let go of the job.
    pub nodes: Option<u32>,
    pub cpus: Option<u32>,
}

impl Asker {
    pub fn of(job: &Job, started_ms: u64) -> Self {
        Self {
            started_seconds: (started_ms / 1000) as i64,
            now_seconds: (unix_ms() / 1000) as i64,
            restarts: job.restarts.unwrap_or(0),
            nodes: job.node_count,
            cpus: job.cpus,
        }
    }
}

impl JobInfo {
    pub fn view(&self, asker: Asker) -> SlurmView {
        let base = self.state & JOB_STATE_BASE;
        // A pending job's start is a forecast.
        let is_later_run = base != JOB_PENDING
            && self.restart_cnt > asker.restarts
            && self.start_time > asker.started_seconds + SKEW_SECONDS;
        let is_requeued = base == JOB_PENDING || is_later_run;
        let state = match base {
            _ if is_later_run => State::Requeued,
            JOB_PENDING if self.preempt_time != 0 => State::Preempted,
            // From 24.05, a job that ends in its grace time counts as preempted whatever its exit code.
            JOB_RUNNING if self.preempt_time != 0 && Release::running() >= Release::new(24, 5) => {
                State::Preempted
            }
            JOB_PENDING if self.failed_node.is_some() => State::NodeFail,
            JOB_PENDING => State::Requeued,
            JOB_RUNNING => State::Running,
            JOB_SUSPENDED => State::Suspended,
            JOB_COMPLETE => State::Completed,
            JOB_CANCELLED => State::Cancelled,
            JOB_FAILED => State::Failed,
            JOB_TIMEOUT => State::Timeout,
            JOB_NODE_FAIL => State::NodeFail,
            JOB_PREEMPTED => State::Preempted,
            JOB_BOOT_FAIL => State::BootFail,
            JOB_DEADLINE => State::Deadline,
            JOB_OOM => State::OutOfMemory,
            _ => State::Unknown,
        };
        // Until a job has ended, `end_time` is when its limit runs out.
        let end_time = match base {
            JOB_RUNNING | JOB_SUSPENDED => asker.now_seconds,
            _ => self.end_time,
        };
        // `suspend_time` is when it was last suspended or resumed.
        let ran = match self.suspend_time {
            0 => end_time - self.start_time,
            _ if base == JOB_SUSPENDED => self.pre_sus_time,
            resumed => self.pre_sus_time + end_time - resumed,
        };
        let known = |seconds: i64| (!is_requeued).then_some(seconds.max(0) as u64);
        let exit = (base == JOB_FAILED).then_some(self.exit_code as i32);
        SlurmView {
            state,
            started_seconds: known(self.start_time),
            elapsed_seconds: known(ran),
            suspended_seconds: known(end_time - self.start_time - ran),
            time_limit_seconds: (self.time_limit < NO_VAL).then(|| u64::from(self.time_limit) * 60),
            exit_code: exit
                .filter(|it| libc::WIFEXITED(*it))
                .map(|it| libc::WEXITSTATUS(it) as u8),
            signal: exit
                .filter(|it| libc::WIFSIGNALED(*it))
                .map(|it| libc::WTERMSIG(it) as u8),
            allocated_bytes: self.allocated_bytes(asker),
            failed_node: self
                .failed_node
                .clone()
                .filter(|_| state == State::NodeFail),
        }
    }

    /// The SLUID as Slurm prints it. A job that has been requeued already has its next one.
    pub fn sluid_text(&self, view: &SlurmView) -> Option<String> {
        let sluid = self.sluid.filter(|_| view.started_seconds.is_some())?;
        let digit =
            |place: u32| char::from(SLUID_DIGITS.as_bytes()[(sluid >> (5 * place) & 31) as usize]);
        Some(
            std::iter::once('s')
                .chain((0..13).rev().map(digit))
                .collect(),
        )
    }

    fn allocated_bytes(&self, asker: Asker) -> Option<u64> {
        let times = match self.pn_min_memory & MEM_PER_CPU {
            0 => asker.nodes?,
            _ => asker.cpus?,
        };
        let mib = (self.pn_min_memory & !MEM_PER_CPU).checked_mul(times.into())?;
        mib.checked_mul(MIB).filter(|it| *it > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ASKER: Asker = Asker {
        started_seconds: 1000,
        now_seconds: 1100,
        restarts: 0,
        nodes: Some(2),
        cpus: Some(6),
    };

    fn job(state: u32) -> JobInfo {
        JobInfo {
            state,
            start_time: 1000,
            end_time: 1090,
            ..JobInfo::default()
        }
    }

    #[test]
    fn a_requeued_job_is_named_by_its_cause_and_has_no_times() {
        let preempted = JobInfo {
            preempt_time: 1080,
            restart_cnt: 1,
            start_time: 1100,
            ..job(JOB_PENDING)
        };
        let on_failed_node = JobInfo {
            failed_node: Some("n2".into()),
            ..job(JOB_PENDING)
        };
        let running_again = JobInfo {
            restart_cnt: 1,
            start_time: 1095,
            ..job(JOB_RUNNING)
        };
        for (job, state) in [
            (job(JOB_PENDING), State::Requeued),
            (preempted, State::Preempted),
            (on_failed_node, State::NodeFail),
            (running_again, State::Requeued),
        ] {
            let view = job.view(ASKER);
            assert_eq!((view.state, view.elapsed_seconds), (state, None));
        }
    }

    #[test]
    fn suspended_time_is_taken_out_of_the_elapsed_time() {
        let times = |state, suspend_time| {
            let job = JobInfo {
                suspend_time,
                pre_sus_time: 10,
                ..job(state)
            };
            let view = job.view(ASKER);
            view.elapsed_seconds.zip(view.suspended_seconds)
        };
        assert_eq!(times(JOB_RUNNING, 0), Some((100, 0)));
        assert_eq!(times(JOB_RUNNING, 1070), Some((40, 60)));
        assert_eq!(times(JOB_SUSPENDED, 1010), Some((10, 90)));
        assert_eq!(times(JOB_TIMEOUT, 1070), Some((30, 60)));
    }

    #[test]
    fn memory_is_for_each_node_or_each_cpu() {
        let bytes = |pn_min_memory| {
            let job = JobInfo {
                pn_min_memory,
                ..job(JOB_COMPLETE)
            };
            job.view(ASKER).allocated_bytes
        };
        assert_eq!(bytes(100), Some(200 * MIB));
        assert_eq!(bytes(100 | MEM_PER_CPU), Some(600 * MIB));
        assert_eq!([bytes(0), bytes(u64::MAX - 1)], [None, None]);
    }
}
