//! What every kind of GPU offers.

use steptally_core::record::GpuDevice;

/// A device on the node, or why the one in its place cannot be opened. Lists of them are in the
/// order of PCI addresses, with MIG slices in place of their GPU, as Slurm numbers them.
pub type Listed = Result<Candidate, String>;

pub struct Candidate {
    pub device: GpuDevice,
    /// Another name by which Slurm may know it.
    pub alias: Option<String>,
    /// The numbers in the names of its device files.
    pub file_numbers: Vec<u32>,
    pub source: Box<dyn Source>,
}

pub trait Source {
    /// The error says why the device cannot be read.
    fn read(&mut self, now_ns: u64) -> Result<RawReading, String>;
    /// The device's counter, which can be slow to read.
    fn energy_joules(&mut self) -> Option<f64>;
}

/// Use is a share, from 0 to 1, of the time just before the reading.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RawReading {
    pub utilization: Option<f64>,
    pub memory_bytes: Option<u64>,
    /// `None` if the driver does not list them.
    pub clients: Option<Vec<RawClient>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct RawClient {
    pub pid: u32,
    /// It has the device open. If not, it has only just used it.
    pub is_listed: bool,
    pub utilization: Option<f64>,
    pub memory_bytes: Option<u64>,
}
