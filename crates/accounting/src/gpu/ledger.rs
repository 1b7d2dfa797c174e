//! All of a step's GPUs, and when to say that some are idle.

use serde::{Deserialize, Serialize};
use steptally_core::gpu_allocation::MOST_GPUS;
use steptally_core::record::{Gpu, GpuDevice};
use steptally_core::units::seconds;

use super::device::DeviceLedger;
use super::message::GpuMessage;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuSetup {
    /// What Slurm says of each. With none, only those that the step opens are its own.
    pub allocated: Vec<GpuDevice>,
    /// After so long an idle time, the job is told.
    pub idle_notice_ns: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct IdleGpus {
    pub count: usize,
    pub seconds: f64,
}

#[derive(Debug, Default)]
pub struct GpuLedger {
    started_ns: u64,
    slots: Vec<DeviceLedger>,
    is_allocated: bool,
    /// `None` once the job has been told.
    idle_notice_seconds: Option<f64>,
}

impl GpuLedger {
    pub fn new(setup: &GpuSetup, started_ns: u64) -> Self {
        Self {
            started_ns,
            slots: setup
                .allocated
                .iter()
                .cloned()
                .map(DeviceLedger::new)
                .collect(),
            is_allocated: !setup.allocated.is_empty(),
            idle_notice_seconds: setup.idle_notice_ns.map(seconds),
        }
    }

    /// Returns the idle GPUs, the one time that the job is to be told of them.
    pub fn take(&mut self, message: &GpuMessage) -> Option<IdleGpus> {
        match message {
            GpuMessage::Found { slot, device } => {
                if (self.slots.len()..MOST_GPUS).contains(slot) && !self.is_allocated {
                    self.slots.resize_with(slot + 1, DeviceLedger::default);
                }
                self.slots.get_mut(*slot)?.set_device(device.clone());
            }
            GpuMessage::Problem { slot, message } => {
                let slots = self.slots.iter_mut().enumerate();
                for (_, ledger) in slots.filter(|(at, _)| slot.is_none_or(|it| it == *at)) {
                    ledger.problem = Some(message.clone());
                }
            }
            GpuMessage::Readings {
                at_ns, readings, ..
            } => {
                let age = seconds(at_ns.saturating_sub(self.started_ns));
                for reading in readings {
                    self.slots.get_mut(reading.slot)?.add(age, reading);
                }
                return self.take_idle_notice();
            }
        }
        None
    }

    pub fn figures(&self, is_running: bool) -> Vec<Gpu> {
        let own = (self.slots.iter()).filter(|it| self.is_allocated || it.was_opened);
        own.map(|it| it.figures(is_running)).collect()
    }

    fn take_idle_notice(&mut self) -> Option<IdleGpus> {
        let seconds = self.idle_notice_seconds?;
        let idle = self.slots.iter().map(|it| it.idle_seconds);
        idle.clone().find(|it| *it >= seconds)?;
        self.idle_notice_seconds = None;
        // GPUs that stop together are not read at the same instant.
        let idle = idle.filter(|it| *it >= seconds / 2.0);
        Some(IdleGpus {
            count: idle.clone().count(),
            seconds: idle.fold(seconds, f64::min),
        })
    }
}
