//! The clusters that `-M` names.

use crate::job_spec::JobSpec;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Clusters {
    /// This cluster, or else the only one that has the job.
    #[default]
    Unnamed,
    All,
    Named(Vec<String>),
}

impl Clusters {
    pub fn of<'a>(names: impl Iterator<Item = &'a String>) -> Self {
        let names: Vec<String> = names.cloned().collect();
        // sacct also takes -1 for all.
        let is_all = |it: &String| it.eq_ignore_ascii_case("all") || it == "-1";
        match names {
            _ if names.is_empty() => Self::Unnamed,
            _ if names.iter().any(is_all) => Self::All,
            _ => Self::Named(names),
        }
    }

    /// An id that names its own cluster overrides the option.
    pub fn for_job(&self, spec: &JobSpec) -> Self {
        let own = spec.cluster.clone();
        own.map_or_else(|| self.clone(), |it| Self::Named(vec![it]))
    }

    pub fn allow(&self, cluster: &str) -> bool {
        match self {
            Self::Named(names) => names.iter().any(|it| it.eq_ignore_ascii_case(cluster)),
            _ => true,
        }
    }
}
