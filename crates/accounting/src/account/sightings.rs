//! The processes that a live view shows, in bounded number.

use std::cmp::Reverse;
use std::collections::VecDeque;

use steptally_core::record::{Process, Sighting};
use steptally_core::units::seconds;

use crate::memory::Estimator;
use crate::table::{Prec, Table};

const LIVE_KEPT: usize = 32;
const DEAD_KEPT: usize = 8;

/// Newest first.
#[derive(Debug, Default)]
pub struct RecentlyDead(VecDeque<Prec>);

impl RecentlyDead {
    pub fn add(&mut self, prec: Prec) {
        self.0.truncate(DEAD_KEPT - 1);
        self.0.push_front(prec);
    }
}

/// The live processes to show, and the dead.
pub fn sightings(
    table: &Table,
    memory: &Estimator,
    recently_dead: &RecentlyDead,
) -> (Vec<Sighting>, Vec<Sighting>) {
    let (mut live, zombies): (Vec<&Prec>, Vec<&Prec>) = table.iter().partition(|it| it.is_live());
    live.sort_by_cached_key(|it| Reverse(size_bytes(it) + memory.added_bytes(it)));
    if let Some(smaller) = live.get_mut(LIVE_KEPT / 2..) {
        smaller.sort_by_key(|it| Reverse(it.own.cpu_ns));
    }
    let live = live.into_iter().take(LIVE_KEPT);
    let dead = zombies.into_iter().chain(&recently_dead.0);
    (
        (live.map(|it| sighting(it, memory.added_bytes(it)))).collect(),
        dead.take(DEAD_KEPT).map(|it| sighting(it, 0)).collect(),
    )
}

fn size_bytes(prec: &Prec) -> u64 {
    prec.space().map_or(0, |it| it.footprint.held_bytes())
}

fn sighting(prec: &Prec, own_bytes: u64) -> Sighting {
    Sighting {
        process: Process {
            pid: prec.id.pid,
            parent_pid: prec.parent_pid,
            task: prec.task,
            name: prec.name.to_string(),
            size_bytes: size_bytes(prec),
            own_bytes,
        },
        largest_bytes: prec.largest_bytes,
        cpu_seconds: seconds(prec.own.cpu_ns),
    }
}
