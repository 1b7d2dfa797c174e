//! `JobAcctGatherType=jobacct_gather/steptally`: our memory and CPU figures in sacct and sstat.
//!
//! Each call goes to the stock gatherer first. Then we overwrite the two figures that we know
//! better. If the SPANK line is missing or the layout is unknown, the stock figures stand.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use once_cell::sync::OnceCell;
use steptally_accounting::account::TaskShare;
use steptally_core::units::MILLISECOND_NS;
use steptally_linux::clock::monotonic_ns;
use steptally_slurm::release::Service;

use crate::boundary::contain;
use crate::sacct_sum;
use crate::slurm::jobacct::Layout;
use crate::slurm::release::Release;
use crate::slurm::stock_gatherer::{StockGatherer, lift_stock_limit};
use crate::slurm::symbol::host_symbol;
use crate::step::{self, Step};

/// Slurm polls at each task's exit. When hundreds end together, one sample serves several.
const FRESH_NS: u64 = 20 * MILLISECOND_NS;

static STOCK: OnceCell<Option<StockGatherer>> = OnceCell::new();
static LAYOUT: OnceCell<Option<Layout>> = OnceCell::new();
static SAMPLED_NS: AtomicU64 = AtomicU64::new(0);
static HAS_FINISHED: AtomicBool = AtomicBool::new(false);

/// The stock gatherer. It is loaded at the first call, which only slurmstepd makes.
fn stock() -> Option<StockGatherer> {
    *STOCK.get_or_init(|| {
        StockGatherer::load()
            .inspect_err(|error| log::error!("{error}"))
            .ok()
    })
}

fn layout() -> Option<Layout> {
    step::current()?;
    *LAYOUT.get_or_init(|| {
        let release = Release::running();
        let layout = (release.service() == Service::Full).then(Layout::confirm).flatten();
        match layout {
            Some(_) => lift_stock_limit(),
            None => log::warn!("the accounting records of this Slurm {release} are unknown to us; sacct keeps the stock figures"),
        }
        layout
    })
}

/// # Safety
/// For Slurm to call, with a `jobacct_id_t`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jobacct_gather_p_add_task(pid: libc::pid_t, id: *mut c_void) -> c_int {
    contain("jobacct_gather_p_add_task", 0, || {
        sacct_sum::locate(layout, id as usize);
        // SAFETY: Slurm's arguments, passed on.
        stock().map_or(0, |stock| unsafe { (stock.add_task)(pid, id) })
    })
}

/// The list is followed by three small arguments up to 21.08, and by two from 22.05. Each comes in a
/// register, so we pass on three whole registers, unread.
///
/// # Safety
/// For Slurm to call, with its locked list of the running tasks' records.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jobacct_gather_p_poll_data(
    tasks: *mut c_void,
    second: u64,
    third: u64,
    fourth: u64,
) {
    contain("jobacct_gather_p_poll_data", (), || {
        let layout = layout();
        // SAFETY: Slurm's arguments, passed on.
        stock().inspect(|stock| unsafe { (stock.poll_data)(tasks, second, third, fourth) });
        if let Some((layout, step)) = layout.zip(step::current()).filter(|_| !tasks.is_null()) {
            // SAFETY: Slurm holds the list's lock until we return.
            unsafe { overwrite(layout, step, &items_of(tasks)) };
        }
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn jobacct_gather_p_endpoll() -> c_int {
    // SAFETY: it takes nothing, and Slurm has ended its polls.
    STOCK
        .get()
        .copied()
        .flatten()
        .map_or(0, |stock| unsafe { (stock.endpoll)() })
}

/// # Safety
/// For Slurm to call, from 26.05, with a record.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jobacct_gather_p_stat_job(record: *mut c_void) {
    if let Some(stat_job) = STOCK.get().copied().flatten().and_then(|it| it.stat_job) {
        // SAFETY: Slurm's argument, passed on.
        unsafe { stat_job(record) };
    }
}

/// Slurm calls it as it unloads each of our roles, the gatherer first.
#[unsafe(no_mangle)]
pub extern "C" fn fini() {
    let stock_fini = STOCK.get().copied().flatten().and_then(|it| it.fini);
    if let Some(stock_fini) = stock_fini.filter(|_| !HAS_FINISHED.swap(true, Ordering::Relaxed)) {
        // SAFETY: it takes nothing, and is called once.
        unsafe { stock_fini() };
    }
}

/// # Safety
/// `records` must be Slurm's, and ours alone during the call.
unsafe fn overwrite(layout: Layout, step: &Step, records: &[usize]) {
    let now_ns = monotonic_ns();
    if now_ns > SAMPLED_NS.load(Ordering::Relaxed) + FRESH_NS && step.poll() {
        SAMPLED_NS.store(now_ns, Ordering::Relaxed);
    }
    let shares = step
        .sampler
        .with_account(|account| account.task_shares())
        .unwrap_or_default();
    let mut adopted = shares.iter().find(|it| it.root_pid.is_none());
    let by_pid: HashMap<u32, &TaskShare> = shares
        .iter()
        .filter_map(|it| Some((it.root_pid?, it)))
        .collect();
    for address in records {
        // SAFETY: passed on to the caller.
        let mut record = unsafe { layout.record(*address) };
        // The extern step has a record for each adopted process, and the first one gets all.
        if record.pid() != 0 {
            let share = by_pid
                .get(&record.pid())
                .copied()
                .or_else(|| adopted.take())
                .copied()
                .unwrap_or_default();
            record.set_task(share.usage, share.now, share.peak_bytes);
        }
    }
}

/// # Safety
/// `list` must be a list of Slurm's.
unsafe fn items_of(list: *mut c_void) -> Vec<usize> {
    type Visit = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
    unsafe extern "C" fn collect(item: *mut c_void, items: *mut c_void) -> c_int {
        // SAFETY: `items` is the vector below.
        unsafe { &mut *items.cast::<Vec<usize>>() }.push(item as usize);
        0
    }
    let mut items = Vec::new();
    // SAFETY: this is the public signature, and the vector outlives the call.
    unsafe {
        let for_each = host_symbol::<unsafe extern "C" fn(*mut c_void, Visit, *mut c_void) -> c_int>(
            c"slurm_list_for_each",
        );
        for_each.map(|for_each| for_each(list, collect, (&raw mut items).cast()));
    }
    items
}
