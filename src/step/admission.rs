//! Whether the site's roll-out options take in this step, and whether it may be killed.
//!
//! An srun step's partition and account are known only from its environment, which the user can
//! forge. A claim that would spare it a kill is therefore checked with slurmctld.

use steptally_core::limit::Enforce;
use steptally_slurm::options::Options;
use steptally_slurm::rollout::{Membership, Selection};

#[derive(Debug, PartialEq)]
pub struct Admission {
    pub enforce: Enforce,
    /// The killable jobs, if only the step's own claim exempts it. The claim is checked only when
    /// the step passes its limit, so that most jobs cost slurmctld nothing.
    pub unproven_exemption: Option<Selection>,
}

/// How the step is enforced, or `None` if it is to be left alone.
pub fn admit(
    options: &Options,
    mut job: Membership,
    mut is_proven: bool,
    ask_slurmctld: impl FnOnce() -> Option<Membership>,
) -> Option<Admission> {
    let kills = options.policy.enforce == Enforce::Kill;
    // The extern step's environment says nothing.
    if !options.measured.has(&job) && !is_proven && (kills || job.partition.is_none()) {
        (job, is_proven) = (ask_slurmctld()?, true);
    }
    let is_exempt = kills && !options.killable.has(&job);
    options.measured.has(&job).then(|| Admission {
        enforce: if is_exempt {
            Enforce::Warn
        } else {
            options.policy.enforce
        },
        unproven_exemption: (is_exempt && !is_proven).then(|| options.killable.clone()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_partition(name: &str) -> Membership {
        Membership {
            partition: Some(name.into()),
            account: None,
        }
    }

    fn admitted(line: &str, claim: &str, truth: Option<&str>) -> Option<(Enforce, bool)> {
        let options = Options::parse(&line.split(' ').map(String::from).collect::<Vec<_>>());
        let ask = || {
            Some(in_partition(
                truth.expect("slurmctld was asked for nothing"),
            ))
        };
        let admission = admit(&options, in_partition(claim), false, ask)?;
        Some((admission.enforce, admission.unproven_exemption.is_some()))
    }

    #[test]
    fn slurmctld_is_asked_only_about_a_claim_that_would_escape_a_kill() {
        assert_eq!(admitted("partitions=a", "b", None), None);
        let kills = "partitions=a,b kill_partitions=a enforce=kill";
        assert_eq!(admitted(kills, "a", None), Some((Enforce::Kill, false)));
        assert_eq!(admitted(kills, "b", None), Some((Enforce::Warn, true)));
        assert_eq!(admitted(kills, "c", Some("c")), None);
        assert_eq!(
            admitted(kills, "c", Some("b")),
            Some((Enforce::Warn, false))
        );
        assert_eq!(
            admitted(kills, "c", Some("a")),
            Some((Enforce::Kill, false))
        );
    }
}
