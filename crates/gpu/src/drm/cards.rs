//! Lists the node's cards.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use steptally_core::name::escape;
use steptally_core::record::GpuDevice;
use steptally_linux::procfs::{number_in, numbered_entries, values};
use steptally_linux::root::Root;

use super::card::Card;
use super::open_files::OpenFiles;
use crate::source::{Candidate, Listed};

/// The drivers of each make. A node that has both has its Intel GPU for a screen.
const MAKES: [(&str, &[&str]); 2] = [("AMD", &["amdgpu"]), ("Intel", &["i915", "xe"])];

struct Found {
    folder: PathBuf,
    /// The numbers in `renderD128` and `card0`.
    render: Option<u32>,
    card: Option<u32>,
}

pub fn has_cards(root: &Root) -> bool {
    MAKES
        .iter()
        .any(|(_, drivers)| !find(root, drivers).is_empty())
}

/// The open files of `uid`'s processes are the only ones that are read.
pub fn list(root: &Root, uid: u32) -> Vec<Listed> {
    let mut makes = MAKES
        .iter()
        .map(|(make, drivers)| (make, find(root, drivers)));
    let Some((make, found)) = makes.find(|it| !it.1.is_empty()) else {
        return Vec::new();
    };
    let files = Rc::new(RefCell::new(OpenFiles::new(root.clone(), uid)));
    let candidate = |(address, found): (String, Found)| {
        let text = |name: &str| text_in(&found.folder.join(name));
        let kfd_id = found.render.and_then(|it| kfd_id(root, it));
        let model =
            text("product_name").or_else(|| Some(format!("{make} GPU {}", text("device")?)));
        Ok(Candidate {
            device: GpuDevice {
                uuid: text("unique_id").map(|it| format!("GPU-{it}")),
                pci_address: Some(address.clone()),
                minor: found.render,
                model,
                total_memory_bytes: number_in(found.folder.join("mem_info_vram_total")),
                ..GpuDevice::default()
            },
            alias: None,
            file_numbers: found.render.into_iter().chain(found.card).collect(),
            source: Box::new(Card::new(
                root.clone(),
                found.folder,
                address,
                kfd_id,
                files.clone(),
            )),
        })
    };
    found.into_iter().map(candidate).collect()
}

/// By PCI address.
fn find(root: &Root, drivers: &[&str]) -> BTreeMap<String, Found> {
    let mut cards = BTreeMap::new();
    for entry in fs::read_dir(root.sys("class/drm"))
        .into_iter()
        .flatten()
        .flatten()
    {
        let (name, folder) = (entry.file_name(), entry.path().join("device"));
        let number = |prefix: &str| name.to_str()?.strip_prefix(prefix)?.parse::<u32>().ok();
        let uevent = fs::read_to_string(folder.join("uevent")).unwrap_or_default();
        let field = |key: &str| uevent.lines().find_map(|it| it.strip_prefix(key));
        if let Some(address) = field("PCI_SLOT_NAME=")
            && field("DRIVER=").is_some_and(|it| drivers.contains(&it))
        {
            let found = cards.entry(address.to_owned()).or_insert(Found {
                folder,
                render: None,
                card: None,
            });
            found.render = found.render.or(number("renderD"));
            found.card = found.card.or(number("card"));
        }
    }
    cards
}

/// The id by which ROCm's driver knows the card with this render node.
fn kfd_id(root: &Root, render: u32) -> Option<u64> {
    let nodes = root.sys("class/kfd/kfd/topology/nodes");
    let folders = numbered_entries(&nodes).map(|it| nodes.join(it.to_string()));
    let mut ours = folders.filter(|it| {
        let properties = fs::read(it.join("properties")).unwrap_or_default();
        values(&properties, ["drm_render_minor"]) == [Some(render.into())]
    });
    number_in(ours.next()?.join("gpu_id"))
}

fn text_in(path: &Path) -> Option<String> {
    Some(escape(fs::read(path).ok()?.trim_ascii())).filter(|it| !it.is_empty())
}
