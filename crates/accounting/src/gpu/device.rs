//! One GPU's figures over a step's life.

use steptally_core::gpu_timeline::{GpuTimeline, Stretch};
use steptally_core::record::{Gpu, GpuDevice, GpuFigure, GpuLevel, GpuPart, GpuSpan};

use super::clients::Clients;
use super::message::{GpuReading, Owner};
use super::shares::Shares;

/// A reading stands for the time since the last one, unless that is longer than the helper ever
/// pauses. Then it stands only for what a driver averages over.
const LONGEST_GAP_SECONDS: f64 = 5.0;
const DRIVER_WINDOW_SECONDS: f64 = 1.0;
/// Short steps keep few spans, so that their records stay small.
const SHORT_STEP_SECONDS: f64 = 120.0;
const SHORT_STEP_SPANS: usize = 24;
const MOST_SPANS: usize = 120;
/// What lasts no longer than this may be the previous job's, or one odd answer of the driver's.
const PASSING_SECONDS: f64 = 2.0;

#[derive(Debug, Default)]
pub(super) struct DeviceLedger {
    pub device: GpuDevice,
    pub problem: Option<String>,
    pub was_opened: bool,
    /// How long the job has now left it idle.
    pub idle_seconds: f64,
    timeline: GpuTimeline,
    clients: Clients,
    now: Option<GpuLevel>,
    own_peak_bytes: Option<u64>,
    energy_counter_joules: Option<[f64; 2]>,
    has_utilization: bool,
    read_seconds: f64,
    /// For how long each of these has held.
    shared_seconds: f64,
    unattributed_seconds: f64,
    use_of_device_seconds: f64,
    memory_of_device_seconds: f64,
}

impl DeviceLedger {
    pub fn new(device: GpuDevice) -> Self {
        Self {
            device,
            ..Self::default()
        }
    }

    /// What was read of an earlier device in this slot stays as time in which the job used none.
    pub fn set_device(&mut self, device: GpuDevice) {
        (self.device, self.problem, self.energy_counter_joules) = (device, None, None);
        (self.shared_seconds, self.unattributed_seconds) = (0.0, 0.0);
    }

    /// `seconds` is the step's age.
    pub fn add(&mut self, seconds: f64, reading: &GpuReading) {
        let is_exclusive = self.device.part != GpuPart::Shard;
        let shares = Shares::of(reading, is_exclusive && self.was_opened);
        // A call that has worked before has failed this once.
        if self.has_utilization && shares.job.utilization.is_none() {
            return;
        }
        self.has_utilization = shares.job.utilization.is_some();
        let Some(stretch) = self.extend_timeline(seconds, &shares) else {
            return;
        };
        let covered = stretch.seconds();
        self.idle_seconds = match stretch.is_idle() {
            true => self.idle_seconds + covered,
            false => 0.0,
        };
        let has_others = reading.clients.iter().any(|it| it.owner == Owner::Other);
        for (total, holds) in [
            (&mut self.read_seconds, true),
            (&mut self.shared_seconds, has_others),
            (&mut self.unattributed_seconds, shares.has_unattributed),
            (&mut self.use_of_device_seconds, shares.is_use_of_device),
            (
                &mut self.memory_of_device_seconds,
                shares.is_memory_of_device,
            ),
        ] {
            *total += if holds { covered } else { 0.0 };
        }
        self.was_opened |= !shares.clients.is_empty();
        (self.now, self.problem) = (Some(shares.job), None);
        if let Some(joules) = reading.energy_joules {
            let first = self.energy_counter_joules.map_or(joules, |it| it[0]);
            self.energy_counter_joules = Some([first, joules]);
        }
        self.add_own(&shares, covered);
    }

    pub fn figures(&self, is_running: bool) -> Gpu {
        let lasted = |seconds: f64| seconds > PASSING_SECONDS.min(self.read_seconds / 4.0);
        let mut gpu = Gpu::default();
        (gpu.device, gpu.problem) = (self.device.clone(), self.problem.clone());
        gpu.peak_memory_bytes = self.own_peak_bytes;
        gpu.energy_counter_joules = self.energy_counter_joules;
        gpu.was_opened = self.was_opened;
        gpu.is_shared = lasted(self.shared_seconds);
        gpu.has_unattributed = lasted(self.unattributed_seconds);
        let of_device = [
            lasted(self.use_of_device_seconds).then_some(GpuFigure::Utilization),
            // One moment is enough to set the peak.
            (self.memory_of_device_seconds > 0.0).then_some(GpuFigure::Memory),
        ];
        gpu.whole_device = of_device.into_iter().flatten().collect();
        gpu.now = self.now.filter(|_| is_running && self.problem.is_none());
        gpu.timeline = self.timeline.spans();
        self.clients.fill(&mut gpu, is_running);
        gpu.busy_seconds = gpu.busy_seconds.filter(|_| self.has_utilization);
        gpu
    }

    /// Returns the time that the reading stands for.
    fn extend_timeline(&mut self, seconds: f64, shares: &Shares) -> Option<Stretch> {
        let most = match seconds < SHORT_STEP_SECONDS {
            true => SHORT_STEP_SPANS,
            false => MOST_SPANS,
        };
        let until = self.timeline.end_seconds();
        if seconds - until > LONGEST_GAP_SECONDS || until == 0.0 {
            let gap = Stretch::unread(until, seconds - DRIVER_WINDOW_SECONDS);
            self.timeline.add(gap.span, most);
        }
        let span = GpuSpan {
            seconds,
            unread_seconds: 0.0,
            utilization: shares.job.utilization,
            memory_bytes: shares.job.memory_bytes,
            unattributed_utilization: shares.unattributed_utilization,
            unattributed_bytes: shares.unattributed_bytes,
        };
        let from_seconds = self.timeline.end_seconds();
        self.timeline.add(span, most);
        (seconds > from_seconds).then_some(Stretch { from_seconds, span })
    }

    fn add_own(&mut self, shares: &Shares, seconds: f64) {
        let named = (shares.clients.iter())
            .filter_map(|(client, level)| Some((client.process?, client.is_live, *level)));
        let own = Vec::from_iter(named);
        let bytes = (own.iter()).try_fold(0_u64, |sum, it| sum.checked_add(it.2.memory_bytes?));
        self.own_peak_bytes = self.own_peak_bytes.max(bytes.or(shares.job.memory_bytes));
        self.clients.update(&own, seconds);
        if shares.clients.is_empty() && !self.clients.is_empty() {
            (self.clients).add_unseen(shares.job.utilization.unwrap_or(0.0) * seconds);
        }
    }
}
