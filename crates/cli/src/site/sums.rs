//! Sums of hours that are the same in whatever order their parts come.

use steptally_core::assessment::{Hours, Resources};

/// Hours are added as whole numbers of this part of one.
const PARTS: f64 = 1e9;

#[derive(Debug, Clone, Copy, Default)]
pub struct ExactHours(i128);

impl ExactHours {
    pub fn add(&mut self, hours: f64) {
        self.0 = self.0.saturating_add((hours * PARTS).round() as i128);
    }

    pub fn total(self) -> f64 {
        self.0 as f64 / PARTS
    }
}

#[derive(Debug, Clone, Default)]
pub struct Sum {
    pub jobs: u64,
    /// By resource, and then as asked for, used and recoverable.
    hours: [[ExactHours; 3]; 3],
}

impl Sum {
    /// Adds a job, and this share of its hours.
    pub fn add(&mut self, resources: &Resources, share: f64) {
        self.jobs += 1;
        for (sums, hours) in self.hours.iter_mut().zip(resources.each()) {
            sums.iter_mut()
                .zip(hours.each())
                .for_each(|(sum, hours)| sum.add(hours * share));
        }
    }

    pub fn resources(&self) -> Resources {
        let [gib_hours, core_hours, gpu_hours] = self.hours.map(|sums| {
            let [asked, used, recoverable] = sums.map(ExactHours::total);
            Hours {
                asked,
                used,
                recoverable,
            }
        });
        Resources {
            gib_hours,
            core_hours,
            gpu_hours,
        }
    }
}
