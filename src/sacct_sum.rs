//! Slurm's sum over a step's ended tasks, which becomes the step's row in sacct.

use once_cell::sync::OnceCell;
use steptally_accounting::account::Account;
use steptally_sampler::Sampler;

use crate::slurm::jobacct::Layout;

/// The layout and the address of the sum. It is set only if we are the site's gatherer.
static SUM: OnceCell<Option<(Layout, usize)>> = OnceCell::new();

/// Looks for the sum, at the first call only. `jobacct_id` is what `add_task` is given.
pub fn locate(layout: impl FnOnce() -> Option<Layout>, jobacct_id: usize) {
    SUM.get_or_init(|| {
        let layout = layout()?;
        Some((layout, layout.find_sum(jobacct_id)?))
    });
}

/// Puts the step's final figures into Slurm's sum over its tasks. Call it from a hook that
/// follows the last task's exit, as those run on the one thread that changes that sum.
pub fn correct(sampler: &Sampler) {
    let Some((layout, address)) = SUM.get().copied().flatten() else {
        return;
    };
    let figures = |account: &Account| {
        let largest = account.task_shares().iter().map(|it| it.peak_bytes).max();
        (
            account.usage(),
            account.memory().peak().best,
            largest.unwrap_or(0),
        )
    };
    if let Some((usage, peak_bytes, largest_bytes)) = sampler.with_account(figures) {
        // SAFETY: the record lives as long as the step, and we are on the thread that owns it.
        unsafe { layout.record(address) }.set_sum(usage, peak_bytes, largest_bytes);
    }
}
