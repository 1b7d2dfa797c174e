//! Whether Slurm has suspended the step.

use once_cell::sync::Lazy;

use super::symbol::host_symbol;

/// slurmstepd sets this flag before it stops the tasks, and clears it as it lets them go on.
pub fn is_suspended() -> bool {
    static TEST: Lazy<Option<extern "C" fn() -> bool>> = Lazy::new(|| {
        // SAFETY: it is `bool (void)` in every release, and only reads a flag under its own lock.
        unsafe { host_symbol(c"acct_gather_suspend_test") }
    });
    TEST.is_some_and(|test| test())
}
