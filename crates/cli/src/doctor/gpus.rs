//! Whether the site's GPUs can be read: the plugin has its helper, and the helper its driver.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use steptally_accounting::gpu::{GpuMessage, GpuOrder};
use steptally_core::view::counted;
use steptally_gpu::may_have_gpus;
use steptally_sampler::GpuHelper;
use steptally_slurm::gres;

use super::check_result::CheckResult;
use super::machine::own_nodes;
use super::site::Site;
use crate::places::own_uid;

const CHECK: &str = "gpus";
/// Without persistence mode a driver takes seconds to start.
const PATIENCE: Duration = Duration::from_secs(15);

/// The results, and what was left unchecked.
pub fn check(site: &Site) -> (Vec<CheckResult>, Option<String>) {
    let options = site.options.as_ref();
    if !gres::has_gpus(&site.slurm) {
        return (Vec::new(), None);
    }
    if let Some(options) = options.filter(|it| !it.reads_gpus || it.is_quiet) {
        let option = if options.reads_gpus {
            "mode=quiet"
        } else {
            "gpus=off"
        };
        let message = format!("GPUs are not read, as the plugin has {option}");
        return (vec![CheckResult::ok(CHECK, message)], None);
    }
    let plugin = (site.plugin.as_ref()).and_then(|it| site.plugin_file(&it.plugin));
    let helpers = options
        .zip(plugin)
        .map(|(options, plugin)| options.gpu_helpers(&plugin));
    let mut results = Vec::from_iter(helpers.as_deref().and_then(missing_helper));
    let lists_gpus = |gres: &str| {
        gres.split(',')
            .any(|it| it.split(':').next() == Some("gpu"))
    };
    let should_have_gpus = own_nodes(&site.slurm).any(|it| it.get("gres").is_some_and(lists_gpus));
    if !should_have_gpus && !may_have_gpus() {
        let cause = "whether GPUs can be read, as this machine has none: run doctor on a GPU node";
        return (results, Some(cause.into()));
    }
    // Another site's files must not choose a program for us to run.
    let programs = helpers
        .filter(|_| site.is_live && results.is_empty())
        .unwrap_or(vec!["/proc/self/exe".into()]);
    results.push(match read_once(&programs) {
        Ok(message) => CheckResult::ok(CHECK, message),
        Err(cause) => CheckResult::warning(
            CHECK,
            format!(
                "not all of this machine's GPUs can be read, so jobs lack their figures: {cause}"
            ),
            "see whether nvidia-smi works here, and that slurmd finds libnvidia-ml.so.1; or give \
             the plugin gpus=off",
        ),
    });
    (results, None)
}

fn missing_helper(places: &[PathBuf]) -> Option<CheckResult> {
    let first = places
        .first()
        .filter(|_| !places.iter().any(|it| it.is_file()))?;
    Some(CheckResult::warning(
        CHECK,
        format!(
            "the plugin reads GPUs through {}, which is not there",
            first.display()
        ),
        "install the steptally command on the GPU nodes, or name it with gpu_helper=PATH",
    ))
}

/// In a helper, as for a job: a driver that hangs must not hang us.
fn read_once(programs: &[PathBuf]) -> Result<String, String> {
    let order = GpuOrder {
        uid: own_uid(),
        ..GpuOrder::default()
    };
    let mut helper = GpuHelper::start(programs, order, false);
    helper.order();
    let (deadline, mut models) = (Instant::now() + PATIENCE, Vec::new());
    loop {
        match helper.receive() {
            Some(GpuMessage::Found { device, .. }) => models.push(device.model),
            Some(GpuMessage::Problem { message, .. }) => return Err(message),
            Some(GpuMessage::Readings { .. }) => break,
            None => {
                let left = deadline.checked_duration_since(Instant::now());
                let left = left
                    .and_then(|it| Timespec::try_from(it).ok())
                    .ok_or_else(|| {
                        format!("the driver did not answer within {} s", PATIENCE.as_secs())
                    })?;
                let mut polled = Vec::from_iter(
                    helper
                        .fd()
                        .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)),
                );
                let _ = poll(&mut polled, Some(&left));
            }
        }
    }
    let count = counted(models.len() as u64, "GPU", "GPUs");
    let mut names = Vec::from_iter(models.into_iter().flatten());
    names.dedup();
    Ok(format!(
        "this machine's {count} can be read ({})",
        names.join(", ")
    ))
}
