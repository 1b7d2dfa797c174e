//! The devices of one step, and a turn of reading them.

use steptally_accounting::gpu::{Client, GpuMessage, GpuReading, Owner};
use steptally_core::gpu_allocation::GpuAllocation;
use steptally_core::record::GpuPart;

use crate::choice::choose;
use crate::owners::Owners;
use crate::source::{Candidate, Listed, RawReading};

/// Keeps a message within what the socket takes. The job's own processes come first.
const MOST_CLIENTS_IN_ALL: usize = 1000;
/// Stands for all processes, where the driver lists none.
const ANYBODY: Client = Client {
    process: None,
    owner: Owner::Unknown,
    is_live: true,
    utilization: None,
    memory_bytes: None,
};

struct Slot {
    number: usize,
    candidate: Candidate,
    /// The device that Slurm gave, while the job runs on another.
    given: Option<Candidate>,
    was_opened: bool,
    has_problem: bool,
    has_listed_clients: bool,
}

pub struct Watch {
    slots: Vec<Slot>,
    /// The node's other devices.
    others: Vec<Candidate>,
    /// If not, another step of the job may rightly run on one of those.
    has_jobs_gpus: bool,
    /// What the sampler has yet to be told.
    pub news: Vec<GpuMessage>,
}

impl Watch {
    pub fn new(allocation: Option<&GpuAllocation>, listed: Vec<Listed>) -> Self {
        let places = match allocation {
            Some(allocation) => choose(allocation, &listed),
            None => {
                let place =
                    |(at, it): (usize, &Listed)| it.as_ref().map(|_| at).map_err(Clone::clone);
                listed.iter().enumerate().map(place).collect()
            }
        };
        let mut candidates = Vec::from_iter(listed.into_iter().map(Result::ok));
        let (mut slots, mut news) = (Vec::new(), Vec::new());
        for (number, place) in places.into_iter().enumerate() {
            let taken =
                place.and_then(|it| candidates[it].take().ok_or("it is listed twice".into()));
            match taken {
                Ok(mut candidate) => {
                    let device = &mut candidate.device;
                    device.index = allocation.map(|it| it.slots[number].index);
                    if allocation.is_some_and(|it| it.is_shared) {
                        device.part = GpuPart::Shard;
                    }
                    slots.push(Slot::new(number, candidate, &mut news));
                }
                Err(message) => news.push(problem(number, message)),
            }
        }
        Self {
            slots,
            others: candidates.into_iter().flatten().collect(),
            has_jobs_gpus: allocation.is_some_and(|it| it.is_jobs),
            news,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn read(
        &mut self,
        owners: &mut Owners,
        now_ns: u64,
        is_slow_turn: bool,
    ) -> Vec<GpuReading> {
        let (mut readings, most_clients) = (Vec::new(), MOST_CLIENTS_IN_ALL / self.slots.len());
        for slot in &mut self.slots {
            let raw = slot.read(now_ns);
            let source = &mut slot.candidate.source;
            let had_problem = std::mem::replace(&mut slot.has_problem, raw.is_err());
            let raw = match raw {
                Ok(raw) => raw,
                Err(message) => {
                    self.news
                        .extend((!had_problem).then(|| problem(slot.number, message)));
                    continue;
                }
            };
            let mut clients = (raw.clients).map_or(vec![ANYBODY], |it| owners.clients(&it, now_ns));
            clients.sort_by_key(|it| !is_jobs(it));
            clients.truncate(most_clients);
            slot.was_opened |= clients.iter().any(is_jobs);
            readings.push(GpuReading {
                slot: slot.number,
                utilization: raw.utilization,
                memory_bytes: raw.memory_bytes,
                energy_joules: is_slow_turn.then(|| source.energy_joules()).flatten(),
                clients,
            });
        }
        readings
    }

    /// Gives an unopened slot the device on which the job runs instead. A job may set
    /// `CUDA_VISIBLE_DEVICES` itself, CUDA may put the fastest GPU first, and no cgroup hides one
    /// that gres.conf leaves out.
    pub fn follow_job(&mut self, owners: &mut Owners, now_ns: u64) {
        let mut has_job = |other: &mut Candidate| {
            let raw = other.source.read(now_ns).ok().and_then(|it| it.clients);
            let clients = owners.clients(&raw.unwrap_or_default(), now_ns);
            (clients.iter()).any(|it| it.owner == Owner::Step || self.has_jobs_gpus && is_jobs(it))
        };
        // The GPU that it was given counts as soon as it is opened.
        for slot in &mut self.slots {
            if let Some(given) = slot.given.take_if(|it| has_job(it)) {
                self.others.push(slot.replace(given, &mut self.news));
            }
        }
        for slot in self.slots.iter_mut().filter(|it| !it.was_opened) {
            let Some(place) = self.others.iter_mut().position(&mut has_job) else {
                return;
            };
            let mut other = self.others.remove(place);
            (other.device.index, other.device.is_substitute) = (slot.candidate.device.index, true);
            slot.given = Some(slot.replace(other, &mut self.news));
        }
    }
}

impl Slot {
    fn new(number: usize, candidate: Candidate, news: &mut Vec<GpuMessage>) -> Self {
        news.push(GpuMessage::Found {
            slot: number,
            device: candidate.device.clone(),
        });
        Self {
            number,
            candidate,
            given: None,
            was_opened: false,
            has_problem: false,
            has_listed_clients: false,
        }
    }

    /// Where a list of clients has been had before, its lack must not pass for a job that has left.
    fn read(&mut self, now_ns: u64) -> Result<RawReading, String> {
        let raw = self.candidate.source.read(now_ns)?;
        self.has_listed_clients |= raw.clients.is_some();
        match self.has_listed_clients && raw.clients.is_none() {
            true => Err("the driver did not list its processes".into()),
            false => Ok(raw),
        }
    }

    /// Moves to a device that the job has open, and returns the one before.
    fn replace(&mut self, candidate: Candidate, news: &mut Vec<GpuMessage>) -> Candidate {
        let opened = Self {
            was_opened: true,
            ..Self::new(self.number, candidate, news)
        };
        std::mem::replace(self, opened).candidate
    }
}

fn is_jobs(client: &Client) -> bool {
    matches!(client.owner, Owner::Step | Owner::Job)
}

fn problem(slot: usize, message: String) -> GpuMessage {
    GpuMessage::Problem {
        slot: Some(slot),
        message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Source;

    /// Whether each reading, from the last backwards, lists the clients.
    struct Lists(Vec<bool>);

    impl Source for Lists {
        fn read(&mut self, _: u64) -> Result<RawReading, String> {
            Ok(RawReading {
                clients: self.0.pop().unwrap().then(Vec::new),
                ..RawReading::default()
            })
        }

        fn energy_joules(&mut self) -> Option<f64> {
            None
        }
    }

    #[test]
    fn a_reading_fails_only_if_it_lacks_a_list_that_an_earlier_one_had() {
        let candidate = Candidate {
            device: Default::default(),
            alias: None,
            file_numbers: Vec::new(),
            source: Box::new(Lists(vec![true, false, true, false])),
        };
        let mut slot = Slot::new(0, candidate, &mut Vec::new());
        assert_eq!(
            [0; 4].map(|it| slot.read(it).is_ok()),
            [true, true, false, true]
        );
    }
}
