//! What Slurm's own code makes of the files.
//!
//! `scontrol --version` parses the whole of slurm.conf before it looks at its arguments, and
//! `srun --help` loads every SPANK plugin. With `SLURM_CONF` set, neither looks for a controller.

use std::io::{self, Write};
use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use steptally_slurm::conf::SlurmConf;
use steptally_slurm::release::{Support, YearAndMonth, spell};
use tempfile::TempDir;

use super::cgroup_parser;
use super::command::{Answer, Reach, run};

const MOST_COMPLAINTS: usize = 4;

/// The Slurm whose commands are on the `PATH`.
#[derive(Debug, Default)]
pub struct Installed {
    pub release: Option<YearAndMonth>,
    /// libslurmfull.so, which lies in the folder that `PluginDir` defaults to.
    pub library: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Opinion {
    /// With the cause.
    Unknown(String),
    /// With the errors that Slurm logs and then passes over, if any.
    Accepts(Option<String>),
    /// With Slurm's words.
    Refuses(String),
}

#[derive(Debug, Default)]
pub struct Opinions {
    pub slurm_conf: Opinion,
    pub cgroup_conf: Opinion,
    pub plugstack: Opinion,
    /// Whether srun offers our options, which shows that it loaded the plugin.
    pub srun_loads_plugin: Option<bool>,
}

impl Default for Opinion {
    fn default() -> Self {
        Self::Unknown("there are no files here".into())
    }
}

impl Installed {
    pub fn find(reach: Reach) -> Self {
        // The site's own slurm.conf may be one that the commands refuse.
        let Ok(plain) = PlainConf::with("") else {
            return Self::default();
        };
        let output = |command: &mut Command| {
            let answer = run(command.arg("--version"), reach).ok()?;
            answer.status.success().then_some(answer.stdout)
        };
        let release_of = |program| {
            let version = output(&mut slurm_command(program, &plain.path()))?;
            parse_release(version.split_whitespace().nth(1)?)
        };
        // This has the dynamic loader list the libraries, as ldd does.
        let libraries =
            output(slurm_command("scontrol", &plain.path()).env("LD_TRACE_LOADED_OBJECTS", "1"));
        let library = libraries.and_then(|list| {
            let (_, rest) = list.split_once("libslurmfull.so => ")?;
            Some(PathBuf::from(rest.split_once(" (0x")?.0)).filter(|it| it.is_file())
        });
        Self {
            release: ["scontrol", "srun"].into_iter().find_map(release_of),
            library,
        }
    }

    pub fn plugin_folder(&self) -> Option<&Path> {
        self.library.as_ref()?.parent()
    }
}

impl Opinions {
    pub fn of_files(slurm: &SlurmConf, installed: &Installed, reach: Reach) -> Self {
        let obstacle = match (installed.release, slurm.release) {
            (Some(here), Some(there)) if here != there => Some(format!(
                "this machine has Slurm {}, and the site {}",
                spell(here),
                spell(there)
            )),
            // Slurm would wait a minute for each.
            _ if !slurm.unread.is_empty() => Some("some of the files cannot be read".into()),
            _ if !slurm.path.is_file() => Some("slurm.conf is not a regular file".into()),
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            return Self::none(obstacle);
        }
        let path = absolute(&slurm.path).unwrap_or_else(|_| slurm.path.clone());
        let slurm_conf = match run(slurm_command("scontrol", &path).arg("--version"), reach) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Opinion::Unknown("scontrol is not on the PATH".into())
            }
            answer => Opinion::of("scontrol", answer).unless_for_lack_of_reach(reach),
        };
        let srun = match (&slurm_conf, reach) {
            (Opinion::Refuses(_), _) => Self::none("Slurm refuses slurm.conf".into()),
            (_, Reach::Site) => Self::of_srun(
                run(slurm_command("srun", &path).arg("--help"), reach),
                reach,
            ),
            (_, Reach::NoHost) => Self::of_srun(load_plugstack_alone(slurm), reach),
        };
        Self {
            slurm_conf,
            cgroup_conf: of_cgroup_conf(&path, installed),
            ..srun
        }
    }

    /// For a configless site, whose srun fetches the files from the controller.
    pub fn without_files() -> Self {
        Self::of_srun(
            run(Command::new("srun").arg("--help"), Reach::Site),
            Reach::Site,
        )
    }

    fn none(cause: String) -> Self {
        Self {
            slurm_conf: Opinion::Unknown(cause.clone()),
            cgroup_conf: Opinion::Unknown(cause.clone()),
            plugstack: Opinion::Unknown(cause),
            srun_loads_plugin: None,
        }
    }

    fn of_srun(answer: io::Result<Answer>, reach: Reach) -> Self {
        let help = answer.as_ref().ok().filter(|it| it.status.success());
        Self {
            srun_loads_plugin: help.map(|it| it.stdout.contains("--tally-summary")),
            plugstack: match Opinion::of("srun", answer) {
                // A plugin that did load may have failed for want of a socket.
                Opinion::Refuses(words)
                    if reach == Reach::NoHost && !words.contains("Failed to ") =>
                {
                    Opinion::Unknown(format!("srun, which may reach no host, says: {words}"))
                }
                opinion => opinion,
            },
            ..Self::default()
        }
    }
}

impl Opinion {
    fn of(program: &str, answer: io::Result<Answer>) -> Self {
        let answer = match answer {
            Ok(answer) => answer,
            Err(error) => return Self::Unknown(format!("cannot run {program}: {error}")),
        };
        match (answer.status.code(), complaints(&answer.stderr)) {
            (Some(0), words) => Self::Accepts(words),
            (_, Some(words)) => Self::Refuses(words),
            (None, None) => Self::Refuses(format!("{program} ends with {}", answer.status)),
            (Some(_), None) => Self::Unknown(format!("{program} fails: {}", answer.stderr.trim())),
        }
    }

    /// Slurm stops at a `SlurmUser` that it cannot look up, and a directory service is out of reach.
    fn unless_for_lack_of_reach(self, reach: Reach) -> Self {
        match self {
            Self::Refuses(words)
                if reach == Reach::NoHost
                    && words.starts_with("Invalid user for Slurm")
                    && has_remote_users() =>
            {
                Self::Unknown(format!(
                    "without this machine's directory of users, Slurm stops at: {words}"
                ))
            }
            opinion => opinion,
        }
    }
}

fn has_remote_users() -> bool {
    let text = std::fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
    let sources = text.lines().filter_map(|it| it.strip_prefix("passwd:"));
    (sources.flat_map(str::split_whitespace)).any(|it| !matches!(it, "files" | "systemd"))
}

/// The errors in Slurm's log, without the program's name and repeats.
fn complaints(log: &str) -> Option<String> {
    let mut said: Vec<&str> = Vec::new();
    for line in log.lines() {
        if let Some((_, words)) = line.split_once("error: ").or(line.split_once("fatal: ")) {
            let words = words.trim_start_matches("_parse_next_key: ").trim_end();
            if !said.contains(&words) && words != "Unable to process configuration file" {
                said.push(words);
            }
        }
    }
    if said.len() > MOST_COMPLAINTS {
        said.truncate(MOST_COMPLAINTS);
        said.push("and more");
    }
    (log.contains("fatal: ") && said.is_empty())
        .then(|| "Unable to process configuration file".into())
        .or((!said.is_empty()).then(|| said.join("; ")))
}

fn of_cgroup_conf(slurm_conf: &Path, installed: &Installed) -> Opinion {
    if !slurm_conf.with_file_name("cgroup.conf").exists() {
        return Opinion::Accepts(None);
    }
    let is_known = (installed.release).is_some_and(|it| Support::of(it) != Support::Unknown);
    match &installed.library {
        Some(library) if is_known => {
            let command = cgroup_parser::command(library, slurm_conf);
            match command.and_then(|mut it| run(&mut it, Reach::NoHost)) {
                Ok(answer) if answer.status.code().is_none() => {
                    Opinion::Unknown(format!("Slurm's library ends with {}", answer.status))
                }
                answer => Opinion::of("Slurm's library", answer),
            }
        }
        Some(_) => Opinion::Unknown("steptally does not know this Slurm's library".into()),
        None => Opinion::Unknown("found no scontrol that links to libslurmfull.so".into()),
    }
}

/// With the whole of slurm.conf, srun would also run the site's cli_filter scripts.
fn load_plugstack_alone(slurm: &SlurmConf) -> io::Result<Answer> {
    let plugstack = absolute(slurm.plugstack_path())?;
    let mut settings = format!("PlugStackConfig=\"{}\"\n", plugstack.display());
    if let Some(folders) = slurm.get("plugindir") {
        settings += &format!("PluginDir=\"{folders}\"\n");
    }
    let plain = PlainConf::with(&settings.replace('#', "\\#"))?;
    run(
        slurm_command("srun", &plain.path()).arg("--help"),
        Reach::NoHost,
    )
}

/// A command that nothing in the caller's environment steers.
fn slurm_command(program: &str, conf: &Path) -> Command {
    let mut command = Command::new(program);
    let is_slurms = |name: &str| {
        ["SLURM", "SCONTROL_", "SRUN_"]
            .iter()
            .any(|it| name.starts_with(it))
    };
    for (name, _) in std::env::vars_os().filter(|it| is_slurms(&it.0.to_string_lossy())) {
        command.env_remove(name);
    }
    command.env("SLURM_CONF", conf);
    command
}

/// The least slurm.conf that every release takes, in a folder of its own.
struct PlainConf(TempDir);

impl PlainConf {
    fn with(settings: &str) -> io::Result<Self> {
        let conf = Self(tempfile::tempdir()?);
        let mut file = std::fs::File::create(conf.path())?;
        write!(
            file,
            "ClusterName=doctor\nSlurmctldHost=localhost\n{settings}"
        )?;
        Ok(conf)
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("slurm.conf")
    }
}

/// The year and the month in a version such as `22.05.8`.
pub fn parse_release(version: &str) -> Option<YearAndMonth> {
    let mut numbers = version.trim().split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_complaints_are_given_once_each() {
        let log = "scontrol: error: Bad SelectTypeParameter: X\n\
            scontrol: error: Bad SelectTypeParameter: X\n\
            [2026-01-02T03:04:05.678] error: _parse_next_key: Parsing error at unrecognized key: Y\n\
            scontrol: fatal: Unable to process configuration file\n";
        assert_eq!(
            complaints(log).unwrap(),
            "Bad SelectTypeParameter: X; Parsing error at unrecognized key: Y"
        );
        assert_eq!(complaints("scontrol: warning: X is defunct\n"), None);
    }
}
