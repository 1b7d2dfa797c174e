//! A panic in each hook and in the sampler, with the build that has the `test-panics` feature.

use anyhow::{Result, ensure};

use super::runs_unharmed;
use crate::case::{Case, Need, case};
use crate::job::{self, Attached};
use crate::node::{self, Log};
use crate::rig::{self, mem, workload};
use crate::slurm::{as_admin, with_settings};

const BUILD: &str = "steptally-panics.so";
const PANICKY_BUILD: Need = Need {
    what: "a build with test-panics",
    is_met: || rig::has_program(BUILD),
};

/// Each place, and whether there is a record afterwards that must own up to the panic.
const HOOKS: [(&str, bool); 6] = [
    ("slurm_spank_init", false),
    ("slurm_spank_init_post_opt", false),
    ("slurm_spank_task_post_fork", true),
    ("slurm_spank_task_init", false),
    ("slurm_spank_task_exit", true),
    ("slurm_spank_exit", false),
];

pub fn cases() -> Vec<Case> {
    let in_hook = |(hook, is_recorded)| {
        Case::new(&format!("a_panic_in_{hook}"), move || {
            panic_in_hook(hook, is_recorded)
        })
    };
    let others = [
        case!(a_panic_in_the_gather_role),
        case!(a_panic_in_the_sampler_stops_kills),
    ];
    let all = HOOKS.map(in_hook).into_iter().chain(others);
    all.map(|it| it.needs(PANICKY_BUILD)).collect()
}

fn with_panic_in<T>(place: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let plugin = "$RIG_DIR/prefix/lib/slurm/steptally.so";
    as_admin(&format!(
        "mv {plugin} {plugin}.usual; ln $RIG_DIR/prefix/bin/{BUILD} {plugin}
         install -D /dev/null /run/steptally-panics/{place}"
    ))?;
    let result = rig::with_plugin_options("", body);
    node::expect_no_step()?;
    as_admin(&format!(
        "mv {plugin}.usual {plugin}; rm -r /run/steptally-panics"
    ))?;
    result
}

fn panic_in_hook(hook: &str, is_recorded: bool) -> Result<()> {
    let log = Log::from_now();
    let (id, _) = with_panic_in(hook, runs_unharmed)?;
    log.expect(&format!("a panic in {hook}"))?;
    if is_recorded {
        job::final_report(&id)?.expect_note(&format!("{hook} panicked"))?;
    }
    Ok(())
}

fn a_panic_in_the_gather_role() -> Result<()> {
    with_settings(&["JobAcctGatherType=jobacct_gather/steptally"], || {
        panic_in_hook("jobacct_gather_p_add_task", true)?;
        panic_in_hook("jobacct_gather_p_poll_data", true)
    })
}

fn a_panic_in_the_sampler_stops_kills() -> Result<()> {
    let log = Log::from_now();
    let job = with_panic_in("sampler", || {
        let script = format!("read go; {} hold 400", workload());
        let job = Attached::start(&format!("srun {}", mem(200)), &script)?;
        log.expect("the sampler panicked")?;
        job.finish()?.completed()
    })?;
    ensure!(
        job.output.stderr.contains("is incomplete"),
        "{}",
        job.output
    );
    job.report.expect_note("limits are no longer enforced")
}
