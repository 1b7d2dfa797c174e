//! The smallest history of each known fault. Outside `mended` and `spared`, each test asserts a WRONG outcome beside
//! the truth, so mending the fault must flip it. Then its event can leave `exclusions.rs`.
//!
//! All figures are in pages.

mod guilty_and_missed;
mod lower_bound_too_high;
mod mended;
mod spared;
mod upper_bound_too_low;

use steptally_accounting::action::Action;
use steptally_core::bounds::Bounds;
use steptally_core::limit::Limits;
use steptally_core::record::EventKind;

use crate::simulation::Op::*;
use crate::simulation::Turn::{self, *};
use crate::simulation::{Cgroup, Event, Job, Machine, PAGE};

const PLAIN: Machine = Machine::PLAIN;
const CGROUP: Machine = Machine {
    cgroup: Cgroup::Exact,
    ..PLAIN
};
const TWO_STEPS: Machine = Machine { steps: 2, ..PLAIN };
const WAIT: Turn = Pause(3000);

#[derive(Debug, PartialEq)]
struct Kill {
    true_peak: u64,
    killed_at: Option<u64>,
}

fn under_limit(machine: Machine, pages: u64, event: Event, turns: &[Turn]) -> Kill {
    let limits = Limits {
        step_bytes: None,
        job_bytes: Some(pages * PAGE),
    };
    let mut job = Job::start(machine, |_| limits);
    job.play(turns, |_, _| ());
    job.play(&[WAIT], |_, _| ());
    assert!(job.kernel().events.has(event), "{event:?} did not happen");
    let mut actions = job.samplers.iter().flat_map(|it| &it.actions);
    Kill {
        true_peak: job.kernel().job_peak.bytes / PAGE,
        killed_at: actions.find_map(|action| match action {
            Action::Announce(event) => match event.what {
                EventKind::OverLimit {
                    used_bytes,
                    killed: true,
                    ..
                } => Some(used_bytes / PAGE),
                _ => None,
            },
            _ => None,
        }),
    }
}

/// The first step's true peak, and the bounds claimed for it after one more sample.
fn peak(machine: Machine, event: Event, turns: &[Turn]) -> (u64, Bounds) {
    let mut job = Job::start(machine, |_| Limits::default());
    job.play(turns, |_, _| ());
    job.play(&[Sample(0)], |_, _| ());
    assert!(job.kernel().events.has(event), "{event:?} did not happen");
    let Bounds { min, best, max } = job.samplers[0].tracker.account().memory().peak();
    (
        job.kernel().steps[0].peak.bytes / PAGE,
        Bounds::new(min / PAGE, best / PAGE, max / PAGE),
    )
}
