//! Starts NVML, and lists what it shows.

use std::path::Path;

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use steptally_core::gpu_allocation::MOST_GPUS;
use steptally_core::name::escape;
use steptally_core::record::{GpuDevice, GpuPart};

use super::gpu::{NvidiaGpu, describe};
use super::raw;
use crate::source::{Candidate, Listed};

const LIBRARY: &str = "libnvidia-ml.so.1";
const MOST_DEVICES: u32 = MOST_GPUS as u32;

pub fn has_driver() -> bool {
    Path::new("/dev/nvidiactl").exists()
}

/// Whether the library may be found. To load it would already run its code.
pub fn is_installed() -> bool {
    let folders = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let is_cached = |cache: Vec<u8>| memchr::memmem::find(&cache, LIBRARY.as_bytes()).is_some();
    has_driver()
        || std::env::split_paths(&folders).any(|it| it.join(LIBRARY).exists())
        || std::fs::read("/etc/ld.so.cache").is_ok_and(is_cached)
}

/// NVML's order is that of the PCI addresses.
pub fn list() -> Result<Vec<Listed>, String> {
    if cfg!(target_feature = "crt-static") {
        return Err(format!(
            "the static build of steptally cannot load {LIBRARY}"
        ));
    }
    // It is never shut down or unloaded: either can hang or crash, and exiting frees all.
    let nvml: &'static Nvml = Box::leak(Box::new(Nvml::init().map_err(|error| match error {
        NvmlError::LibloadingError(_) => {
            format!("{LIBRARY} cannot be loaded, and there is no AMD or Intel GPU")
        }
        other => describe(&other),
    })?));
    let count = nvml.device_count().map_err(|it| describe(&it))?;
    let at = |index| match nvml.device_by_index(index) {
        Ok(device) => with_slices(device),
        Err(error) => vec![Err(describe(&error))],
    };
    Ok((0..count.min(MOST_DEVICES)).flat_map(at).collect())
}

/// The GPU or, in MIG mode, its slices.
fn with_slices(device: Device<'static>) -> Vec<Listed> {
    let address = device.pci_info().ok();
    let function = |bus_id: &str| bus_id.chars().last().unwrap_or('0');
    let whole = GpuDevice {
        // As the kernel spells it. NVML has 8 digits for the domain, and capitals.
        pci_address: address.map(|it| {
            format!(
                "{:04x}:{:02x}:{:02x}.{}",
                it.domain,
                it.bus,
                it.device,
                function(&it.bus_id)
            )
        }),
        minor: device.minor_number().ok(),
        ..GpuDevice::default()
    };
    if !device.mig_mode().is_ok_and(|it| it.current == 1) {
        return vec![Ok(candidate(whole, device, None))];
    }
    let parent: &'static Device<'static> = Box::leak(Box::new(device));
    let indexes = 0..parent.mig_device_count().unwrap_or(0).min(MOST_DEVICES);
    let slices = indexes.filter_map(|it| parent.mig_device_by_index(it).ok());
    let sliced = GpuDevice {
        part: GpuPart::Slice,
        ..whole
    };
    slices
        .map(|it| Ok(candidate(sliced.clone(), it, Some(parent))))
        .collect()
}

fn candidate(
    known: GpuDevice,
    device: Device<'static>,
    parent: Option<&'static Device<'static>>,
) -> Candidate {
    let instance = parent.and_then(|it| Some((it, raw::instance_ids(&device)?)));
    let text = |text: Result<String, NvmlError>| text.ok().map(|it| escape(it.as_bytes()));
    Candidate {
        // With a driver before 470, Slurm names a slice by its GPU and its two ids.
        alias: instance.and_then(|(parent, [gpu, compute])| {
            Some(format!("MIG-{}/{gpu}/{compute}", parent.uuid().ok()?))
        }),
        file_numbers: known.minor.into_iter().collect(),
        device: GpuDevice {
            uuid: text(device.uuid()),
            model: text(device.name()),
            total_memory_bytes: raw::memory(&device).ok().map(|it| it.total_bytes),
            ..known
        },
        source: Box::new(match parent {
            Some(_) => NvidiaGpu::slice(device, instance.map(|(parent, ids)| (parent, ids[0]))),
            None => NvidiaGpu::whole(device),
        }),
    }
}
