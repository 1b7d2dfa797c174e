//! Reads one GPU or MIG slice.

use std::collections::BTreeMap;

use nvml_wrapper::Device;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};
use steptally_core::units::MILLISECOND_NS;

use super::raw::{self, ProcessList};
use super::samples::ProcessSamples;
use crate::source::{RawClient, RawReading, Source};

/// The counters behind GPM move only every 100 ms.
const SHORTEST_GPM_GAP_NS: u64 = 150 * MILLISECOND_NS;

pub struct NvidiaGpu {
    device: Device<'static>,
    kind: Kind,
}

enum Kind {
    Whole(ProcessSamples),
    /// A slice's use shows only through GPM, from Hopper on, and never for a process.
    Slice(Option<Gpm>),
}

struct Gpm {
    parent: &'static Device<'static>,
    instance: u32,
    last: Option<(u64, GpmSample<'static>)>,
    utilization: Option<f64>,
}

impl NvidiaGpu {
    pub fn whole(device: Device<'static>) -> Self {
        let kind = Kind::Whole(ProcessSamples::default());
        Self { device, kind }
    }

    /// `instance` is its GPU, and the id of its GPU instance there.
    pub fn slice(
        device: Device<'static>,
        instance: Option<(&'static Device<'static>, u32)>,
    ) -> Self {
        let with_gpm = instance.filter(|(parent, _)| parent.gpm_support().unwrap_or(false));
        let gpm = with_gpm.map(|(parent, instance)| Gpm {
            parent,
            instance,
            last: None,
            utilization: None,
        });
        let kind = Kind::Slice(gpm);
        Self { device, kind }
    }

    fn try_read(&mut self, now_ns: u64) -> Result<RawReading, NvmlError> {
        let list = |kind| if_offered(raw::processes(&self.device, kind));
        let (compute, graphics) = (list(ProcessList::Compute)?, list(ProcessList::Graphics)?);
        let of_mps = list(ProcessList::Mps)?.unwrap_or_default();
        let (utilization, shares) = match &mut self.kind {
            Kind::Slice(gpm) => (gpm.as_mut().and_then(|it| it.utilization(now_ns)), None),
            Kind::Whole(samples) => {
                let rates = if_offered(self.device.utilization_rates())?;
                let new = match self.device.process_utilization_stats(samples.last_stamp) {
                    Err(NvmlError::NotFound) => Some(Vec::new()),
                    other => if_offered(other)?,
                };
                let new =
                    new.map(|all| all.into_iter().map(|it| (it.pid, it.timestamp, it.sm_util)));
                // The work of MPS's clients is put down to its server.
                let shares = new
                    .map(|it| samples.shares(it, now_ns))
                    .filter(|_| of_mps.is_empty());
                (rates.map(|it| f64::from(it.gpu.min(100)) / 100.0), shares)
            }
        };
        // A process that both computes and draws is in two lists, each time with all its memory.
        let mut clients = BTreeMap::<u32, RawClient>::new();
        let is_listing = compute.is_some();
        for (pid, bytes) in compute.into_iter().chain(graphics).flatten().chain(of_mps) {
            let client = clients.entry(pid).or_default();
            (client.is_listed, client.memory_bytes) = (true, client.memory_bytes.max(bytes));
        }
        for pid in shares.iter().flat_map(|it| it.keys()) {
            clients.entry(*pid).or_default();
        }
        let complete = |(pid, client): (u32, RawClient)| RawClient {
            pid,
            utilization: shares.map(|it| it.get(&pid).copied().unwrap_or(0.0)),
            ..client
        };
        Ok(RawReading {
            utilization,
            memory_bytes: if_offered(raw::memory(&self.device))?.map(|it| it.used_bytes),
            clients: is_listing.then(|| clients.into_iter().map(complete).collect()),
        })
    }
}

impl Source for NvidiaGpu {
    fn read(&mut self, now_ns: u64) -> Result<RawReading, String> {
        match self.try_read(now_ns).map_err(|it| describe(&it))? {
            empty if empty == RawReading::default() => Err("the driver shows nothing of it".into()),
            reading => Ok(reading),
        }
    }

    fn energy_joules(&mut self) -> Option<f64> {
        let is_whole = matches!(self.kind, Kind::Whole(_));
        let millijoules = is_whole.then(|| self.device.total_energy_consumption())?;
        Some(millijoules.ok()? as f64 / 1000.0)
    }
}

impl Gpm {
    fn utilization(&mut self, now_ns: u64) -> Option<f64> {
        if (self.last.as_ref()).is_none_or(|it| now_ns >= it.0 + SHORTEST_GPM_GAP_NS) {
            let sample = self.parent.gpm_mig_sample(self.instance).ok()?;
            let percent = |(_, earlier): &(u64, GpmSample<'static>)| {
                let wanted = [GpmMetricId::GraphicsUtil];
                let mut metrics =
                    gpm_metrics_get(self.parent.nvml(), earlier, &sample, &wanted).ok()?;
                Some(metrics.pop()?.ok()?.value).filter(|it| it.is_finite())
            };
            // In whole percent, as for a GPU: an idle slice's counters need not stand quite still.
            let percent = self.last.as_ref().and_then(percent);
            self.utilization = percent.map(|it| it.round().clamp(0.0, 100.0) / 100.0);
            self.last = Some((now_ns, sample));
        }
        self.utilization
    }
}

/// `None` for a figure that cannot be had. Only a failure of the whole device fails the reading.
fn if_offered<T>(result: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    use NvmlError::{DriverNotLoaded, GpuLost, ResetRequired, Uninitialized};
    match result {
        Err(error @ (GpuLost | ResetRequired | Uninitialized | DriverNotLoaded)) => Err(error),
        other => Ok(other.ok()),
    }
}

pub fn describe(error: &NvmlError) -> String {
    match error {
        NvmlError::GpuLost => "the driver has lost it".into(),
        NvmlError::DriverNotLoaded => "NVIDIA's driver is not loaded".into(),
        NvmlError::LibRmVersionMismatch => {
            "NVIDIA's driver and its library differ in version".into()
        }
        other => format!("NVML says: {other}"),
    }
}
