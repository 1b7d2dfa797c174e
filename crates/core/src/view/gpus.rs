//! The words for a job's GPUs.

use crate::label::{job_label, name_gpus};
use crate::name::printable;
use crate::record::{GpuDevice, Record};
use crate::report::Report;
use crate::units::{size, time};

const JOULES_IN_WATT_HOUR: f64 = 3600.0;

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub fn energy(joules: f64) -> String {
    match joules / JOULES_IN_WATT_HOUR {
        ..10.0 => format!("{:.2} Wh", joules / JOULES_IN_WATT_HOUR),
        hours @ ..1000.0 => format!("{hours:.0} Wh"),
        hours => format!("{:.1} kWh", hours / 1000.0),
    }
}

/// Slurm's index, or else the PCI address.
pub fn gpu_label(device: &GpuDevice) -> String {
    let address = || device.pci_address.as_deref().map(printable);
    (device.index.map(|it| it.to_string()).or_else(address)).unwrap_or("-".into())
}

/// `42% on NVIDIA H100, peak memory 3 GiB of 80 GiB, 12 Wh`. `None` if no GPU was measured.
pub fn gpu_line(report: &Report) -> Option<String> {
    let gpus = Vec::from_iter(report.gpus.iter().filter(|it| it.is_measured()));
    let fullest = gpus.iter().max_by_key(|it| it.peak_memory_bytes)?;
    let model = (fullest.device.model.as_deref()).filter(|model| {
        gpus.iter()
            .all(|it| it.device.model.as_deref() == Some(model))
    });
    let devices = match (gpus.len(), model) {
        (1, model) => model.map_or("1 GPU".into(), printable),
        (count, Some(model)) => format!("{count} x {}", printable(model)),
        (count, None) => format!("{count} GPUs"),
    };
    let shares = Vec::from_iter(gpus.iter().filter_map(|it| it.mean_utilization));
    let [least, most] = [f64::min, f64::max].map(|pick| shares.iter().copied().reduce(pick));
    let mean = percent(report.gpu_utilization().unwrap_or(0.0));
    let mut parts = vec![match (least.map(percent), most.map(percent)) {
        (Some(least), Some(most)) if least != most => {
            format!("{mean} on {devices} (from {least} to {most})")
        }
        (Some(_), _) => format!("{mean} on {devices}"),
        (None, _) => format!("not shown by the driver on {devices}"),
    }];
    if let Some(bytes) = fullest.peak_memory_bytes {
        let total = (fullest.device.total_memory_bytes).map(|it| format!(" of {}", size(it)));
        let place = if gpus.len() > 1 {
            " on the fullest"
        } else {
            ""
        };
        let total = total.unwrap_or_default();
        parts.push(format!("peak memory {}{total}{place}", size(bytes)));
    }
    let joules = gpus.iter().map(|it| it.energy_joules).sum::<Option<f64>>();
    parts.extend(joules.map(energy));
    Some(parts.join(", "))
}

/// What a running job is told when `idle` of its step's GPUs have been idle for so long.
pub fn gpu_idle_notice(record: &Record, idle: usize, seconds: f64) -> String {
    let remedy = match idle == record.gpus.len() {
        true => "If the job is stuck, or has no more work for GPUs, please cancel it",
        false => "If the job cannot use them all, please ask for fewer next time",
    };
    format!(
        "job {}: {} on {} {} been idle for {}. {remedy}",
        job_label(&record.job),
        name_gpus(idle, record.gpus.len()),
        printable(&record.node),
        if idle == 1 { "has" } else { "have" },
        time(seconds),
    )
}
