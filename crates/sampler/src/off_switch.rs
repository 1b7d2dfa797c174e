//! Asks the host, not too often, whether an admin has switched steptally off.

use steptally_core::units::MILLISECOND_NS;

const CHECK_GAP_NS: u64 = 100 * MILLISECOND_NS;

#[derive(Debug, Default)]
pub struct OffSwitch {
    is_off: bool,
    next_check_ns: u64,
}

impl OffSwitch {
    /// Once off, it stays off.
    pub fn is_off(&self) -> bool {
        self.is_off
    }

    /// Returns whether it was found off just now. With `must_be_fresh`, it always asks.
    pub fn poll(&mut self, now_ns: u64, must_be_fresh: bool, ask: impl FnOnce() -> bool) -> bool {
        if self.is_off || !must_be_fresh && now_ns < self.next_check_ns {
            return false;
        }
        (self.is_off, self.next_check_ns) = (ask(), now_ns + CHECK_GAP_NS);
        self.is_off
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_asks_rarely_unless_a_kill_depends_on_it_and_stays_off() {
        let mut switch = OffSwitch::default();
        assert!(!switch.poll(0, false, || false));
        assert!(!switch.poll(1, false, || panic!("it asked again")));
        assert!(switch.poll(2, true, || true));
        assert!(!switch.poll(CHECK_GAP_NS * 9, true, || false) && switch.is_off());
    }
}
