//! A job's request, from the command that made it or else from its environment.

use steptally_core::gpu_allocation::is_for_gpus;
use steptally_core::name::escape;
use steptally_core::record::{MemoryRequest, MemoryUnit, Request};
use steptally_core::units::{parse_size, parse_time};

use crate::command_line::RESOURCES;
use crate::environment::Environment;
use crate::gres::is_shared_gres;

/// The plugin in sbatch, salloc or srun puts the job's options here, as [`encode`] spells them.
pub const REQUEST_VARIABLE: &str = "SLURM_STEPTALLY_REQUEST";
/// The plugin in an srun inside a job puts the names of that srun's own resource options here.
pub const SRUN_VARIABLE: &str = "SLURM_STEPTALLY_SRUN";
/// The plugin in sbatch names the process that ran it here, which is all that tells one run of
/// Nextflow from another.
pub const SUBMITTER_VARIABLE: &str = "SLURM_STEPTALLY_SUBMITTER";

/// The comment is last, as it alone can hold the separator.
const FURTHER: [&str; 4] = ["threads-per-core", "exclusive", "qos", "comment"];
const LONGEST_VALUE: usize = 256;

/// Of these only the names are kept.
fn others() -> impl Iterator<Item = &'static str> {
    let tied = [
        &Request::TIED_TO_TASKS[..],
        &Request::TIED_TO_TIME,
        &Request::TIED_TO_GPUS,
        &["hint"],
    ];
    tied.into_iter().flatten().copied()
}

/// `value_of` gives the value of an option that is set.
pub fn encode(value_of: impl Fn(&str) -> Option<Vec<u8>>) -> Vec<u8> {
    let with_values = RESOURCES.into_iter().chain(FURTHER);
    let named = others().filter(|it| !is_for_gpus(it) && value_of(it).is_some());
    let valued = with_values.filter_map(|name| {
        let mut value = value_of(name)?;
        value.truncate(LONGEST_VALUE);
        Some([name.as_bytes(), b"=", &value].concat())
    });
    // A request with no options must not look like no request.
    let items = ["options"]
        .into_iter()
        .chain(named)
        .map(|it| it.as_bytes().to_vec());
    Vec::from_iter(items.chain(valued)).join(&b';')
}

fn decode(mut text: &[u8]) -> Request {
    let mut request = Request {
        is_as_made: true,
        ..Request::default()
    };
    while !text.is_empty() {
        let end =
            (text.iter().position(|it| *it == b';')).filter(|_| !text.starts_with(b"comment="));
        let (item, rest) = end.map_or((text, &[][..]), |at| (&text[..at], &text[at + 1..]));
        let item = escape(&item[..item.len().min(2 * LONGEST_VALUE)]);
        let (name, value) = item.split_once('=').unwrap_or((&item, ""));
        set(&mut request, name, value);
        text = rest;
    }
    request
}

/// Takes in one option, by its long name. A value that makes no sense leaves it unset.
pub fn set(request: &mut Request, name: &str, value: &str) {
    let count = |text: &str| text.parse().ok().filter(|it| *it > 0);
    match name {
        "ntasks" => request.tasks = count(value),
        "ntasks-per-node" => request.tasks_per_node = count(value),
        "cpus-per-task" => request.cpus_per_task = count(value),
        "cpus-per-gpu" => request.cpus_per_gpu = count(value),
        "threads-per-core" => request.threads_per_core = count(value),
        "nodes" => {
            let (least, most) = value.split_once('-').unwrap_or((value, ""));
            request.nodes = count(least);
            request.max_nodes = count(most).filter(|it| Some(*it) != request.nodes);
        }
        "exclusive" => request.is_exclusive = ["", "exclusive", "allocation"].contains(&value),
        "time" => request.time_seconds = time_limit_seconds(value),
        "qos" => request.qos = Some(value.into()),
        "comment" => request.comment = Some(value.into()),
        _ => {}
    }
    if let Some(per) = MemoryUnit::named(name) {
        // Slurm prints a size of 0 as `0?`.
        let bytes = parse_size(value.trim_end_matches('?')).ok();
        request.memory = bytes.map(|bytes| MemoryRequest { per, bytes });
    }
    if is_for_gpus(name) && RESOURCES.contains(&name) {
        // Slurm has put its own prefix before each name.
        let value = value.replace("gres/", "").replace("gres:", "");
        // Of an option that is given twice, the last counts.
        (request.gpus).retain(|it| !it.starts_with(&format!("--{name}=")));
        if name != "gres" || value.contains("gpu") || value.split(',').any(is_shared_gres) {
            request.gpus.push(format!("--{name}={value}"));
        }
    }
    if others().any(|it| it == name) && !request.has_any(&[name]) {
        request.others.push(name.into());
    }
}

/// A limit as Slurm keeps it, in whole minutes. A bare number is minutes, and 0 is no limit.
pub fn time_limit_seconds(text: &str) -> Option<u64> {
    let seconds = match text.parse::<u32>() {
        Ok(minutes) => u64::from(minutes) * 60,
        Err(_) => parse_time(text).ok()?.as_secs(),
    };
    Some(seconds.next_multiple_of(60)).filter(|it| *it > 0)
}

/// Whose request the environment describes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Inherited {
    /// It is the batch script's, whose variables are the job's.
    Script,
    /// It is a step's, and the job is that of the sbatch, salloc or srun above it.
    Step,
    /// It is a step's, in a job whose command is not known to have run the plugin.
    Unknown,
}

pub fn find(environment: &impl Environment, job_id: u64, inherited: Inherited) -> Option<Request> {
    let component = environment.component(job_id);
    let as_made = environment.bytes(REQUEST_VARIABLE);
    // The variable is that of the first component.
    let is_own = inherited != Inherited::Unknown && component.unwrap_or(0) == 0;
    let mut request = match as_made.filter(|it| is_own && !it.is_empty()) {
        Some(text) => decode(&text),
        None if inherited == Inherited::Script || component.is_some() => {
            described(environment, &environment.suffix(job_id))
        }
        None => return None,
    };
    request
        .others
        .extend(component.map(|_| Request::HETEROGENEOUS.into()));
    Some(request)
}

fn described(environment: &impl Environment, suffix: &str) -> Request {
    let mut request = Request::default();
    for (name, variable) in [
        ("mem", "MEM_PER_NODE"),
        ("mem-per-cpu", "MEM_PER_CPU"),
        ("mem-per-gpu", "MEM_PER_GPU"),
        ("cpus-per-task", "CPUS_PER_TASK"),
        ("cpus-per-gpu", "CPUS_PER_GPU"),
        ("ntasks", "NTASKS"),
        ("ntasks-per-node", "NTASKS_PER_NODE"),
        ("ntasks-per-gpu", "NTASKS_PER_GPU"),
        ("ntasks-per-socket", "NTASKS_PER_SOCKET"),
        ("threads-per-core", "THREADS_PER_CORE"),
        ("gpus", "GPUS"),
        ("gpus-per-node", "GPUS_PER_NODE"),
        ("gpus-per-task", "GPUS_PER_TASK"),
    ] {
        if let Some(value) = environment.label(&format!("SLURM_{variable}{suffix}")) {
            set(&mut request, name, &value);
        }
    }
    request
}

/// Whether srun would take a number of GPUs from a variable that is not as sbatch or salloc set it.
pub fn has_own_gpu_variable(environment: &impl Environment) -> bool {
    let of_job = decode(&environment.bytes(REQUEST_VARIABLE).unwrap_or_default());
    let mut own = Request::default();
    for name in RESOURCES.into_iter().filter(|it| is_for_gpus(it)) {
        let variable = format!("SLURM_{}", name.to_ascii_uppercase().replace('-', "_"));
        (environment.label(&variable)).inspect(|value| set(&mut own, name, value));
    }
    own.gpus.iter().any(|it| !of_job.gpus.contains(it))
}

/// The resource options on the step's own srun.
pub fn srun_options(environment: &impl Environment) -> Vec<String> {
    let names = environment.label(SRUN_VARIABLE).unwrap_or_default();
    let known = RESOURCES.into_iter();
    known
        .filter(|name| names.split(',').any(|it| it == *name))
        .map(Into::into)
        .collect()
}

#[cfg(test)]
mod tests {
    use steptally_core::units::GIB;

    use super::*;

    fn as_made(options: &[(&str, &str)]) -> Request {
        decode(&encode(|name| {
            Some(options.iter().find(|it| it.0 == name)?.1.into())
        }))
    }

    #[test]
    fn a_request_survives_its_way_to_the_node() {
        let request = as_made(&[
            ("mem-per-gpu", "4G"),
            ("nodes", "2-4"),
            ("gres", "gres/gpu:2"),
            ("time", "1-00:00:00"),
            ("exclusive", "exclusive"),
            ("nodelist", "a;b"),
            ("comment", "rule=x;mem=1G\n"),
        ]);
        let expected = Request {
            is_as_made: true,
            memory: Some(MemoryRequest {
                per: MemoryUnit::Gpu,
                bytes: 4 * GIB,
            }),
            nodes: Some(2),
            max_nodes: Some(4),
            gpus: vec!["--gres=gpu:2".into()],
            time_seconds: Some(86400),
            is_exclusive: true,
            others: vec!["nodelist".into()],
            comment: Some(r"rule=x;mem=1G\x0a".into()),
            ..Request::default()
        };
        assert_eq!(request, expected);
    }

    #[test]
    fn slurms_own_spellings_of_all_and_of_none_are_understood() {
        let request = as_made(&[
            ("mem", "0?"),
            ("time", "UNLIMITED"),
            ("nodes", "3-0"),
            ("exclusive", "user"),
        ]);
        assert_eq!(request.memory.map(|it| it.bytes), Some(0));
        assert_eq!(
            (request.time_seconds, request.nodes, request.max_nodes),
            (None, Some(3), None)
        );
        assert!(!request.is_exclusive);
    }

    #[test]
    fn a_later_component_does_not_take_the_first_ones_request() {
        let environment = [
            (REQUEST_VARIABLE, "ntasks=1"),
            ("SLURM_HET_SIZE", "2"),
            ("SLURM_JOB_ID_HET_GROUP_1", "8"),
            ("SLURM_NTASKS_HET_GROUP_1", "5"),
        ];
        let tasks = |job_id, inherited| find(&environment.as_slice(), job_id, inherited)?.tasks;
        assert_eq!(tasks(7, Inherited::Script), Some(1));
        assert_eq!(tasks(8, Inherited::Unknown), Some(5));
        assert_eq!(tasks(9, Inherited::Unknown), None);
    }
}
