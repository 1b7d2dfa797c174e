//! What the kernel says of one open DRM file (`Documentation/gpu/drm-usage-stats.rst`).

use std::collections::BTreeMap;

use steptally_core::units::{KIB, MIB};

/// The names that drivers give a card's own memory, each followed by a number or by nothing.
const CARD_MEMORY: [&str; 2] = ["vram", "local"];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct FileInfo {
    pub pci_address: String,
    /// Descriptors that are copies of each other have the same id.
    pub client_id: u64,
    pub memory_bytes: Option<u64>,
    pub engines: BTreeMap<String, Engine>,
}

/// The counters of one kind of engine.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Engine {
    /// In nanoseconds, or in cycles if there is a `clock`.
    pub busy: u64,
    pub clock: Option<u64>,
    /// How many engines of this kind add to `busy`, if not one.
    pub capacity: Option<u64>,
}

impl FileInfo {
    pub fn parse(text: &str) -> Option<Self> {
        let fields = text
            .lines()
            .filter_map(|it| it.strip_prefix("drm-")?.split_once(':'));
        let fields = BTreeMap::from_iter(fields.map(|(key, value)| (key, value.trim())));
        let with = |prefix: &'static str| {
            let all = fields.iter();
            all.filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, amount(value)?)))
        };
        let mut engines = BTreeMap::<String, Engine>::new();
        for (name, clock) in with("total-cycles-") {
            let busy = with("cycles-").find(|it| it.0 == name).map_or(0, |it| it.1);
            let engine = engines.entry(name.into()).or_default();
            (engine.busy, engine.clock) = (busy, Some(clock));
        }
        for (name, busy) in with("engine-").filter(|it| !it.0.starts_with("capacity-")) {
            engines.entry(name.into()).or_insert(Engine {
                busy,
                ..Engine::default()
            });
        }
        for (name, capacity) in with("engine-capacity-") {
            engines
                .entry(name.into())
                .and_modify(|it| it.capacity = Some(capacity));
        }
        // `memory-` is AMD's older name for `resident-`.
        let memory_bytes = ["resident-", "memory-", "total-"]
            .into_iter()
            .find_map(|prefix| {
                let is_cards =
                    |name: &str| CARD_MEMORY.contains(&name.trim_end_matches(char::is_numeric));
                let sizes = with(prefix).filter(|it| is_cards(it.0)).map(|it| it.1);
                sizes.reduce(u64::saturating_add)
            });
        Some(Self {
            pci_address: (*fields.get("pdev")?).into(),
            client_id: amount(fields.get("client-id")?)?,
            memory_bytes,
            engines,
        })
    }
}

fn amount(value: &str) -> Option<u64> {
    let (number, unit) = value.split_once(' ').unwrap_or((value, ""));
    let factor = match unit {
        "KiB" => KIB,
        "MiB" => MIB,
        _ => 1,
    };
    number.parse::<u64>().ok()?.checked_mul(factor)
}
