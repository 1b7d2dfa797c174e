//! SPANK's entry points. Each returns success whatever happens, as a failure can drain the node.

use std::ffi::{CStr, c_char, c_int};

use steptally_core::limit::Enforce;
use steptally_slurm::options::Options;
use steptally_slurm::release::Service;

use crate::boundary::contain;
use crate::slurm::bindings::spank_t;
use crate::slurm::release::{Release, allow_later_release};
use crate::slurm::{Context, Spank, logging};
use crate::{client, option_hooks, step};

/// Exports a hook that runs `$body` with a safe handle and a way to read the plugstack options.
macro_rules! hook {
    ($(#[$doc:meta])* $name:ident, $body:expr) => {
        $(#[$doc])*
        ///
        /// # Safety
        /// For Slurm to call, with its handle and `count` strings.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(raw: spank_t, count: c_int, arguments: *const *const c_char) -> c_int {
            let body: fn(&Spank<'_>, &dyn Fn() -> Options) = $body;
            // SAFETY: the handle and the strings are Slurm's, and outlive the hook.
            let (spank, options) = unsafe { (Spank::new(raw), || Options::parse(&strings(count, arguments))) };
            contain(stringify!($name), (), || body(&spank, &options));
            0
        }
    };
}

hook!(
    /// Runs in every program that loads the plugin.
    slurm_spank_init,
    |spank, options| {
        let release = Release::running();
        let Options { problems, policy, allows_later_release, .. } = options();
        allow_later_release(allows_later_release);
        if release.service() == Service::None {
            // We cannot even ask which program this is. Only the daemons run as root.
            release.caveat().filter(|_| client::is_root()).inspect(|it| logging::error(it));
            return;
        }
        option_hooks::register(spank);
        if Context::current() == Context::Slurmd {
            let unenforced = (policy.enforce == Enforce::Kill).then(step::enforcement_caveat).flatten();
            problems.into_iter().chain(release.caveat()).chain(unenforced).for_each(|it| logging::error(&it));
        }
    }
);

hook!(
    /// The user's options are known, and no task exists yet.
    slurm_spank_init_post_opt,
    |spank, options| match supported_context() {
        Context::Slurmstepd => step::begin(spank, options()),
        context => client::prepare_job(context),
    }
);

hook!(
    /// The table's task init: the task is forked, and held until the last of these returns.
    slurm_spank_task_post_fork,
    |spank, _| step::current().into_iter().for_each(|step| step.start_task(spank))
);

hook!(
    /// Runs in the forked task, where a lock that another thread held stays locked for good.
    slurm_spank_task_init,
    |spank, _| step::current().into_iter().for_each(|step| step.prepare_forked_task(spank))
);

hook!(
    /// The table's task exit.
    slurm_spank_task_exit,
    |spank, _| step::current().into_iter().for_each(|step| step.end_task(spank))
);

hook!(
    /// The step's leftover processes are gone, or a client command is ending.
    slurm_spank_exit,
    |_, options| {
        match step::current() {
            Some(step) => step.close(),
            None => client::finish(options),
        }
        logging::flush();
    }
);

hook!(
    /// slurmd of 20.11 loads only a plugin that has this hook.
    slurm_spank_slurmd_exit,
    |_, _| ()
);

fn supported_context() -> Context {
    if Release::running().service() == Service::None {
        Context::Other
    } else {
        Context::current()
    }
}

/// # Safety
/// `arguments` must point to `count` C strings.
unsafe fn strings(count: c_int, arguments: *const *const c_char) -> Vec<String> {
    let text = |index| {
        // SAFETY: passed on to the caller.
        unsafe { CStr::from_ptr(*arguments.add(index)) }
            .to_string_lossy()
            .into_owned()
    };
    (0..count.max(0) as usize).map(text).collect()
}
