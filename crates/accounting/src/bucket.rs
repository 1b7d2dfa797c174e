//! A budget of CPU time: a share of one core, which can be saved up to a burst.

#[derive(Debug)]
pub struct Bucket {
    share: f64,
    pub burst_ns: f64,
    pub balance_ns: f64,
}

impl Bucket {
    pub fn full(share: f64, burst_ns: u64) -> Self {
        Self {
            share,
            burst_ns: burst_ns as f64,
            balance_ns: burst_ns as f64,
        }
    }

    pub fn refill(&mut self, elapsed_ns: u64) {
        self.balance_ns = (self.balance_ns + elapsed_ns as f64 * self.share).min(self.burst_ns);
    }

    /// How long until work of this cost is paid for.
    pub fn wait_ns(&self, cost_ns: u64) -> u64 {
        ((cost_ns as f64 - self.balance_ns).max(0.0) / self.share) as u64
    }
}
