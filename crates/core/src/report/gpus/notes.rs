//! What a reader should know before trusting the figures of a job's GPUs.

use super::node::USUAL_GAP_SECONDS;
use super::usage::GpuUse;
use crate::label::name_gpus;
use crate::name::printable;
use crate::record::GpuFigure;
use crate::units::time;

const USUAL_UNREAD_SHARE: f64 = 0.02;
const SHORT_STEPS: &str = "its steps were too short, and the use of such steps reads low";

/// At most one note of each kind, however many GPUs and steps it is about.
pub fn notes(gpus: &[GpuUse]) -> Vec<String> {
    let notes = [
        unread(gpus),
        unassigned(gpus),
        whole_device(gpus),
        substitute(gpus),
    ];
    notes.into_iter().flatten().collect()
}

fn unread(gpus: &[GpuUse]) -> Option<String> {
    let is_short = |it: &&GpuUse| match &it.problem {
        Some(_) if !it.is_measured() => true,
        // Nothing tried to read it.
        None if it.device.index.is_none() && !it.is_measured() => false,
        _ => it.unread_seconds > USUAL_GAP_SECONDS.max(USUAL_UNREAD_SHARE * it.measured_seconds),
    };
    let short = Vec::from_iter(gpus.iter().filter(is_short));
    let first = (short.iter().find(|it| it.problem.is_some())).or(short.first())?;
    let cause = (first.problem.as_deref()).map_or(SHORT_STEPS.into(), printable);
    let which = name_gpus(short.len(), gpus.len());
    Some(match first.is_measured() {
        true => format!(
            "{which} could be read for only {} of {}: {cause}",
            time(first.measured_seconds),
            time(first.measured_seconds + first.unread_seconds)
        ),
        false => format!("{which} could not be read: {cause}"),
    })
}

fn unassigned(gpus: &[GpuUse]) -> Option<String> {
    let unknown = gpus
        .iter()
        .filter(|it| it.is_unassigned() && !it.is_measured());
    let count = Some(unknown.count()).filter(|it| *it > 0)?;
    Some(format!(
        "the figures leave out {}, which no step on record had",
        name_gpus(count, gpus.len())
    ))
}

fn whole_device(gpus: &[GpuUse]) -> Option<String> {
    let has = |figure| gpus.iter().any(|it| it.whole_device.contains(&figure));
    let names = [
        (GpuFigure::Utilization, "use"),
        (GpuFigure::Memory, "memory"),
        (GpuFigure::Energy, "energy"),
    ];
    let names = Vec::from_iter(names.into_iter().filter(|it| has(it.0)).map(|it| it.1));
    let concerned = (gpus
        .iter()
        .filter(|it| it.is_shared || !it.whole_device.is_empty()))
    .count();
    let which = name_gpus(concerned, gpus.len());
    let figures = match names.split_last() {
        Some((last, [])) => format!("the figure for {last} is"),
        Some((last, rest)) => format!("the figures for {} and {last} are", rest.join(", ")),
        None => String::new(),
    };
    let is_separated = !has(GpuFigure::Utilization) && !has(GpuFigure::Memory);
    (concerned > 0).then(|| match (is_separated, names.is_empty()) {
        (true, true) => format!("it shared {which}: only its own processes count"),
        (true, false) => format!(
            "it shared {which}: only its own processes count, but {figures} the whole device's"
        ),
        (false, _) => format!(
            "on {which}, {figures} the whole device's, as the driver does not show what part is \
             this job's"
        ),
    })
}

fn substitute(gpus: &[GpuUse]) -> Option<String> {
    let gpu = gpus.iter().find(|it| it.device.is_substitute)?;
    Some(format!(
        "it ran on the GPU at {}, which is not the one that Slurm numbers {} and may be another \
         job's; the figures follow it. Leave CUDA_VISIBLE_DEVICES as Slurm sets it, and set \
         CUDA_DEVICE_ORDER=PCI_BUS_ID",
        printable(gpu.device.pci_address.as_deref()?),
        gpu.device.index?
    ))
}
