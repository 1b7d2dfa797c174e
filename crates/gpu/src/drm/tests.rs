//! Cards in a folder that is laid out as sysfs and /proc are.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use steptally_core::units::{MIB, SECOND_NS};
use steptally_linux::root::Root;
use tempfile::TempDir;

use super::list;
use crate::source::{Candidate, RawReading};

const USER: u32 = 1000;

struct Node(TempDir);

impl Node {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn put(&self, path: &str, text: &str) {
        fs::write(self.place(path), format!("{text}\n")).unwrap();
    }

    fn add_card(&self, driver: &str, bus: &str, number: u32, files: &[(&str, &str)]) {
        let folder = format!("sys/devices/{bus}");
        self.put(
            &format!("{folder}/uevent"),
            &format!("DRIVER={driver}\nPCI_SLOT_NAME=0000:{bus}:00.0"),
        );
        files
            .iter()
            .for_each(|(name, text)| self.put(&format!("{folder}/{name}"), text));
        for name in [
            format!("card{number}"),
            format!("card{number}-DP-1"),
            format!("renderD{}", 128 + number),
        ] {
            symlink(
                self.place(&folder),
                self.place(&format!("sys/class/drm/{name}/device")),
            )
            .unwrap();
        }
    }

    fn open(&self, (pid, uid, fd): (u32, u32, u32), bus: &str, client: u32, lines: &str) {
        self.put(
            &format!("proc/{pid}/status"),
            &format!("Name:\tx\nUid:\t{uid}\t{uid}"),
        );
        let _ = symlink(
            "/dev/dri/renderD128",
            self.place(&format!("proc/{pid}/fd/{fd}")),
        );
        let text =
            format!("pos:\t0\ndrm-pdev:\t0000:{bus}:00.0\ndrm-client-id:\t{client}\n{lines}");
        self.put(&format!("proc/{pid}/fdinfo/{fd}"), &text);
    }

    fn cards(&self) -> Vec<Candidate> {
        list(&Root::folder(self.0.path()), USER)
            .into_iter()
            .flatten()
            .collect()
    }
}

/// Each client's pid, use and MiB.
fn clients(reading: &RawReading) -> Vec<(u32, Option<f64>, Option<u64>)> {
    let all = reading.clients.iter().flatten();
    all.map(|it| (it.pid, it.utilization, it.memory_bytes.map(|it| it / MIB)))
        .collect()
}

#[test]
fn amd_cards_are_in_pci_order_and_rocm_processes_have_their_memory() {
    let node = Node::new();
    node.add_card("i915", "00", 2, &[]);
    node.add_card("amdgpu", "c1", 0, &[("device", "0x740f")]);
    let files = [
        ("product_name", "AMD Instinct MI210"),
        ("unique_id", "abc"),
        ("mem_info_vram_total", "68702699520"),
        ("gpu_busy_percent", "73"),
    ];
    node.add_card("amdgpu", "83", 1, &files);
    for (number, minor, id) in [(0, 0, "0"), (1, 128, "111"), (2, 129, "222")] {
        let folder = format!("sys/class/kfd/kfd/topology/nodes/{number}");
        node.put(
            &format!("{folder}/properties"),
            &format!("simd_count 4\ndrm_render_minor {minor}"),
        );
        node.put(&format!("{folder}/gpu_id"), id);
    }
    // ROCm opens every card, and its work is not in fdinfo.
    node.put("sys/class/kfd/kfd/proc/7/vram_111", "0");
    node.put(
        "sys/class/kfd/kfd/proc/7/vram_222",
        &(500 * MIB).to_string(),
    );
    node.open((7, USER, 3), "c1", 1, "drm-memory-vram:\t0 KiB");
    node.open((7, USER, 4), "83", 2, "drm-memory-vram:\t512000 KiB");

    let mut cards = node.cards();
    let models = Vec::from_iter(
        cards
            .iter()
            .map(|it| (it.device.model.as_deref(), &it.file_numbers[..])),
    );
    assert_eq!(
        models,
        [
            (Some("AMD Instinct MI210"), &[129, 1][..]),
            (Some("AMD GPU 0x740f"), &[128, 0])
        ]
    );
    assert_eq!(cards[0].device.total_memory_bytes, Some(68_702_699_520));
    let used = cards[0].source.read(1).unwrap();
    assert_eq!(
        (used.utilization, clients(&used)),
        (Some(0.73), vec![(7, None, Some(500))])
    );
    assert_eq!(clients(&cards[1].source.read(1).unwrap()), []);

    fs::remove_dir_all(node.place("sys/devices/83")).unwrap();
    assert!(cards[0].source.read(2).is_err());
}

#[test]
fn an_i915_file_counts_once_however_many_descriptors_it_has() {
    let node = Node::new();
    node.add_card(
        "i915",
        "3a",
        0,
        &[("hwmon/hwmon4/energy1_input", "2500000")],
    );
    let mut card = node.cards().remove(0);
    let mut at = |second: u64, busy_ms: u64| {
        let lines = format!(
            "drm-total-system0:\t9 MiB\ndrm-total-local0:\t300 MiB\ndrm-engine-copy:\t5 ns\n\
             drm-engine-compute:\t{busy_ms}000000 ns\ndrm-engine-capacity-compute:\t4"
        );
        for place in [(7, USER, 3), (7, USER, 9), (8, USER, 3)] {
            node.open(place, "3a", 1, &lines);
        }
        node.open((9, USER + 1, 3), "3a", 2, &lines);
        let reading = card.source.read(second * SECOND_NS).unwrap();
        (reading.utilization, clients(&reading))
    };
    let only = |share| (Some(share), vec![(7, Some(share), Some(300))]);
    assert_eq!(at(1, 1000), only(0.0));
    assert_eq!(at(2, 3000), only(0.5));
    // The counter falls back for a moment.
    assert_eq!(at(3, 2900), only(0.0));
    assert_eq!(at(4, 4000), only(0.25));
    assert_eq!(card.source.energy_joules(), Some(2.5));
}

#[test]
fn xe_counts_in_cycles() {
    let node = Node::new();
    node.add_card("xe", "3a", 0, &[]);
    let mut card = node.cards().remove(0);
    let mut at = |second: u64, busy: u64, clock: u64| {
        let lines = format!(
            "drm-total-vram0:\t4096 KiB\ndrm-resident-vram0:\t2048 KiB\ndrm-resident-gtt:\t64 MiB\n\
             drm-cycles-ccs:\t{busy}\ndrm-total-cycles-ccs:\t{clock}"
        );
        node.open((7, USER, 3), "3a", 1, &lines);
        clients(&card.source.read(second * SECOND_NS).unwrap())
    };
    at(1, 100, 7000);
    assert_eq!(at(2, 900, 8000), [(7, Some(0.8), Some(2))]);
}
