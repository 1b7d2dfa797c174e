//! Where records are, when nobody says.

use std::env;
use std::path::{Path, PathBuf};

use steptally_probe::slurm::conf::{SlurmConf, logical_lines};
use steptally_probe::store::{Archive, DEFAULT_DIR, DEFAULT_STATE, StoreError, own_folder};

/// Deeper than this, the files include each other.
const DEEPEST_INCLUDE: usize = 16;
/// For a user with no home that can be written to. The first outlasts a reboot.
const SHARED_TEMPORARY: [&str; 2] = ["/var/tmp", "/tmp"];

#[derive(Debug)]
pub struct Places {
    pub archives: Vec<Archive>,
    /// This node's folder of running jobs.
    pub state: PathBuf,
    pub cluster: Option<String>,
}

impl Places {
    pub fn find(dir: Option<&Path>) -> Self {
        let conf = SlurmConf::find();
        let options = conf
            .as_ref()
            .and_then(|it| plugin_options(&it.plugstack_path(), 0))
            .unwrap_or_default();
        let option = |key: &str, default: &str| {
            let values = options.iter().filter_map(|it| it.split_once('='));
            let usable = values
                .filter(|(name, value)| name.eq_ignore_ascii_case(key) && value.starts_with('/'));
            PathBuf::from(usable.last().map_or(default, |(_, value)| value))
        };
        let mut roots: Vec<PathBuf> = dir.map(Path::to_owned).into_iter().collect();
        if roots.is_empty() {
            roots.push(option("dir", DEFAULT_DIR));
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
        Self {
            archives,
            state: option("state", DEFAULT_STATE),
            cluster: conf.and_then(|it| it.cluster()),
        }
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

fn home_folder() -> Option<PathBuf> {
    let state = absolute_path_in("XDG_STATE_HOME")
        .or_else(|| Some(absolute_path_in("HOME")?.join(".local/state")));
    state.map(|it| it.join("steptally"))
}

/// The options on our line of plugstack.conf, or of a file that it includes.
fn plugin_options(path: &Path, depth: usize) -> Option<Vec<String>> {
    let text = std::fs::read(path)
        .ok()
        .filter(|_| depth < DEEPEST_INCLUDE)?;
    logical_lines(&String::from_utf8_lossy(&text))
        .iter()
        .find_map(|line| {
            let mut words = line.split_whitespace();
            let (keyword, target) = (words.next()?, words.next()?);
            if keyword.eq_ignore_ascii_case("include") {
                let mut files = glob::glob(path.parent()?.join(target).to_str()?)
                    .ok()?
                    .flatten();
                return files.find_map(|file| plugin_options(&file, depth + 1));
            }
            Path::new(target)
                .file_name()?
                .to_str()?
                .contains("steptally")
                .then(|| words.map(str::to_owned).collect())
        })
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
            "#optional steptally.so dir=/old\r\nrequired pyxis.so dir=/no\r\ninclude conf.d/*.conf\r\n",
        );
        write(
            "conf.d/9.conf",
            "optional\t/lib/steptally.so  dir=/new # shared\r\n",
        );
        assert_eq!(
            plugin_options(&folder.path().join("plugstack.conf"), 0).unwrap(),
            ["dir=/new"]
        );
    }
}
