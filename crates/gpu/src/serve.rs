//! The helper's life: it reads for as long as the sampler listens, and then ends by itself.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use steptally_accounting::gpu::{GpuMessage, GpuOrder, ToHelper};
use steptally_linux::clock::{monotonic_ns, thread_cpu_ns};
use steptally_linux::detached::{Channel, Received};
use steptally_linux::procfs::Reader;
use steptally_linux::root::Root;
use steptally_linux::{sys, worker};

use crate::locks::{self, MOST_FOR_ONE_GPU};
use crate::owners::Owners;
use crate::pace::Pace;
use crate::source::Listed;
use crate::watch::Watch;
use crate::{drm, nvidia};

/// A driver that keeps us waiting is busy with others, so that time counts as a cost too, at this rate.
const WAITS_IN_COST: u64 = 10;

/// The step's processes, when the sampler has sent a new list.
type NewMembers = Arc<Mutex<Option<Vec<u32>>>>;

/// Whether a helper could find anything here. It calls no driver.
pub fn may_have_gpus() -> bool {
    nvidia::is_installed() || drm::has_cards(&Root::SYSTEM)
}

/// Serves the sampler whose socket is stdin.
pub fn serve() -> io::Result<()> {
    sys::unblock_signals();
    let none = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    // A library that crashes must not leave a core file for each step.
    let _ = setrlimit(Resource::Core, none);
    // slurmstepd is spared when memory runs out, and we need not be.
    let _ = fs::write("/proc/self/oom_score_adj", "0");

    let channel = Arc::new(Channel::on_stdin()?);
    let Some(ToHelper::Order(order)) = receive(&channel, &mut Vec::new()) else {
        return Err(io::Error::other("this command is for steptally's own use"));
    };
    let members = NewMembers::default();
    let node_file = order.locks.as_ref().map(|it| it.node_file.clone());
    let (heard, told) = (channel.clone(), members.clone());
    worker::spawn("tally-listen", move || {
        listen(&heard, &told, node_file.as_deref())
    })?;
    let send = |message: &GpuMessage| channel.send(&serde_json::to_vec(message)?, true);
    // If sending fails, nobody is left to tell.
    let _ = match begin(&order, send) {
        Ok((_place, watch)) => read(watch, &order, &members, send),
        Err(message) => send(&GpuMessage::problem_of_all(message)),
    };
    sys::exit_at_once()
}

/// The helper's place among its job's, and its devices.
fn begin(
    order: &GpuOrder,
    send: impl Fn(&GpuMessage) -> io::Result<()>,
) -> Result<(Option<File>, Watch), String> {
    let (mut place, allocation) = (None, order.allocation.as_ref());
    if let Some((paths, first)) = order
        .locks
        .as_ref()
        .zip(allocation.and_then(|it| it.slots.first()))
    {
        place = locks::take_place(&paths.job_folder, first.index, || {
            let cause = format!("{MOST_FOR_ONE_GPU} other steps of the job were reading it");
            let _ = send(&GpuMessage::problem_of_all(cause));
        });
        locks::await_earlier_helpers(&paths.node_file, || {
            let _ = send(&GpuMessage::problem_of_all(
                "an earlier step's helper is still stuck in the driver".into(),
            ));
        });
    }
    Ok((place, Watch::new(allocation, list(order)?)))
}

/// Ends the process when the sampler hangs up, whatever the other thread is doing.
fn listen(channel: &Channel, members: &NewMembers, node_file: Option<&Path>) {
    let mut buffer = Vec::new();
    while let Some(ToHelper::Members(pids)) = receive(channel, &mut buffer) {
        let _ = members.lock().map(|mut it| *it = Some(pids));
    }
    let _held = node_file.and_then(locks::hold_until_gone);
    sys::exit_at_once()
}

fn receive(channel: &Channel, buffer: &mut Vec<u8>) -> Option<ToHelper> {
    match channel.receive(buffer, true) {
        Received::Message(bytes) => serde_json::from_slice(bytes).ok(),
        Received::Nothing | Received::Closed => None,
    }
}

/// The node's GPUs of one make. NVIDIA's come first, as many nodes also have a small one for a screen.
fn list(order: &GpuOrder) -> Result<Vec<Listed>, String> {
    let failure = match nvidia::list() {
        Ok(listed) if listed.iter().any(Result::is_ok) => return Ok(listed),
        Ok(listed) => listed.into_iter().find_map(Result::err),
        Err(failure) => Some(failure),
    };
    let others = match nvidia::has_driver() {
        true => Vec::new(),
        false => drm::list(&Root::SYSTEM, order.uid),
    };
    match others.is_empty() {
        true => Err(failure.unwrap_or("the driver shows no GPU".into())),
        false => Ok(others),
    }
}

fn read(
    mut watch: Watch,
    order: &GpuOrder,
    members: &NewMembers,
    send: impl Fn(&GpuMessage) -> io::Result<()>,
) -> io::Result<()> {
    let mut owners = Owners::new(Reader::default(), order, std::process::id());
    let (mut pace, mut spent_ns) = (Pace::new(monotonic_ns()), 0);
    while !watch.is_empty() {
        if let Some(pids) = members.lock().ok().and_then(|mut it| it.take()) {
            owners.set_members(pids);
        }
        let at_ns = monotonic_ns();
        let is_slow_turn = pace.take_slow_turn(at_ns);
        let readings = watch.read(&mut owners, at_ns, is_slow_turn);
        watch.news.drain(..).try_for_each(|it| send(&it))?;
        let cpu_ns = thread_cpu_ns() - spent_ns;
        spent_ns += cpu_ns;
        send(&GpuMessage::Readings {
            at_ns,
            cpu_ns,
            readings,
        })?;
        let waited_ns = monotonic_ns() - at_ns;
        if is_slow_turn {
            watch.follow_job(&mut owners, at_ns);
        }
        std::thread::sleep(Duration::from_nanos(
            pace.gap_ns(at_ns, cpu_ns.max(waited_ns / WAITS_IN_COST)),
        ));
    }
    watch.news.iter().try_for_each(send)
}
