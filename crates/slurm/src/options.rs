//! The site's options, from the plugin's line in plugstack.conf.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use steptally_core::limit::{Enforce, Policy};
use steptally_core::record::Margins;
use steptally_core::units::parse_time;

use crate::rollout::Selection;

pub const DEFAULT_DIR: &str = "/var/lib/steptally";
pub const DEFAULT_STATE: &str = "/run/steptally";
/// While a file of this name is in `state=`, the plugin does nothing.
pub const OFF_SWITCH: &str = "off";
/// The option by which the command line finds a job's rule. The plugin has no use for it.
pub const RULE_PATTERN: &str = "rule_pattern";

pub const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);

pub fn parse_interval(text: &str) -> Result<Duration, String> {
    match parse_time(text).map_err(|error| error.to_string())? {
        interval if (10..=300_000).contains(&interval.as_millis()) => Ok(interval),
        _ => Err("the interval must be from 10ms to 5m".into()),
    }
}

/// Parses `25%` as 0.25.
pub fn parse_margin(text: &str) -> Result<f64, String> {
    match text.strip_suffix('%').unwrap_or(text).trim().parse::<f64>() {
        Ok(percent)
            if (0.0..=1000.0).contains(&percent)
                && (text.ends_with('%') || percent.fract() == 0.0) =>
        {
            Ok(percent / 100.0)
        }
        _ => Err("give a percentage from 0% to 1000%, such as 20%".into()),
    }
}

/// Whether steptally may make a cgroup, attach perf events, or read GPUs.
pub fn parse_auto_or_off(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(true),
        "off" => Ok(false),
        _ => Err("use auto or off".into()),
    }
}

/// The options that have no say in who is killed.
const HARMLESS: [&str; 17] = [
    "gpus",
    "gpu_idle",
    "gpu_helper",
    RULE_PATTERN,
    "later_release",
    "srun_summary",
    "mem_margin",
    "time_margin",
    "cgroup",
    "perf",
    "dir",
    "state",
    "summary",
    "interval",
    "mode",
    "record_after",
    "trace",
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Summary {
    #[default]
    Job,
    Step,
    Problems,
    Off,
}

impl FromStr for Summary {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "job" => Ok(Self::Job),
            "step" => Ok(Self::Step),
            "problems" => Ok(Self::Problems),
            "off" => Ok(Self::Off),
            _ => Err("use job, step, problems or off".into()),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Options {
    pub dir: PathBuf,
    pub state: PathBuf,
    pub policy: Policy,
    pub summary: Summary,
    /// Whether an srun prints the summary only if its stderr is a terminal.
    pub summary_needs_terminal: bool,
    /// Whether to use SPANK's stable calls on a Slurm that is newer than all that we know.
    pub allows_later_release: bool,
    pub interval: Duration,
    pub is_quiet: bool,
    /// Whether to make a memory cgroup for a step to which Slurm gives none.
    pub makes_cgroup: bool,
    /// Whether tasks may get perf events, where no cgroup counts in their place.
    pub may_use_perf: bool,
    pub reads_gpus: bool,
    /// A running job is told once that a GPU of its has been idle for this long.
    pub gpu_idle: Option<Duration>,
    /// The `steptally` command, if it is not where the plugin looks for it.
    pub gpu_helper: Option<PathBuf>,
    /// A job that goes well and is shorter than this leaves no record.
    pub record_after: Duration,
    /// What advice adds to a need, unless a user says otherwise.
    pub margins: Margins,
    /// The folder for traces, if steps are to write any.
    pub trace: Option<PathBuf>,
    /// The jobs to measure, and those among them that `enforce=kill` applies to.
    pub measured: Selection,
    pub killable: Selection,
    /// One message for each option that was not understood, and is ignored.
    pub problems: Vec<String>,
}

impl Options {
    pub fn parse(arguments: &[String]) -> Self {
        let mut options = Self {
            dir: DEFAULT_DIR.into(),
            state: DEFAULT_STATE.into(),
            policy: Policy::default(),
            summary: Summary::default(),
            summary_needs_terminal: false,
            allows_later_release: false,
            interval: DEFAULT_INTERVAL,
            is_quiet: false,
            makes_cgroup: true,
            may_use_perf: true,
            reads_gpus: true,
            gpu_idle: None,
            gpu_helper: None,
            record_after: Duration::ZERO,
            margins: Margins::default(),
            trace: None,
            measured: Selection::default(),
            killable: Selection::default(),
            problems: Vec::new(),
        };
        let mut leniency_is_lost = false;
        for argument in arguments {
            let (key, value) = argument.split_once('=').unwrap_or((argument, ""));
            let key = key.to_ascii_lowercase();
            if let Err(fix) = options.set(&key, value) {
                options
                    .problems
                    .push(format!("ignoring \"{argument}\" in plugstack.conf: {fix}"));
                // An unknown option may be a misspelt margin, or a misspelt list of partitions.
                leniency_is_lost |= !HARMLESS.contains(&key.as_str());
            }
        }
        // Killing without the leniency that the admin meant would kill jobs meant to live.
        if leniency_is_lost && options.policy.enforce == Enforce::Kill {
            options.policy.enforce = Enforce::Warn;
            if let Some(last) = options.problems.last_mut() {
                *last += "; until it is fixed, enforce=kill only warns";
            }
        }
        options
    }

    pub fn off_switch(&self) -> PathBuf {
        self.state.join(OFF_SWITCH)
    }

    /// Where to look for the program that reads GPUs, given the plugin's own file.
    pub fn gpu_helpers(&self, plugin: &Path) -> Vec<PathBuf> {
        // Only a prefix that the plugin was installed under is to be trusted as it is.
        let layouts = ["lib/slurm", "lib64/slurm"];
        let is_installed = |folder: &&Path| layouts.iter().any(|it| folder.ends_with(it));
        let prefix = plugin
            .parent()
            .filter(is_installed)
            .and_then(|it| it.ancestors().nth(2));
        let prefixes = prefix
            .into_iter()
            .chain(["/usr/local", "/usr"].map(Path::new));
        match &self.gpu_helper {
            Some(named) => vec![named.clone()],
            None => prefixes.map(|it| it.join("bin/steptally")).collect(),
        }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let folder = || match PathBuf::from(value) {
            path if path.is_absolute() => Ok(path),
            _ => Err(format!(
                "give an absolute path, as in {key}=/path/to/folder"
            )),
        };
        let names = || match value.split(',').map(String::from).collect::<Vec<_>>() {
            names if names.iter().all(|it| !it.is_empty()) => Ok(names),
            _ => Err(format!(
                "give names with commas between, as in {key}=one,two"
            )),
        };
        match key {
            "partitions" => self.measured.partitions = names()?,
            "accounts" => self.measured.accounts = names()?,
            "kill_partitions" => self.killable.partitions = names()?,
            "kill_accounts" => self.killable.accounts = names()?,
            "record_after" => self.record_after = parse_time(value).map_err(|it| it.to_string())?,
            "mem_margin" => self.margins.memory = Some(parse_margin(value)?),
            "time_margin" => self.margins.time = Some(parse_margin(value)?),
            RULE_PATTERN => {}
            "dir" => self.dir = folder()?,
            "state" => self.state = folder()?,
            "trace" => self.trace = Some(folder()?),
            "summary" => self.summary = value.parse()?,
            "srun_summary" => {
                self.summary_needs_terminal = match value.to_ascii_lowercase().as_str() {
                    "always" => false,
                    "terminal" => true,
                    _ => return Err("use always or terminal".into()),
                }
            }
            "later_release" => {
                self.allows_later_release = match value.to_ascii_lowercase().as_str() {
                    "off" => false,
                    "stable" => true,
                    _ => return Err("use off or stable".into()),
                }
            }
            "interval" => self.interval = parse_interval(value)?,
            "margin" => {
                self.policy.margin = value
                    .parse()
                    .map_err(|error| format!("{error}, or a share such as 5%"))?
            }
            "grace" => {
                self.policy.grace_ns =
                    parse_time(value).map_err(|it| it.to_string())?.as_nanos() as u64
            }
            "mode" => {
                self.is_quiet = match value.to_ascii_lowercase().as_str() {
                    "full" => false,
                    "quiet" => true,
                    _ => return Err("use full or quiet".into()),
                }
            }
            "cgroup" => self.makes_cgroup = parse_auto_or_off(value)?,
            "perf" => self.may_use_perf = parse_auto_or_off(value)?,
            "gpus" => self.reads_gpus = parse_auto_or_off(value)?,
            "gpu_idle" if value.eq_ignore_ascii_case("off") => self.gpu_idle = None,
            "gpu_idle" => {
                let time = parse_time(value).map_err(|it| format!("{it}, or off"))?;
                self.gpu_idle = Some(time).filter(|it| !it.is_zero());
            }
            "gpu_helper" => {
                let path = folder().map_err(|_| "give the absolute path of the steptally command");
                self.gpu_helper = Some(path?);
            }
            "enforce" => {
                self.policy.enforce = match value.to_ascii_lowercase().as_str() {
                    "off" => Enforce::Off,
                    "warn" => Enforce::Warn,
                    "kill" => Enforce::Kill,
                    _ => return Err("use off, warn or kill".into()),
                }
            }
            _ => {
                return Err("the options are dir=, enforce=, summary=, interval=, margin=, grace=, mode=, cgroup=, perf=, gpus=, gpu_idle=, gpu_helper=, \
                     state=, srun_summary=, later_release=, record_after=, trace=, mem_margin=, time_margin=, rule_pattern=, partitions=, accounts=, kill_partitions= and kill_accounts="
                    .into());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use steptally_core::limit::Margin;

    use super::*;

    fn parse(line: &str) -> Options {
        Options::parse(
            &line
                .split_whitespace()
                .map(String::from)
                .collect::<Vec<_>>(),
        )
    }

    #[test]
    fn every_option_is_read() {
        let options = parse(
            "dir=/r state=/s Enforce=KILL summary=step interval=250ms margin=5% grace=2 mode=quiet cgroup=OFF perf=off gpus=off gpu_idle=30m gpu_helper=/h \
             srun_summary=Terminal later_release=stable record_after=1m trace=/t mem_margin=20% time_margin=150 rule_pattern=^wf-(.*) partitions=a,b accounts=c kill_partitions=a kill_accounts=d",
        );
        let policy = Policy {
            enforce: Enforce::Kill,
            margin: Margin::Share(0.05),
            grace_ns: 2_000_000_000,
        };
        let selection = |partitions: &[&str], account: &str| Selection {
            partitions: partitions.iter().map(|it| it.to_string()).collect(),
            accounts: vec![account.into()],
        };
        let (dir, state, interval) = ("/r".into(), "/s".into(), Duration::from_millis(250));
        assert_eq!(
            options,
            Options {
                dir,
                state,
                policy,
                summary: Summary::Step,
                summary_needs_terminal: true,
                allows_later_release: true,
                interval,
                is_quiet: true,
                makes_cgroup: false,
                may_use_perf: false,
                reads_gpus: false,
                gpu_idle: Some(Duration::from_secs(1800)),
                gpu_helper: Some("/h".into()),
                record_after: Duration::from_secs(60),
                margins: Margins {
                    memory: Some(0.2),
                    time: Some(1.5)
                },
                trace: Some("/t".into()),
                measured: selection(&["a", "b"], "c"),
                killable: selection(&["a"], "d"),
                problems: Vec::new()
            }
        );
    }

    #[test]
    fn each_bad_option_is_named_once_and_leaves_the_default() {
        for bad in [
            "colour=red",
            "verbose",
            "enforce=maybe",
            "interval=0",
            "interval=fast",
            "dir=here",
            "trace=on",
            "cgroup=yes",
            "summary=",
            "srun_summary=off",
            "later_release=yes",
            "partitions=a,,b",
            "record_after=soon",
            "mem_margin=1.2",
            "time_margin=-5%",
        ] {
            let mut options = parse(bad);
            let problems = std::mem::take(&mut options.problems);
            assert!(
                problems.len() == 1 && problems[0].contains(bad),
                "{problems:?}"
            );
            assert_eq!(options, parse(""));
        }
    }

    #[test]
    fn leniency_that_cannot_be_read_stops_kills() {
        for bad in ["margin=lots", "kill_partitions=", "kill_partition=test"] {
            let options = parse(&format!("{bad} enforce=kill"));
            assert_eq!(options.policy.enforce, Enforce::Warn);
            assert!(options.problems[0].ends_with("only warns"));
        }
        assert_eq!(
            parse("summary=x enforce=kill").policy.enforce,
            Enforce::Kill
        );
    }
}
