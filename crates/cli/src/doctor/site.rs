//! Gathers the site's configuration, from its files and from Slurm's commands.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use steptally_slurm::conf::{Entry, SlurmConf};
use steptally_slurm::enforcement::Enforcement;
use steptally_slurm::options::Options;
use steptally_slurm::plugstack::{PluginLine, Plugstack};
use steptally_slurm::release::YearAndMonth;

use super::ask::{self, Installed, Opinion, Opinions, Reach};
use super::machine::{is_denied, is_our_plugin};
use super::text_form;
use crate::places::{own_uid, site_folder};

/// Names the site's release, where it is not that of this machine.
pub const RELEASE_VARIABLE: &str = "STEPTALLY_SLURM_RELEASE";

#[derive(Debug, Default)]
pub struct Site {
    pub slurm: SlurmConf,
    /// The settings of cgroup.conf, which are empty if there is no such file.
    pub cgroup: SlurmConf,
    /// Whether the caller may not read all of cgroup.conf, which only the daemons have to.
    pub is_cgroup_hidden: bool,
    pub stack: Plugstack,
    /// The lines there that name our plugin.
    pub our_lines: Vec<PluginLine>,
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
        let files = named.map(read).transpose()?.or_else(SlurmConf::find);
        let reach = path.map_or(Reach::Site, |_| Reach::NoHost);
        let installed = Installed::find(reach);
        let release = stated.or(installed.release);
        let mut site = match files {
            Some(slurm) => Self::from_files(slurm.on(release))?,
            None => Self::from_controller()?,
        };
        site.is_live = path.is_none();
        site.installed = installed;
        site.slurm.release = release;
        site.opinions = match site.has_no_files {
            true => Opinions::without_files(),
            false => Opinions::of_files(&site.slurm, &site.installed, reach),
        };
        if site.is_cgroup_hidden {
            site.opinions.cgroup_conf = Opinion::Unknown("you may not read it".into());
        }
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
        let cgroup = SlurmConf::read(&path).unwrap_or_else(|error| {
            if !matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::PermissionDenied
            ) {
                slurm.unread.push(format!("{}: {error}", path.display()));
            }
            SlurmConf::default()
        });
        let mut cgroup = cgroup.on(slurm.release);
        let is_cgroup_hidden = cgroup.files.iter().chain([&path]).any(|it| is_denied(it));
        if !is_cgroup_hidden {
            slurm.unread.append(&mut cgroup.unread);
        }
        Ok(Self {
            stack: Plugstack::read(&slurm.plugstack_path(), matching_files),
            is_cgroup_hidden,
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
        let is_ours = |line: &&PluginLine| {
            line.has_our_name()
                || self
                    .plugin_file(&line.plugin)
                    .is_some_and(|it| is_our_plugin(&it))
        };
        self.our_lines = self.stack.lines.iter().filter(is_ours).cloned().collect();
        let rank = |it: &&PluginLine| {
            (
                it.rejection.is_some(),
                self.plugin_file(&it.plugin).is_none(),
            )
        };
        self.plugin = self.our_lines.iter().min_by_key(rank).cloned();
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

    /// Whether modes keep the caller from our line or from the file that it names.
    pub fn is_plugin_hidden(&self) -> bool {
        match &self.plugin {
            Some(line) => match self.plugin_file(&line.plugin) {
                Some(file) => is_denied(&file),
                None if line.plugin.is_absolute() => is_denied(&line.plugin),
                None => self.has_hidden_plugin_folder(),
            },
            None => self
                .stack
                .files
                .iter()
                .chain(&self.stack.folders)
                .any(|it| is_denied(it)),
        }
    }

    pub fn has_hidden_plugin_folder(&self) -> bool {
        self.plugin_folders().into_iter().any(is_denied)
    }

    /// Whether slurmctld runs with this item in a setting, which shows that its machine has all for it.
    pub fn runs_with(&self, key: &str, item: &str) -> bool {
        let name = item.rsplit('/').next().unwrap_or(item);
        self.running.as_ref().is_some_and(|it| it.uses(key, name))
    }

    pub fn records_folder(&self) -> Option<PathBuf> {
        self.plugin.as_ref().map(site_folder)
    }

    /// `state=`. Its default is left out where the files may be for another machine.
    pub fn state_folder(&self) -> Option<&Path> {
        let is_named = self.plugin.as_ref()?.option("state").is_some();
        Some(&*self.options.as_ref()?.state).filter(|_| is_named || self.is_live)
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
    // To glob(3), two stars mean no more than one.
    let matches = glob::glob_with(&pattern.to_string_lossy().replace("**", "*"), options);
    matches.into_iter().flatten().flatten().collect()
}
