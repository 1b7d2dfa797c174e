//! Which jobs a site has chosen, while it brings steptally in a part at a time.

use steptally_core::record::Job;

/// A job is chosen if it is in both lists. An empty list stands for all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selection {
    pub partitions: Vec<String>,
    pub accounts: Vec<String>,
}

/// Where a job runs and who pays, as far as is known.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Membership {
    pub partition: Option<String>,
    pub account: Option<String>,
}

impl Membership {
    pub fn claimed_by(job: &Job) -> Self {
        Self {
            partition: job.partition.clone(),
            account: job.account.clone(),
        }
    }
}

impl Selection {
    pub fn has(&self, job: &Membership) -> bool {
        // Slurm keeps accounts in lower case, however they were typed.
        let has_account = |it: &String| {
            job.account
                .as_ref()
                .is_some_and(|own| own.eq_ignore_ascii_case(it))
        };
        let has_partition = |it: &String| job.partition.as_ref() == Some(it);
        (self.partitions.is_empty() || self.partitions.iter().any(has_partition))
            && (self.accounts.is_empty() || self.accounts.iter().any(has_account))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_must_be_in_each_list_that_is_given() {
        let job = |partition: &str, account: Option<&str>| Membership {
            partition: Some(partition.into()),
            account: account.map(String::from),
        };
        let selection = Selection {
            partitions: vec!["short".into(), "test".into()],
            accounts: vec!["Physics".into()],
        };
        assert!(selection.has(&job("test", Some("physics"))));
        assert!(!selection.has(&job("long", Some("physics"))));
        assert!(!selection.has(&job("test", None)));
        assert!(Selection::default().has(&Membership::default()));
    }
}
