//! Divides one reading of a device among those who have it open.

use steptally_core::record::GpuLevel;

use super::message::{Client, GpuReading, Owner};

#[derive(Debug, Default)]
pub(super) struct Shares {
    /// The job's part, and whether each figure is the whole device's for want of a better.
    pub job: GpuLevel,
    pub is_use_of_device: bool,
    pub is_memory_of_device: bool,
    /// What else may be the job's.
    pub unattributed_utilization: f64,
    pub unattributed_bytes: u64,
    pub has_unattributed: bool,
    /// The job's part again, for each of its processes.
    pub clients: Vec<(Client, GpuLevel)>,
}

impl Shares {
    /// `owns_unlisted_use` says whether work that no listed process did is the job's.
    pub fn of(reading: &GpuReading, owns_unlisted_use: bool) -> Self {
        let with = |owners: &[Owner]| {
            let clients = reading.clients.iter();
            Vec::from_iter(clients.filter(|it| owners.contains(&it.owner)))
        };
        let (job, unknown) = (with(&[Owner::Step, Owner::Job]), with(&[Owner::Unknown]));
        let device = reading.utilization;
        let within_device = |share: f64| share.min(device.unwrap_or(1.0));
        let is_alone = job.len() == reading.clients.len();
        let by_clients = utilization(&job).map(within_device);
        // The device's own figure is the more exact one.
        let job_use = match job.is_empty() {
            true if is_alone && owns_unlisted_use => device,
            true => device.map(|_| 0.0),
            false if is_alone => device.or(by_clients),
            false => by_clients.or(device),
        };
        let rest = (device.unwrap_or(0.0) - job_use.unwrap_or(0.0)).max(0.0);
        let unattributed_utilization = match unknown.is_empty() {
            true if reading.clients.is_empty() => rest,
            _ => utilization(&unknown).map_or(rest, |it| it.min(rest)),
        };
        let job_bytes = memory_bytes(&job).or(reading.memory_bytes);
        let rest_bytes = (reading.memory_bytes.unwrap_or(0)).saturating_sub(job_bytes.unwrap_or(0));

        let weights = utilization(&job).filter(|it| *it > 0.0);
        let part = |client: &&Client| {
            let weight = (client.utilization.zip(weights))
                .map_or(1.0 / job.len() as f64, |(own, all)| own / all);
            let level = GpuLevel {
                utilization: job_use.map(|it| it * weight),
                memory_bytes: memory_bytes(&[client]),
            };
            (**client, level)
        };
        Self {
            job: GpuLevel {
                utilization: job_use,
                memory_bytes: job_bytes,
            },
            is_use_of_device: !is_alone && by_clients.is_none() && device.is_some(),
            is_memory_of_device: memory_bytes(&job).is_none() && job_bytes.is_some(),
            unattributed_utilization,
            unattributed_bytes: memory_bytes(&unknown).unwrap_or(rest_bytes),
            has_unattributed: !unknown.is_empty() || unattributed_utilization > 0.0,
            clients: job.iter().map(part).collect(),
        }
    }
}

/// `None` unless it is known of all of them.
fn utilization(clients: &[&Client]) -> Option<f64> {
    (clients.iter()).try_fold(0.0, |sum, it| Some(sum + it.utilization?))
}

fn memory_bytes(clients: &[&Client]) -> Option<u64> {
    let mut live = clients.iter().filter(|it| it.is_live);
    live.try_fold(0_u64, |sum, it| sum.checked_add(it.memory_bytes?))
}
