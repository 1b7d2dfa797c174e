//! When the step's socket buffers are worth measuring.

use steptally_core::units::{MIB, MILLISECOND_NS, SECOND_NS};

use crate::observation::{NodeCounters, Sockets};

const FEWEST_BYTES: u64 = 8 * MIB;
/// Filling buffers takes system time, which moves by ticks.
const LEAST_SYSTEM_NS: u64 = 10 * MILLISECOND_NS;
/// The rest after a measurement doubles, from the first to the second, while none finds a new high.
const REST_NS: [u64; 2] = [SECOND_NS / 2, 32 * SECOND_NS];

#[derive(Debug, Clone, Copy, Default)]
struct Moment {
    at_ns: u64,
    system_ns: u64,
    node_sockets: u64,
    node_bytes: u64,
}

#[derive(Debug, Clone, Default)]
pub struct SocketWatch {
    /// The latest measurement.
    pub bytes: u64,
    has_many: bool,
    highest_bytes: u64,
    rest_ns: u64,
    now: Moment,
    /// The last measurement's moment, with the node's counters at their lowest since.
    then: Option<Moment>,
}

impl SocketWatch {
    /// `system_ns` is the step's total so far.
    pub fn note(&mut self, at_ns: u64, system_ns: u64, node: NodeCounters) {
        self.now = Moment {
            at_ns,
            system_ns,
            node_sockets: node.sockets,
            node_bytes: node.socket_bytes,
        };
        let then = self.then.get_or_insert(self.now);
        then.node_sockets = then.node_sockets.min(node.sockets);
        then.node_bytes = then.node_bytes.min(node.socket_bytes);
    }

    pub fn is_due(&self) -> bool {
        let (now, then) = (self.now, self.then.unwrap_or_default());
        let has_risen = now.node_sockets >= then.node_sockets + Sockets::MANY
            || now.node_bytes >= then.node_bytes + FEWEST_BYTES;
        let may_have_filled =
            (has_risen || self.has_many) && now.system_ns >= then.system_ns + LEAST_SYSTEM_NS;
        (may_have_filled || self.bytes >= FEWEST_BYTES) && now.at_ns >= then.at_ns + self.rest_ns
    }

    pub fn begin_scan(&mut self) {
        if self.is_due() {
            self.then = Some(self.now);
        }
    }

    pub fn take_scan(&mut self, count: u64, bytes: u64) {
        let has_many = count >= Sockets::MANY;
        let is_news = bytes > self.highest_bytes + MIB || has_many && !self.has_many;
        let rest_ns = if is_news { 0 } else { 2 * self.rest_ns };
        self.rest_ns = rest_ns.clamp(REST_NS[0], REST_NS[1]);
        self.highest_bytes = self.highest_bytes.max(bytes);
        (self.bytes, self.has_many) = (bytes, has_many);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which a step is measured, if the node gains 100 sockets in the first.
    fn measured(system_ms_a_second: u64, own_sockets: u64) -> Vec<u64> {
        let mut watch = SocketWatch::default();
        let is_measured = |second: &u64| {
            let node = NodeCounters {
                sockets: 10 + 100 * second.min(&1),
                ..NodeCounters::default()
            };
            let system_ns = second * system_ms_a_second * MILLISECOND_NS;
            watch.note(second * SECOND_NS, system_ns, node);
            let is_due = watch.is_due();
            if is_due {
                watch.begin_scan();
                watch.take_scan(own_sockets, 0);
            }
            is_due
        };
        (0..100).filter(is_measured).collect()
    }

    #[test]
    fn a_neighbours_sockets_cost_one_look_at_most() {
        assert!(measured(0, 3).is_empty());
        assert_eq!(measured(50, 3), [1]);
    }

    #[test]
    fn many_sockets_that_stay_empty_are_measured_ever_more_rarely() {
        assert_eq!(measured(50, 100), [1, 2, 3, 5, 9, 17, 33, 65, 97]);
    }
}
