//! Where records are, when nobody says.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use steptally_slurm::conf::SlurmConf;
use steptally_slurm::options::{DEFAULT_DIR, DEFAULT_STATE, RULE_PATTERN};
use steptally_slurm::plugstack::PluginLine;
use steptally_store::{Archive, Found, Spool, StoreError, home_folder, own_folder};

/// Where records go for a user with no writable home. The first folder outlasts a reboot.
const SHARED_TEMPORARY: [&str; 2] = ["/var/tmp", "/tmp"];

#[derive(Debug, Clone)]
pub struct Places {
    pub archives: Vec<Archive>,
    /// This node's folder of running jobs.
    pub state: PathBuf,
    pub cluster: Option<String>,
    /// The site's `rule_pattern=`.
    pub rule_pattern: Option<String>,
    /// False if `--dir` named the one folder to read.
    pub reads_site: bool,
    /// Whether the first archive is the site's `dir=`, also if `--dir` named that.
    pub has_site_folder_first: bool,
}

impl Places {
    pub fn find(dir: Option<&Path>) -> Self {
        let conf = SlurmConf::find();
        let line = conf.as_ref().and_then(plugin_line).unwrap_or_default();
        let mut roots: Vec<PathBuf> = dir.map(Path::to_owned).into_iter().collect();
        if roots.is_empty() {
            roots.push(site_folder(&line));
            roots.extend(chosen_folder().into_iter().chain(home_folder()));
            roots.extend(
                SHARED_TEMPORARY
                    .map(|it| Path::new(it).join(temporary_name()))
                    .into_iter()
                    .filter(|it| it.exists()),
            );
        }
        let mut archives: Vec<Archive> = Vec::new();
        for archive in roots.into_iter().map(|root| Archive { root }) {
            if !archives.contains(&archive) {
                archives.push(archive);
            }
        }
        let real = |path: &Path| path.canonicalize().ok();
        Self {
            has_site_folder_first: dir.is_none_or(|it| real(it) == real(&site_folder(&line))),
            archives,
            state: path_option(&line, "state", DEFAULT_STATE),
            cluster: conf.and_then(|it| it.cluster()),
            rule_pattern: line.option(RULE_PATTERN).map(String::from),
            reads_site: dir.is_none(),
        }
    }

    /// The name, if Slurm's commands need it to reach that cluster.
    pub fn foreign<'a>(&self, cluster: &'a str) -> Option<&'a str> {
        let own = self.cluster.as_ref()?;
        (!own.eq_ignore_ascii_case(cluster)).then_some(cluster)
    }

    /// Everyone who has a folder of records or a job on this node, in order.
    pub fn users(&self) -> Vec<u32> {
        let stored = self
            .archives
            .iter()
            .flat_map(|it| it.users().unwrap_or_default());
        let running = self.running_jobs().into_iter().map(|(uid, _)| uid);
        let uids: BTreeSet<u32> = stored.chain(running).collect();
        uids.into_iter().collect()
    }

    /// The owners and ids of the jobs on this node that the caller may read.
    pub fn running_jobs(&self) -> BTreeSet<(u32, u64)> {
        let ids: BTreeSet<u64> = Spool::job_ids(&self.state).into_iter().collect();
        let owner = |job_id: u64| {
            let mut found = Found::default();
            Spool::find(&self.state, job_id, &mut found);
            Some((found.records.first()?.job.uid, job_id))
        };
        ids.into_iter().filter_map(owner).collect()
    }
}

pub fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Where `steptally run` keeps its records.
pub fn own_archive(dir: Option<PathBuf>) -> Result<Archive, StoreError> {
    let is_usable = |it: &PathBuf| {
        std::fs::create_dir_all(it).is_ok()
            && rustix::fs::access(it, rustix::fs::Access::WRITE_OK).is_ok()
    };
    let root = match dir
        .or_else(chosen_folder)
        .or_else(|| home_folder().filter(is_usable))
    {
        Some(root) => root,
        None => own_folder(SHARED_TEMPORARY[0].as_ref(), &temporary_name())
            .or_else(|_| own_scratch())?,
    };
    Ok(Archive { root })
}

/// The path of a folder of the user's on this node that outlasts a reboot. Anyone may have made it.
pub fn own_local_folder() -> PathBuf {
    Path::new(SHARED_TEMPORARY[0]).join(temporary_name())
}

/// A folder of the user's on this node.
pub fn own_scratch() -> Result<PathBuf, StoreError> {
    own_folder(SHARED_TEMPORARY[1].as_ref(), &temporary_name())
}

fn temporary_name() -> String {
    format!("steptally-{}", own_uid())
}

fn absolute_path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable)
        .map(PathBuf::from)
        .filter(|it| it.is_absolute())
}

fn chosen_folder() -> Option<PathBuf> {
    absolute_path_in("STEPTALLY_DIR")
}

/// Our line of plugstack.conf, or of a file that it includes.
pub fn plugin_line(conf: &SlurmConf) -> Option<PluginLine> {
    PluginLine::find(&conf.plugstack_path(), matching_files)
}

/// Where the plugin on this line delivers its records.
pub fn site_folder(line: &PluginLine) -> PathBuf {
    path_option(line, "dir", DEFAULT_DIR)
}

fn path_option(line: &PluginLine, key: &str, default: &str) -> PathBuf {
    let absolute = line.option(key).filter(|it| it.starts_with('/'));
    absolute.unwrap_or(default).into()
}

fn matching_files(pattern: &Path) -> Vec<PathBuf> {
    let matches = glob::glob(&pattern.to_string_lossy()).into_iter().flatten();
    matches.flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_line_is_found_behind_a_glob_and_not_in_a_comment() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("conf.d")).unwrap();
        let write =
            |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
        write(
            "plugstack.conf",
            "#optional steptally.so dir=/old\r\nrequired pyxis.so dir=/no\r\ninclude conf.d/*.conf\n",
        );
        write(
            "conf.d/9.conf",
            "optional\t/lib/steptally.so  dir=/new # shared\r\n",
        );
        assert_eq!(
            PluginLine::find(&folder.path().join("plugstack.conf"), matching_files)
                .unwrap()
                .options,
            ["dir=/new"]
        );
    }
}
