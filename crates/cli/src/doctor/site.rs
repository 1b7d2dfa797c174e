//! Gathers the site's configuration, from its files and from Slurm's commands.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use steptally_slurm::conf::SlurmConf;
use steptally_slurm::plugstack::PluginLine;

use super::check_result::CheckResult;
use crate::places::{plugin_line, site_folder};

#[derive(Debug, Default)]
pub struct Site {
    pub slurm: SlurmConf,
    /// The settings of cgroup.conf, which are empty if there is no such file.
    pub cgroup: SlurmConf,
    pub plugin: Option<PluginLine>,
    /// A configless site that keeps no files on this machine, so plugstack.conf is out of reach.
    pub has_no_files: bool,
    /// The year and month of Slurm's release.
    pub release: Option<(u32, u32)>,
    /// Whether srun offers our options, which shows that it loaded the plugin.
    pub srun_loads_plugin: Option<bool>,
}

impl Site {
    /// Gathers the configuration. With a path it reads only files, which may be another site's.
    pub fn find(path: Option<&Path>) -> Result<Self> {
        let named = path
            .map(Path::to_owned)
            .or_else(|| std::env::var_os("SLURM_CONF").map(PathBuf::from));
        let read = |it: PathBuf| {
            SlurmConf::read(&it).with_context(|| format!("cannot read {}", it.display()))
        };
        let mut site = match named.map(read).transpose()?.or_else(SlurmConf::find) {
            Some(slurm) => Self::from_files(slurm)?,
            None => Self::from_controller()?,
        };
        if path.is_none() {
            site.release = output_of("srun", &["--version"]).and_then(|it| release(&it));
            site.srun_loads_plugin =
                output_of("srun", &["--help"]).map(|it| it.contains("--tally-summary"));
        }
        Ok(site)
    }

    fn from_files(mut slurm: SlurmConf) -> Result<Self> {
        // Slurm does not start without a controller, so this is some other file.
        let has_controller = ["slurmctldhost", "controlmachine", "clustername"]
            .iter()
            .any(|it| slurm.get(it).is_some());
        ensure!(
            has_controller || !slurm.unread.is_empty(),
            "{} is not a slurm.conf in plain text: it has neither ClusterName nor SlurmctldHost",
            slurm.path.display()
        );
        let path = slurm.beside("cgroup.conf");
        let cgroup = SlurmConf::read(&path).unwrap_or_else(|error| {
            if error.kind() != ErrorKind::NotFound {
                slurm.unread.push(format!("{}: {error}", path.display()));
            }
            SlurmConf::default()
        });
        Ok(Self {
            plugin: plugin_line(&slurm),
            slurm,
            cgroup,
            ..Self::default()
        })
    }

    fn from_controller() -> Result<Self> {
        let listing = output_of("scontrol", &["show", "config"]).context(
            "found no slurm.conf, and `scontrol show config` gives none; name the file with --conf",
        )?;
        let slurm = SlurmConf::from_listing(&listing);
        Ok(Self {
            cgroup: slurm.clone(),
            slurm,
            has_no_files: true,
            ..Self::default()
        })
    }

    pub fn records_folder(&self) -> Option<PathBuf> {
        self.plugin.as_ref().map(site_folder)
    }

    /// Where the configuration came from, and what of it could not be read.
    pub fn findings(&self) -> Vec<CheckResult> {
        let source = if self.has_no_files {
            CheckResult::warning(
                "files",
                "there is no slurm.conf here, so the settings are the controller's, and \
                 plugstack.conf is not checked",
                "run steptally doctor on a compute node too",
            )
        } else {
            CheckResult::ok("files", format!("read {}", self.slurm.path.display()))
        };
        let unread = self
            .slurm
            .unread
            .iter()
            .chain(&self.cgroup.unread)
            .map(|it| {
                let message = format!("the checks below miss what is in {it}");
                CheckResult::fault(
                    "files",
                    message,
                    "make the file readable, or stop including it",
                )
            });
        [source].into_iter().chain(unread).collect()
    }
}

fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok()?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The year and the month in a version such as `slurm-wlm 22.05.8`.
fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split_whitespace().nth(1)?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
