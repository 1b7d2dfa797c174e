//! Gathers the site's configuration, from its files and from Slurm's commands.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use steptally_slurm::conf::{Entry, SlurmConf};
use steptally_slurm::enforcement::Enforcement;
use steptally_slurm::options::Options;
use steptally_slurm::plugstack::PluginLine;
use steptally_slurm::release::YearAndMonth;

use super::ask::{self, Installed, Opinions, Reach};
use super::text_form;
use crate::places::{own_uid, site_folder};

/// Names the site's release, where it is not that of this machine.
pub const RELEASE_VARIABLE: &str = "STEPTALLY_SLURM_RELEASE";

#[derive(Debug, Default)]
pub struct Site {
    pub slurm: SlurmConf,
    /// The settings of cgroup.conf, which are empty if there is no such file.
    pub cgroup: SlurmConf,
    /// Every plugin's line in plugstack.conf.
    pub stack: Vec<PluginLine>,
    /// Our line that counts, and its options.
    pub plugin: Option<PluginLine>,
    pub options: Option<Options>,
    /// A configless site that keeps no files on this machine, so plugstack.conf is out of reach.
    pub has_no_files: bool,
    /// False for files that may be another site's.
    pub is_live: bool,
    pub installed: Installed,
    pub opinions: Opinions,
    /// The settings with which slurmctld runs, if it was asked and answered.
    pub running: Option<SlurmConf>,
    /// The accounts that exist, if our options name any and the list could be had.
    pub accounts: Option<Vec<String>>,
    /// Whether this machine has swap.
    pub has_swap: bool,
}

impl Site {
    /// Gathers the configuration. With a path it reaches no host.
    pub fn find(path: Option<&Path>) -> Result<Self> {
        let named = match path {
            Some(folder) if folder.is_dir() => Some(folder.join("slurm.conf")),
            Some(file) => Some(file.to_owned()),
            None => std::env::var_os("SLURM_CONF").map(PathBuf::from),
        };
        let read = |it: PathBuf| {
            SlurmConf::read(&it).with_context(|| format!("cannot read {}", it.display()))
        };
        let stated = stated_release()?;
        let mut site = match named.map(read).transpose()?.or_else(SlurmConf::find) {
            Some(slurm) => Self::from_files(slurm)?,
            None => Self::from_controller()?,
        };
        site.is_live = path.is_none();
        let reach = if site.is_live {
            Reach::Site
        } else {
            Reach::NoHost
        };
        site.installed = Installed::find(reach);
        site.slurm.release = stated.or(site.installed.release);
        site.opinions = match site.has_no_files {
            true => Opinions::without_files(),
            false => Opinions::of_files(&site.slurm, &site.installed, reach),
        };
        site.choose_line();
        // Slurm's commands would wait a minute for each file that is missing.
        if site.is_live && !site.has_no_files && site.slurm.unread.is_empty() {
            site.running = ask::controllers_settings();
        }
        site.accounts = site.find_accounts();
        site.has_swap =
            std::fs::read_to_string("/proc/swaps").is_ok_and(|it| it.lines().count() > 1);
        Ok(site)
    }

    fn from_files(mut slurm: SlurmConf) -> Result<Self> {
        // Slurm does not start without a controller, so this is some other file.
        let has_controller = ["slurmctldhost", "controlmachine", "clustername"]
            .iter()
            .any(|it| slurm.get(it).is_some());
        ensure!(
            has_controller || !slurm.unread.is_empty(),
            "{} is not a slurm.conf in plain text: it {}",
            slurm.path.display(),
            text_form::flaw(&slurm.path)
                .unwrap_or("has neither ClusterName nor SlurmctldHost".into())
        );
        let path = slurm.beside("cgroup.conf");
        let mut cgroup = SlurmConf::read(&path).unwrap_or_else(|error| {
            if error.kind() != ErrorKind::NotFound {
                slurm.unread.push(format!("{}: {error}", path.display()));
            }
            SlurmConf::default()
        });
        slurm.unread.append(&mut cgroup.unread);
        Ok(Self {
            stack: PluginLine::all(&slurm.plugstack_path(), matching_files),
            slurm,
            cgroup,
            ..Self::default()
        })
    }

    fn from_controller() -> Result<Self> {
        let slurm = ask::controllers_settings().context(
            "found no slurm.conf, and `scontrol show config` gives none; name the file with --conf",
        )?;
        Ok(Self {
            cgroup: slurm.clone(),
            running: Some(slurm.clone()),
            slurm,
            has_no_files: true,
            ..Self::default()
        })
    }

    /// Slurm goes by the first line that it can load.
    fn choose_line(&mut self) {
        let rank = |it: &&PluginLine| {
            (
                it.rejection.is_some(),
                self.plugin_file(&it.plugin).is_none(),
            )
        };
        self.plugin = self.our_lines().min_by_key(rank).cloned();
        self.options = self.plugin.as_ref().map(|it| Options::parse(&it.options));
    }

    fn find_accounts(&self) -> Option<Vec<String>> {
        let options = self.options.as_ref()?;
        if options.measured.accounts.is_empty() && options.killable.accounts.is_empty() {
            return None;
        }
        if !self.has_database() {
            return Some(Vec::new());
        }
        let sees_all = own_uid() == 0 || self.slurm.get("privatedata").is_none();
        (self.is_live && sees_all).then(ask::accounts).flatten()
    }

    /// Whether this machine has the site's release, with its folder of plugins.
    pub fn has_own_slurm(&self) -> bool {
        self.installed.library.is_some() && self.installed.release == self.slurm.release
    }

    pub fn has_database(&self) -> bool {
        self.slurm.uses("accountingstoragetype", "slurmdbd")
    }

    pub fn our_lines(&self) -> impl Iterator<Item = &PluginLine> {
        self.stack.iter().filter(|it| it.is_ours())
    }

    pub fn records_folder(&self) -> Option<PathBuf> {
        self.plugin.as_ref().map(site_folder)
    }

    /// Where Slurm looks for plugins. It is empty if the default applies and is not known.
    pub fn plugin_folders(&self) -> Vec<&Path> {
        match self.slurm.get("plugindir") {
            Some(list) => list
                .split(':')
                .filter(|it| !it.is_empty())
                .map(Path::new)
                .collect(),
            None => Vec::from_iter(self.installed.plugin_folder()),
        }
    }

    /// The file that Slurm finds for a plugin's name or path.
    pub fn plugin_file(&self, plugin: &Path) -> Option<PathBuf> {
        let mut paths = Vec::from_iter(plugin.is_absolute().then(|| plugin.to_owned()));
        paths.extend(self.plugin_folders().iter().map(|it| it.join(plugin)));
        paths.into_iter().find(|it| it.is_file())
    }

    /// The partitions, or one `None` that stands for all where none is known.
    pub fn partitions(&self) -> Vec<Option<Entry>> {
        let mut partitions: Vec<_> = self.slurm.partitions().map(Some).collect();
        if partitions.is_empty() {
            partitions.push(None);
        }
        partitions
    }

    pub fn enforcement(&self, partition: Option<&Entry>) -> Enforcement {
        Enforcement::of(&self.slurm, &self.cgroup, partition)
    }

    /// Whether this holds in any partition.
    pub fn anywhere(&self, holds: impl Fn(Enforcement) -> bool) -> bool {
        (self.partitions().iter()).any(|it| holds(self.enforcement(it.as_ref())))
    }

    /// Whether the release is known, and earlier than this one.
    pub fn is_before(&self, release: YearAndMonth) -> bool {
        self.slurm.release.is_some_and(|it| it < release)
    }
}

fn stated_release() -> Result<Option<YearAndMonth>> {
    let text = std::env::var(RELEASE_VARIABLE)
        .ok()
        .filter(|it| !it.is_empty());
    let parse = |text: String| {
        ask::parse_release(&text).with_context(|| {
            format!("{RELEASE_VARIABLE} is {text:?}; give a release such as 24.11")
        })
    };
    text.map(parse).transpose()
}

/// As with glob(3), which Slurm uses, `*` matches no hidden file.
fn matching_files(pattern: &Path) -> Vec<PathBuf> {
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let matches = glob::glob_with(&pattern.to_string_lossy(), options);
    matches.into_iter().flatten().flatten().collect()
}
