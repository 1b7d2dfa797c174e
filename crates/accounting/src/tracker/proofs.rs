//! The step's proofs: the latest for its siblings, the count under way, and what the record is told.

use steptally_core::record::{Acquittal, ProofMethod, Record};
use steptally_core::units::seconds;

use crate::input::{CountResult, Setup};
use crate::observation::{CgroupMemory, Sample};
use crate::proof::{DatedProof, Inflow, Proof, SettledSwap};

const ACQUITTALS_KEPT: usize = 8;

#[derive(Debug, Default)]
pub struct Proofs {
    /// The batching error of the cgroup's counters.
    pub error_bytes: u64,
    inflow: Inflow,
    swap: SettledSwap,
    /// The latest proof. Only the sample after it can tell what came in up to its instant.
    undated: Option<Proof>,
    dated: Option<DatedProof>,
    /// When the latest count began.
    pub counted_ns: Option<u64>,
    /// The estimator's inflow when the count under way was ordered.
    pub count_inflow_bytes: Option<u64>,
    /// Of the latest proof, and of the one that a verdict rests on.
    latest_method: Option<ProofMethod>,
    verdict_method: Option<ProofMethod>,
    /// The latest count, in case it acquits.
    latest_count: Acquittal,
    acquittals: Vec<Acquittal>,
}

impl Proofs {
    pub fn new(setup: &Setup) -> Self {
        Self {
            error_bytes: setup.cgroup_error_bytes,
            ..Self::default()
        }
    }

    /// Returns what the sample's reading of the cgroup proves.
    pub fn take_sample(&mut self, sample: &Sample, inflow_bytes: u64) -> Option<Proof> {
        self.inflow
            .note(sample.at_ns, (!sample.is_partial).then_some(inflow_bytes));
        let proof = self.take_cgroup(sample.cgroup, sample.began_ns);
        if let Some(earlier) = std::mem::replace(&mut self.undated, proof) {
            self.dated = Some(self.inflow.date(earlier));
        }
        proof
    }

    pub fn take_cgroup(&mut self, cgroup: Option<CgroupMemory>, began_ns: u64) -> Option<Proof> {
        let cgroup = self.swap.settle(cgroup?, began_ns);
        let proof = Proof::from_cgroup(cgroup, self.error_bytes, began_ns);
        self.latest_method = Some(proof.method());
        Some(proof)
    }

    pub fn take_count(&mut self, result: &CountResult) -> Proof {
        let proof = Proof::from_count(
            result.count,
            result.cgroup,
            self.error_bytes,
            result.began_ns,
        );
        (self.undated, self.counted_ns) = (Some(proof), Some(result.began_ns));
        self.latest_method = Some(proof.method());
        self.latest_count.counted_bytes = proof.bytes();
        self.latest_count.is_partial = result.count.is_partial;
        self.latest_count.held_seconds = seconds(result.held_ns);
        proof
    }

    pub fn is_counting(&self) -> bool {
        self.count_inflow_bytes.is_some()
    }

    pub fn dated(&self) -> Option<&DatedProof> {
        self.dated.as_ref()
    }

    pub fn note_acquittal(&mut self, seconds: f64, estimated_bytes: u64) {
        self.acquittals.truncate(ACQUITTALS_KEPT - 1);
        self.acquittals.push(Acquittal {
            seconds,
            estimated_bytes,
            ..self.latest_count
        });
    }

    pub fn note_verdict(&mut self) {
        self.verdict_method = self.latest_method;
    }

    pub fn fill(&self, record: &mut Record) {
        record.proof = self.verdict_method;
        record.acquittals.clone_from(&self.acquittals);
    }
}
