//! Orders slow reads when the budget allows, and collects them.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use steptally_accounting::memory::Level;
use steptally_accounting::observation::{ScanRequest, ScanResult};
use steptally_core::bounds::tolerance;
use steptally_core::record::{Doubt, Source};
use steptally_core::units::SECOND_NS;
use steptally_linux::clock::monotonic_ns;
use steptally_linux::inspect::{Activity, Inspector, Order, Setup, Target};

use crate::engine::Engine;
use crate::thread::Bell;
use crate::watch::Vigil;

/// How long the end of a step waits for a last scan of shared memory.
const LAST_SCAN_DEADLINE: Duration = Duration::from_millis(300);
/// Over a hundred times as long as page tables take to read.
const AUDIT_REST_NS_PER_BYTE: u64 = 1;

#[derive(Debug)]
pub struct Inspections {
    inspector: Inspector,
    bell: Bell,
    /// When the scan under way, and the last finished one, were ordered.
    scan_ordered_ns: u64,
    scanned_ns: u64,
    rested_ns: u64,
    next_audit_ns: u64,
    pub deep_reads: u64,
    pub cpu_ns: u64,
}

impl Inspections {
    pub fn new(setup: Setup, bell: Bell) -> Self {
        Self {
            inspector: Inspector::start(setup),
            bell,
            scan_ordered_ns: 0,
            scanned_ns: 0,
            rested_ns: 0,
            next_audit_ns: 0,
            deep_reads: 0,
            cpu_ns: 0,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.inspector.is_busy()
    }
}

impl Engine {
    /// When the oldest part of a thorough sweep's level was measured, of those that a kill needs.
    /// `None` if it needs a part that has yet to be measured.
    pub(super) fn fresh_since_ns(
        &self,
        sweep_began_ns: u64,
        allowance_bytes: Option<u64>,
    ) -> Option<u64> {
        let allowance = allowance_bytes.unwrap_or(u64::MAX);
        let account = self.account.lock();
        let Level {
            total, breakdown, ..
        } = account.memory().level();
        let scanned_bytes = breakdown.shared_bytes + breakdown.hugetlb_bytes;
        let is_needed = |bytes: u64| total.min.saturating_sub(bytes) <= allowance;
        if is_needed(account.memory().presumed_bytes()) {
            None
        } else if account.memory().rests_on_scan() && is_needed(scanned_bytes) {
            Some(self.inspections.scanned_ns)
        } else {
            Some(sweep_began_ns)
        }
    }

    pub(super) fn collect_inspection(&mut self, now_ns: u64) -> Option<ScanResult> {
        let inspections = &mut self.inspections;
        let finding = inspections.inspector.collect(now_ns)?;
        let pages = &finding.inspection.pages;
        inspections.deep_reads +=
            pages.iter().filter(|(_, detail)| detail.is_some()).count() as u64;
        inspections.cpu_ns += finding.cpu_ns;
        if finding.inspection.shared_memory.is_some() {
            inspections.scanned_ns = inspections.scan_ordered_ns;
        }
        self.pace.charge(finding.cpu_ns);
        if !pages.is_empty() {
            self.pace.surveyed(now_ns, finding.cpu_ns);
            self.recording.add_source(if finding.was_denied {
                Source::SmapsDenied
            } else {
                Source::Smaps
            });
        } else {
            inspections.rested_ns = now_ns + self.pace.rest_ns(finding.cpu_ns);
        }
        if let Some(pid) = finding.stuck_on {
            self.fault(format!(
                "reading the memory map of process {pid} blocks, so it is no longer read"
            ));
        }
        Some(finding.inspection)
    }

    pub(super) fn order_inspection(&mut self, now_ns: u64, vigil: &Vigil) {
        if self.inspections.is_busy() {
            return;
        }
        let request = {
            let mut account = self.account.lock();
            let memory = account.memory_mut();
            let (peak, level) = (memory.peak(), memory.level().total);
            let allowance = vigil.allowance_bytes.unwrap_or(u64::MAX);
            let matters_above = (peak.min + tolerance(peak.min)).min(allowance);
            // Only page tables can prove some breaches. They get a look now and then, whatever the
            // budget, under `warn` too, and when pages that were given back may be in use again.
            let may_be_over = level.best > allowance
                || level.max > allowance && memory.level().doubt == Doubt::LazilyFreed;
            let is_audit = may_be_over && now_ns >= self.inspections.next_audit_ns;
            if is_audit {
                self.inspections.next_audit_ns =
                    now_ns + SECOND_NS + level.max * AUDIT_REST_NS_PER_BYTE;
            }
            let is_pressing = is_audit
                || vigil.headroom_bytes.is_some()
                    && level.max > allowance
                    && level.best > allowance / 10 * 9;
            let budget = if is_pressing {
                u64::MAX
            } else {
                self.pace.survey_allowance_bytes()
            };
            if vigil.is_confirming && memory.rests_on_scan() {
                Some(memory.request_shared_memory())
            } else if is_audit || budget > 0 && now_ns >= self.inspections.rested_ns {
                let urgent = is_audit || is_pressing && level.best > allowance;
                let request = memory.request(
                    matters_above,
                    budget,
                    urgent || self.pace.may_begin_survey(now_ns),
                );
                request.map(|request| ScanRequest { urgent, ..request })
            } else {
                None
            }
        };
        if let Some(request) = request {
            let bell = self.inspections.bell.clone();
            self.submit(&request, now_ns, move || bell.ring());
        }
    }

    /// Finds what the step leaves behind. Returns whether there is a finding to collect.
    pub(super) fn scan_last_time(&mut self) -> bool {
        if self.inspections.inspector.wait(LAST_SCAN_DEADLINE / 3) {
            self.take_sample(true);
        }
        let request = {
            let mut account = self.account.lock();
            let memory = account.memory_mut();
            (memory.may_leave_shared_memory() && !self.inspections.is_busy())
                .then(|| memory.request_shared_memory())
        };
        request.is_some_and(|request| {
            self.submit(&request, monotonic_ns(), || ());
            self.inspections.inspector.wait(LAST_SCAN_DEADLINE)
        })
    }

    fn submit(&mut self, request: &ScanRequest, now_ns: u64, done: impl FnOnce() + Send + 'static) {
        let followed = self.sweeper.followed();
        let mut relatives = HashMap::new();
        for space in followed.iter().filter_map(|it| it.space()) {
            *relatives.entry(space.exec_id).or_insert(0) += 1;
        }
        let targets = followed.iter().filter_map(|it| {
            Some(Target {
                id: it.id,
                thread: it.live_thread,
                footprint: it.space()?.footprint,
                may_stall: request.urgent || now_ns > it.ran_ns + SECOND_NS,
                has_relatives: relatives[&it.space()?.exec_id] > 1,
                ran_since_scan: it.ran_ns + SECOND_NS / 10 >= self.inspections.scanned_ns,
            })
        });
        let wanted: HashSet<_> = request.pages.iter().collect();
        let order = Order {
            pages: (targets.clone().filter(|it| wanted.contains(&it.id))).collect(),
            shared_memory: request
                .shared_memory
                .then(|| (targets.collect(), self.activity())),
        };
        if request.shared_memory {
            self.inspections.scan_ordered_ns = now_ns;
        }
        self.inspections.inspector.submit(order, now_ns, done);
    }

    fn activity(&self) -> Activity {
        let account = self.account.lock();
        let (usage, memory) = (account.usage(), account.memory());
        let faulted_bytes = usage.faults.saturating_mul(self.pages.base_bytes);
        Activity {
            written_bytes: usage.write_bytes,
            faulted_bytes: faulted_bytes.saturating_sub(memory.level().breakdown.anonymous_bytes),
            node_gain_bytes: memory.node_shared_gain_bytes(),
        }
    }
}
