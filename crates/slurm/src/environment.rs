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
        (0..count).find(|it| self.component_id(*it) == Some(job_id))
    }

    /// What the names of this job's own variables end with. The plain ones of a component can
    /// describe the first component, or all together.
    fn suffix(&self, job_id: u64) -> String {
        (self.component(job_id)).map_or(String::new(), |it| self.suffix_of(it))
    }

    /// An srun that makes the job itself has only the names from before 20.02.
    fn suffix_of(&self, component: u32) -> String {
        match self.bytes(&format!("SLURM_JOB_ID_HET_GROUP_{component}")) {
            Some(_) => format!("_HET_GROUP_{component}"),
            None => format!("_PACK_GROUP_{component}"),
        }
    }

    fn component_id(&self, component: u32) -> Option<u64> {
        self.number(&format!("SLURM_JOB_ID{}", self.suffix_of(component)))
    }

    /// The components that follow `first`, if that is the first of a heterogeneous job.
    fn later_components(&self, first: &Job) -> Vec<Job> {
        let count = self
            .number::<u32>("SLURM_HET_SIZE")
            .unwrap_or(0)
            .min(MOST_COMPONENTS);
        if count < 2 || self.component_id(0).unwrap_or(0) != first.job_id {
            return Vec::new();
        }
        let ids = (1..count).filter_map(|it| self.component_id(it));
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
        let list = self.bytes(&format!("SLURM_JOB_CPUS_PER_NODE{suffix}"));
        let (nodes, cpus) = list
            .and_then(|it| totals(std::str::from_utf8(&it).ok()?))
            .unzip();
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
                    job_id: self.component_id(0)?,
                    offset,
                    count: self.number::<u32>("SLURM_HET_SIZE")?.min(MOST_COMPONENTS),
                })
            }),
            // slurmstepd gives this variable to the tasks alone, so only `steptally run` finds it.
            sluid: self.label("SLURM_JOB_SLUID").filter(|_| suffix.is_empty()),
            is_one_step: false,
            is_in_allocation: false,
            qos: own_or_firsts("SLURM_JOB_QOS"),
            node_list: (self.bytes(&format!("SLURM_JOB_NODELIST{suffix}"))).map(|it| escape(&it)),
            restarts: self.number("SLURM_RESTART_COUNT"),
            submitter: None,
            name: own_or_firsts("SLURM_JOB_NAME"),
            account: own_or_firsts("SLURM_JOB_ACCOUNT"),
            partition: self.label(&format!("SLURM_JOB_PARTITION{suffix}")),
            node_count: self
                .number(&format!("SLURM_JOB_NUM_NODES{suffix}"))
                .or(nodes),
            cpus,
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

/// The nodes and the CPUs of a list such as `4(x3),2`.
fn totals(list: &str) -> Option<(u32, u32)> {
    list.split(',')
        .try_fold((0_u32, 0_u32), |(nodes, cpus), item| {
            let item = item.trim_end_matches(')');
            let (count, times) = item.split_once("(x").unwrap_or((item, "1"));
            let (count, times) = (count.parse::<u32>().ok()?, times.parse().ok()?);
            Some((
                nodes.checked_add(times)?,
                cpus.checked_add(count.checked_mul(times)?)?,
            ))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_component_of_a_bare_srun_has_its_own_nodes_and_cpus() {
        let variables = [
            ("SLURM_HET_SIZE", "2"),
            ("SLURM_JOB_CPUS_PER_NODE", "1,4(x2)"),
            ("SLURM_JOB_NUM_NODES", "3"),
            ("SLURM_JOB_ID_PACK_GROUP_0", "7"),
            ("SLURM_JOB_ID_PACK_GROUP_1", "8"),
            ("SLURM_JOB_CPUS_PER_NODE_PACK_GROUP_1", "4(x2)"),
        ];
        let job = (&variables[..]).describe("hive".into(), 8, 0);
        let place = job.component.map(|it| (it.job_id, it.offset));
        assert_eq!(
            (place, job.node_count, job.cpus),
            (Some((7, 1)), Some(2), Some(8))
        );
    }

    #[test]
    fn repeated_counts_are_multiplied_out() {
        assert_eq!(totals("4(x3),2"), Some((4, 14)));
        assert_eq!(totals("4(x4000000000)"), None);
        assert_eq!(totals("many"), None);
    }
}
