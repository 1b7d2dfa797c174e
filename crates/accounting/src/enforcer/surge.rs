//! Whether an estimate is rising so fast that a count would come too late.

use steptally_core::units::{MIB, seconds};

/// A surge is this much more than a rise of as much each second.
pub const SURGE_BYTES: u64 = 16 * MIB;

#[derive(Debug, Default)]
pub struct Surge {
    /// The latest look's time and best figure.
    last: Option<(u64, u64)>,
    /// Capped, so that a surge is over a second after the rise.
    lead_bytes: u64,
}

impl Surge {
    pub fn note(&mut self, now_ns: u64, bytes: u64) {
        let (then_ns, then_bytes) = (self.last.replace((now_ns, bytes))).unwrap_or((now_ns, bytes));
        let usual_bytes = (SURGE_BYTES as f64 * seconds(now_ns.saturating_sub(then_ns))) as u64;
        let lead_bytes = (self.lead_bytes + bytes).saturating_sub(then_bytes + usual_bytes);
        self.lead_bytes = lead_bytes.min(2 * SURGE_BYTES);
    }

    pub fn is_on(&self) -> bool {
        self.lead_bytes > SURGE_BYTES
    }

    /// Only a rise from now on makes another.
    pub fn end(&mut self) {
        self.lead_bytes = 0;
    }
}
