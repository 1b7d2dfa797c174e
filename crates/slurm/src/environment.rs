//! A job's description from its environment. The user controls that, so it only ever labels.

use std::os::unix::ffi::OsStringExt;
use std::str::FromStr;

use steptally_core::name::escape;
use steptally_core::record::{ArrayTask, Component, Job};

const LONGEST_LABEL: usize = 256;
const MOST_COMPONENTS: u32 = 128;

pub trait Environment {
    fn bytes(&self, name: &str) -> Option<Vec<u8>>;

    fn label(&self, name: &str) -> Option<String> {
        self.bytes(name)
            .map(|bytes| escape(&bytes[..bytes.len().min(LONGEST_LABEL)]))
    }

    fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.label(name)?.parse().ok()
    }

    /// Which component of a heterogeneous job this is, from 0.
    fn component(&self, job_id: u64) -> Option<u32> {
        let count = self.number::<u32>("SLURM_HET_SIZE")?.min(MOST_COMPONENTS);
        (0..count).find(|it| self.number(&format!("SLURM_JOB_ID_HET_GROUP_{it}")) == Some(job_id))
    }

    /// What the names of this job's own variables end with. The plain ones of a component can
    /// describe the first component, or all together.
    fn suffix(&self, job_id: u64) -> String {
        (self.component(job_id)).map_or(String::new(), |it| format!("_HET_GROUP_{it}"))
    }

    /// The components that follow `first`, if that is the first of a heterogeneous job.
    fn later_components(&self, first: &Job) -> Vec<Job> {
        let count = first
            .component
            .filter(|it| it.offset == 0)
            .map_or(0, |it| it.count);
        let ids = (1..count).filter_map(|it| self.number(&format!("SLURM_JOB_ID_HET_GROUP_{it}")));
        ids.map(|job_id| Job {
            gid: first.gid,
            ..self.describe(first.cluster.clone(), job_id, first.uid)
        })
        .collect()
    }

    fn describe(&self, cluster: String, job_id: u64, uid: u32) -> Job {
        let array = self
            .number("SLURM_ARRAY_JOB_ID")
            .zip(self.number("SLURM_ARRAY_TASK_ID"));
        let suffix = self.suffix(job_id);
        let cpus = self.bytes(&format!("SLURM_JOB_CPUS_PER_NODE{suffix}"));
        let own_or_firsts = |name| {
            self.label(&format!("{name}{suffix}"))
                .or_else(|| self.label(name))
        };
        Job {
            cluster,
            job_id,
            uid,
            gid: self.number("SLURM_JOB_GID"),
            array: array.map(|(job_id, task_id)| ArrayTask { job_id, task_id }),
            array_tasks: self
                .number("SLURM_ARRAY_TASK_COUNT")
                .filter(|_| array.is_some()),
            component: self.component(job_id).and_then(|offset| {
                Some(Component {
                    job_id: self.number("SLURM_JOB_ID_HET_GROUP_0")?,
                    offset,
                    count: self.number::<u32>("SLURM_HET_SIZE")?.min(MOST_COMPONENTS),
                })
            }),
            // slurmstepd gives this variable to the tasks alone, so only `steptally run` finds it.
            sluid: self.label("SLURM_JOB_SLUID").filter(|_| suffix.is_empty()),
            is_one_step: false,
            qos: own_or_firsts("SLURM_JOB_QOS"),
            node_list: (self.bytes(&format!("SLURM_JOB_NODELIST{suffix}"))).map(|it| escape(&it)),
            restarts: self.number("SLURM_RESTART_COUNT"),
            name: own_or_firsts("SLURM_JOB_NAME"),
            account: own_or_firsts("SLURM_JOB_ACCOUNT"),
            partition: self.label(&format!("SLURM_JOB_PARTITION{suffix}")),
            node_count: self.number(&format!("SLURM_JOB_NUM_NODES{suffix}")),
            cpus: cpus.and_then(|list| total(std::str::from_utf8(&list).ok()?)),
        }
    }
}

/// That of this process.
pub struct OwnEnvironment;

impl Environment for OwnEnvironment {
    fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        std::env::var_os(name).map(OsStringExt::into_vec)
    }
}

#[cfg(test)]
impl Environment for &[(&str, &str)] {
    fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        Some(self.iter().find(|it| it.0 == name)?.1.into())
    }
}

/// The sum of a list such as `4(x3),2`.
fn total(list: &str) -> Option<u32> {
    list.split(',').try_fold(0_u32, |sum, item| {
        let (count, times) = item
            .trim_end_matches(')')
            .split_once("(x")
            .unwrap_or((item, "1"));
        sum.checked_add(
            count
                .parse::<u32>()
                .ok()?
                .checked_mul(times.parse().ok()?)?,
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_counts_are_multiplied_out() {
        assert_eq!(total("4(x3),2"), Some(14));
        assert_eq!(total("4(x4000000000)"), None);
        assert_eq!(total("many"), None);
    }
}
