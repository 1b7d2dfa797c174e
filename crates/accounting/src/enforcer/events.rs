//! What the enforcer is told, and what it decides.

use steptally_core::bounds::Bounds;
use steptally_core::limit::{Limits, Scope};

use crate::proof::{JointProof, Proof};

/// How the step stands at one look.
#[derive(Debug, Clone, Copy, Default)]
pub struct Evidence {
    pub at_ns: u64,
    /// The estimates of this step and of the job's others on the node. They only call for proof.
    pub estimate: Bounds,
    pub siblings_bytes: u64,
    /// When `estimate` was made. A count, or a check of the limit, can come with the last sample's.
    pub estimated_ns: u64,
    /// What this very look has proven.
    pub proof: Option<Proof>,
    /// The answer to [`Decision::AskSiblings`], once it is complete.
    pub joint_proof: Option<JointProof>,
    /// The look ends a count, which is the answer to [`Decision::Count`].
    pub count: Option<CountOutcome>,
    pub has_live_processes: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct CountOutcome {
    /// What it left out because the job ran meanwhile.
    pub unsteady_bytes: u64,
    pub cost_ns: u64,
}

#[derive(Debug, Clone, Copy)]
pub enum Event {
    Measured(Evidence),
    /// The answer to [`Decision::TakeJobLock`].
    JobLock {
        is_ours: bool,
    },
    /// The answer to [`Decision::CheckExemption`].
    Exemption {
        is_upheld: bool,
    },
    LimitsChanged(Limits),
    /// No new kill or report may follow. A kill under way goes on as long as samples come.
    StopEnforcing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    /// Take a sample by then.
    Sample {
        by_ns: u64,
    },
    /// Count the step's pages. If a count is under way, hold processes for the rest of it.
    Count(Hold),
    /// A count has not borne out this estimate, which was over the limit.
    Acquit {
        estimated_bytes: u64,
    },
    /// The steps seem to be over only together, so each must prove what it holds.
    AskSiblings,
    /// Only the step that holds this lock may act on a joint breach. A step that is over the job's
    /// limit by itself acts either way.
    TakeJobLock,
    /// The policy only warns, which may rest on a partition or account that the user has forged.
    CheckExemption,
    /// SIGKILL for every live process of the step.
    Kill,
    Report {
        breach: Breach,
        killed: bool,
    },
}

/// A limit that is proven to be broken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Breach {
    pub scope: Scope,
    pub limit_bytes: u64,
    pub used_bytes: u64,
    /// The step is within the limit by itself, and `used_bytes` is the sum over the job's steps.
    pub is_joint: bool,
}

/// Which processes may be stopped during a count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    Nobody,
    Growing,
    /// What has spoilt a count need not be growing.
    All,
}
