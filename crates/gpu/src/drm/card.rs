//! Reads one AMD or Intel card.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::rc::Rc;

use steptally_linux::procfs::{number_in, numbered_entries};
use steptally_linux::root::Root;

use super::fdinfo::{Engine, FileInfo};
use super::open_files::OpenFiles;
use crate::source::{RawClient, RawReading, Source};

type Engines = BTreeMap<String, Engine>;

pub struct Card {
    root: Root,
    folder: PathBuf,
    pci_address: String,
    kfd_id: Option<u64>,
    files: Rc<RefCell<OpenFiles>>,
    /// Each open file's counters at the last reading, by its id.
    counters: BTreeMap<u64, Engines>,
    read_ns: u64,
}

impl Card {
    pub fn new(
        root: Root,
        folder: PathBuf,
        pci_address: String,
        kfd_id: Option<u64>,
        files: Rc<RefCell<OpenFiles>>,
    ) -> Self {
        Self {
            root,
            folder,
            pci_address,
            kfd_id,
            files,
            counters: BTreeMap::new(),
            read_ns: 0,
        }
    }

    /// Runtimes open every card to see what it is, so a file counts only once it holds or does something.
    fn file_clients(&mut self, now_ns: u64) -> BTreeMap<u32, RawClient> {
        let elapsed_ns = now_ns.saturating_sub(std::mem::replace(&mut self.read_ns, now_ns));
        let (mut files, mut earlier) =
            (self.files.borrow_mut(), std::mem::take(&mut self.counters));
        let is_used =
            |it: &FileInfo| it.memory_bytes > Some(0) || it.engines.values().any(|it| it.busy > 0);
        let ours = files.at(now_ns).iter();
        let mut clients = BTreeMap::<u32, RawClient>::new();
        for (pid, file) in ours.filter(|it| it.1.pci_address == self.pci_address && is_used(&it.1))
        {
            let mut engines = earlier
                .remove(&file.client_id)
                .unwrap_or(file.engines.clone());
            let share = advance(&mut engines, &file.engines, elapsed_ns);
            self.counters.insert(file.client_id, engines);
            let client = clients.entry(*pid).or_insert(listed(*pid));
            client.utilization = Some((client.utilization.unwrap_or(0.0) + share).min(1.0));
            let sizes = client.memory_bytes.into_iter().chain(file.memory_bytes);
            client.memory_bytes = sizes.reduce(u64::saturating_add);
        }
        clients
    }

    /// The processes that hold memory through ROCm's driver, whose work fdinfo does not show.
    fn rocm_clients(&self) -> Vec<RawClient> {
        let folder = self.root.sys("class/kfd/kfd/proc");
        let client = |pid: u32| {
            let bytes = number_in(folder.join(format!("{pid}/vram_{}", self.kfd_id?)))?;
            (bytes > 0).then_some(RawClient {
                memory_bytes: Some(bytes),
                ..listed(pid)
            })
        };
        numbered_entries(&folder).filter_map(client).collect()
    }
}

impl Source for Card {
    fn read(&mut self, now_ns: u64) -> Result<RawReading, String> {
        if !self.folder.exists() {
            return Err("it has gone from sysfs".into());
        }
        let (mut clients, of_rocm) = (self.file_clients(now_ns), self.rocm_clients());
        let by_files = clients
            .values()
            .filter_map(|it| it.utilization)
            .fold(0.0, |a, b| a + b);
        // Other users' files are not read, so the card's figure may hold work that no client explains.
        let has_own_figure = self.kfd_id.is_some() && (!of_rocm.is_empty() || clients.is_empty());
        let utilization = match has_own_figure {
            true => number_in(self.folder.join("gpu_busy_percent")).map(|it| it as f64 / 100.0),
            false => Some(by_files),
        };
        clients.extend(of_rocm.into_iter().map(|it| (it.pid, it)));
        Ok(RawReading {
            utilization: utilization.map(|it| it.min(1.0)),
            memory_bytes: number_in(self.folder.join("mem_info_vram_used")),
            clients: Some(clients.into_values().collect()),
        })
    }

    fn energy_joules(&mut self) -> Option<f64> {
        let mut monitors = fs::read_dir(self.folder.join("hwmon")).ok()?.flatten();
        let microjoules = monitors.find_map(|it| number_in(it.path().join("energy1_input")))?;
        Some(microjoules as f64 / 1e6)
    }
}

fn listed(pid: u32) -> RawClient {
    RawClient {
        pid,
        is_listed: true,
        ..RawClient::default()
    }
}

/// Moves the counters on, and returns the use of the busiest kind of engine meanwhile.
fn advance(counters: &mut Engines, now: &Engines, elapsed_ns: u64) -> f64 {
    let share = |(name, now): (&String, &Engine)| {
        let counter = counters.entry(name.clone()).or_default();
        let ticks = now
            .clock
            .zip(counter.clock)
            .map(|(now, then)| now.saturating_sub(then));
        let room = ticks
            .unwrap_or(elapsed_ns)
            .saturating_mul(now.capacity.unwrap_or(1));
        // A counter may fall back for a moment.
        let busy = now.busy.saturating_sub(counter.busy);
        (counter.busy, counter.clock) = (counter.busy + busy, now.clock);
        (busy as f64 / room.max(1) as f64).min(1.0)
    };
    now.iter().map(share).fold(0.0, f64::max)
}
