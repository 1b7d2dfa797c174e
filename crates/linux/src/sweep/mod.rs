//! One look at the step: finds new processes, reads those that ran, and notes those that left.

mod followed;
mod kin;
mod window;

use std::collections::{HashMap, HashSet};
use std::io;

use steptally_accounting::observation::{
    AddressSpace, ExecId, Footprint, ProcessId, ProcessState, Reading, Sample, TaskId,
};
use steptally_core::units::SECOND_NS;

pub use self::followed::Followed;
use self::followed::{Context, Look};
pub use self::kin::Orphans;
use self::kin::Search;
pub use self::window::Window;
use crate::procfs::Reader;
use crate::procfs::process::Stat;
use crate::sys;

/// No exec takes this long unless it waits for a file system.
const STUCK_NS: u64 = 5 * SECOND_NS;
/// How many relatives an orphan is compared with, to see whether it runs in one's memory.
const RELATIVES_TRIED: usize = 8;

#[derive(Debug)]
pub struct Sweeper {
    pub window: Window,
    pub reader: Reader,
    pub has_kcmp: bool,
    orphans: Orphans,
    /// Ancestors first, so a child that a parent's counters include is seen gone in that sweep.
    followed: Vec<Followed>,
    members: HashMap<u32, (ProcessId, TaskId)>,
    first_task: Option<TaskId>,
    host_stack: u64,
    spare_descriptors: usize,
    /// A process that is in exec, and since when.
    in_exec: Option<(ProcessId, u64)>,
    has_told_of_pause: bool,
}

impl Sweeper {
    pub fn new(window: Window, orphans: Orphans) -> Self {
        let mut reader = Reader::default();
        let own_pid = std::process::id();
        Self {
            host_stack: Stat::of(own_pid, &mut reader).map_or(0, |it| it.start_stack),
            has_kcmp: sys::share_address_space(own_pid, own_pid).is_ok(),
            window,
            reader,
            orphans,
            followed: Vec::new(),
            members: HashMap::new(),
            first_task: None,
            in_exec: None,
            has_told_of_pause: false,
            spare_descriptors: sys::descriptor_allowance(),
        }
    }

    pub fn followed(&self) -> &[Followed] {
        &self.followed
    }

    /// Follows a task's first process, and reads it.
    pub fn follow_root(&mut self, pid: u32, task: TaskId, now_ns: u64) -> Option<Reading> {
        let id = Stat::of(pid, &mut self.reader).ok()?.id(pid);
        self.first_task.get_or_insert(task);
        if self.members.insert(pid, (id, task)).is_none() {
            self.followed.push(Followed::new(id, task));
        }
        let index = self.followed.iter().rposition(|it| it.id == id)?;
        self.visit(index, now_ns, true).ok()?;
        self.followed[index].reading
    }

    /// Fills in the sweep's readings and departures. After an error they are incomplete.
    pub fn sweep(&mut self, sweep: &mut Sample, now_ns: u64, is_thorough: bool) -> io::Result<()> {
        self.find_newcomers(now_ns, is_thorough);
        // A guest changes its host's memory without the host running.
        let entangled = self
            .followed
            .iter()
            .filter_map(|it| Some([it.host?, it.id]));
        // Page tables must not be newer than counters, and a running process's clock lags.
        let surveyed = sweep
            .scan
            .iter()
            .flat_map(|it| &it.pages)
            .map(|(id, _)| *id);
        let must_read: HashSet<ProcessId> = entangled.flatten().chain(surveyed).collect();
        let (mut result, mut in_exec) = (Ok(()), Vec::new());
        for index in 0..self.followed.len() {
            let id = self.followed[index].id;
            match self.visit(index, now_ns, is_thorough || must_read.contains(&id)) {
                Ok(Look::Unchanged) => {}
                Ok(Look::Read(_)) => sweep.readings.extend(self.followed[index].reading),
                Ok(Look::InExec) => {
                    sweep.readings.extend(self.followed[index].enter_exec());
                    in_exec.push(id);
                }
                Ok(Look::Gone) => sweep.gone.push(id),
                Err(error) => result = Err(error),
            }
        }
        self.forget(&sweep.gone);
        let unmapping = self.followed.iter().filter(|it| it.is_unmapping);
        sweep.unmapping = unmapping.map(|it| it.id).collect();
        self.tell_if_stuck(&in_exec, now_ns);
        match self.reader.take_shortage() {
            Some(shortage) => {
                self.give_way();
                Err(shortage)
            }
            None => result,
        }
    }

    /// How far the processes' resident sizes are from their last readings, summed. `None` if one
    /// has come or gone, or is in a state that only a sweep can make sense of.
    pub fn glance(&mut self, now_ns: u64, last_sweep_ns: u64) -> Option<u64> {
        self.find_newcomers(now_ns, false);
        let context = &mut Context {
            reader: &mut self.reader,
            now_ns,
            is_thorough: false,
            spare_descriptors: &mut self.spare_descriptors,
        };
        // Newcomers are last, and end it at once.
        let youngest_first = self.followed.iter_mut().rev();
        youngest_first
            .map(|it| it.resident_change_bytes(last_sweep_ns, context))
            .sum()
    }

    fn find_newcomers(&mut self, now_ns: u64, is_thorough: bool) {
        let candidates = self.window.advance(
            now_ns,
            is_thorough && self.window.cgroup.is_some(),
            &mut self.reader,
        );
        let mut search = Search {
            orphans: self.orphans,
            members: &self.members,
            first_task: self.first_task.unwrap_or(0),
            adopts: self.window.adopts,
            reader: &mut self.reader,
        };
        let (newcomers, undecided) = search.newcomers(&candidates);
        for (id, task) in newcomers {
            self.members.insert(id.pid, (id, task));
            self.followed.push(Followed::new(id, task));
        }
        undecided.into_iter().for_each(|pid| self.window.retry(pid));
    }

    /// The host needs descriptors more than we do. What was missed is found by a full listing.
    fn give_way(&mut self) {
        for followed in &mut self.followed {
            followed.close_files();
        }
        self.spare_descriptors = 0;
        self.window.lose_track();
    }

    fn tell_if_stuck(&mut self, in_exec: &[ProcessId], now_ns: u64) {
        let still = self.in_exec.filter(|(id, _)| in_exec.contains(id));
        self.in_exec = still.or(in_exec.first().map(|id| (*id, now_ns)));
        if let Some((id, since_ns)) = &mut self.in_exec
            && now_ns.saturating_sub(*since_ns) > STUCK_NS
        {
            log::warn!(
                "process {} is stuck in exec, and is not read until it gets further",
                id.pid
            );
            *since_ns = u64::MAX;
        }
    }

    fn forget(&mut self, gone: &[ProcessId]) {
        if gone.is_empty() {
            return;
        }
        for id in gone {
            self.members.remove(&id.pid);
            // Its pid may already be another process's, which the search passed over.
            self.window.retry(id.pid);
        }
        self.followed.retain_mut(|followed| {
            let stays = self.members.contains_key(&followed.id.pid);
            self.spare_descriptors += if stays { 0 } else { followed.close_files() };
            stays
        });
    }

    fn visit(&mut self, index: usize, now_ns: u64, is_thorough: bool) -> io::Result<Look> {
        let (elders, rest) = self.followed.split_at_mut(index);
        let followed = &mut rest[0];
        let context = &mut Context {
            reader: &mut self.reader,
            now_ns,
            is_thorough,
            spare_descriptors: &mut self.spare_descriptors,
        };
        let stat = match followed.look(context)? {
            Look::Read(stat) => stat,
            other => return Ok(other),
        };
        let is_paused_task = stat.is_stopped && stat.parent_pid == std::process::id();
        if is_paused_task && !std::mem::replace(&mut self.has_told_of_pause, true) {
            log::info!("the step is suspended or stopped; its elapsed time includes such pauses");
        }
        let before = followed.reading;
        let state = match followed.with_live_thread(stat, context.reader) {
            None if stat.threads <= 1 => Some(ProcessState::Exited),
            // Its threads are changing under us, as when one of them calls exec.
            None => None,
            Some(stat) if stat.forked_without_exec && stat.start_stack == self.host_stack => {
                Some(ProcessState::Guest { rss_bytes: 0 })
            }
            Some(stat) => live_state(followed, &stat, elders, context),
        };
        let (state, name) = match (state, before) {
            (Some(state), _) => (state, stat.name),
            // The old memory keeps the old name, as the new one may be another program's.
            (None, Some(before)) => (before.state, before.name),
            (None, None) => return Ok(Look::Unchanged),
        };
        let reading = followed.conclude(&Stat { name, ..stat }, state, context);
        Ok(if Some(reading) == before {
            Look::Unchanged
        } else {
            Look::Read(stat)
        })
    }
}

fn live_state(
    followed: &mut Followed,
    stat: &Stat,
    elders: &[Followed],
    context: &mut Context<'_>,
) -> Option<ProcessState> {
    let forked = stat.forked_without_exec;
    let parent = || elders.iter().rev().find(|it| it.id.pid == stat.parent_pid);
    let exec_id = match (stat.start_stack, followed.space()) {
        // The kernel hides a non-dumpable process's stack, so go by what is known of it.
        (0, Some(space)) if space.forked == forked => space.exec_id,
        (0, _) if forked => parent()
            .and_then(Followed::space)
            .map_or(ExecId(0), |it| it.exec_id),
        (0, _) => ExecId(u64::from(followed.id.pid)),
        (stack, _) => ExecId(stack),
    };
    let was_owner = followed.space().is_some();
    let footprint = followed.footprint(stat, exec_id, context)?;
    followed.host = None;
    if forked && !was_owner {
        let is_relative = |it: &&Followed| it.space().is_some_and(|space| space.exec_id == exec_id);
        let hosts: Vec<_> = match parent().filter(is_relative) {
            Some(parent) => vec![parent],
            None => elders
                .iter()
                .rev()
                .filter(is_relative)
                .take(RELATIVES_TRIED)
                .collect(),
        };
        let host = hosts
            .into_iter()
            .find(|host| runs_in(followed, &footprint, host, context.reader));
        followed.host = host.map(|it| it.id);
        // It may have left the host's memory by exec only after its counters were read.
        let mut has_moved = || {
            !Stat::of(followed.live_thread, context.reader)
                .is_ok_and(|it| it.start_stack == stat.start_stack)
        };
        if host.is_some() || has_moved() {
            return Some(ProcessState::Guest {
                rss_bytes: footprint.rss_bytes(),
            });
        }
    }
    Some(ProcessState::Owner(AddressSpace {
        exec_id,
        forked,
        footprint,
    }))
}

fn runs_in(guest: &Followed, footprint: &Footprint, host: &Followed, reader: &mut Reader) -> bool {
    sys::share_address_space(guest.live_thread, host.live_thread).unwrap_or_else(|_| {
        // Without kcmp: fork copies no mappings of files, so a true fork's counters differ.
        let telltale = |it: &Footprint| (it.file_bytes, it.page_table_bytes, it.anon_bytes);
        let (earlier, later) = (
            host.space().map(|it| it.footprint),
            host.read_footprint(reader),
        );
        earlier.zip(later).is_some_and(|(earlier, later)| {
            let (a, own, b) = (telltale(&earlier), telltale(footprint), telltale(&later));
            let between = |a: u64, own: u64, b: u64| (a.min(b)..=a.max(b)).contains(&own);
            between(a.0, own.0, b.0) && between(a.1, own.1, b.1) && between(a.2, own.2, b.2)
        })
    })
}
