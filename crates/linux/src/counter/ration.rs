//! How often a task's events may be opened anew, so that thousands of containers cost little.

use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

/// An attempt uses up this much of the step's running time, and more for each thread.
const ATTEMPT_NS: u64 = 5 * SECOND_NS;
const THREAD_NS: u64 = 250 * MILLISECOND_NS;
/// How much may be used up in advance.
const BURST_NS: u64 = 40 * SECOND_NS;

#[derive(Debug, Default)]
pub struct Ration {
    used_until_ns: u64,
}

impl Ration {
    /// Returns whether an attempt is allowed, and if so takes it as made.
    pub fn take(&mut self, now_ns: u64, threads: u64) -> bool {
        let is_allowed = self.used_until_ns <= now_ns + BURST_NS;
        if is_allowed {
            self.used_until_ns = self.used_until_ns.max(now_ns) + ATTEMPT_NS + threads * THREAD_NS;
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed_of_ten_a_second(seconds: u64, threads: u64) -> usize {
        let mut ration = Ration::default();
        let times = (0..seconds * 10).map(|it| it * SECOND_NS / 10);
        times.filter(|now_ns| ration.take(*now_ns, threads)).count()
    }

    #[test]
    fn a_few_come_at_once_and_the_rest_slowly() {
        assert_eq!(allowed_of_ten_a_second(1, 4), 7);
        assert_eq!(allowed_of_ten_a_second(3600, 4), 607);
        assert_eq!(allowed_of_ten_a_second(3600, 220), 61);
    }
}
