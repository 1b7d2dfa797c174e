//! Reads `plugstack.conf`, and finds our line in it.
//!
//! Slurm reads this file more strictly than `slurm.conf`: its keywords are lower case, lines are
//! not continued, and a carriage return is part of the last word.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::conf::{MOST_INCLUDES, read_file};

/// Deeper than this, the files include each other.
const DEEPEST_INCLUDE: usize = 16;
/// The names of our file, without a version and an ending.
const OUR_NAMES: [&str; 5] = [
    "steptally",
    "libsteptally",
    "spank_steptally",
    "task_steptally",
    "jobacct_gather_steptally",
];

/// `plugstack.conf` with all that it includes.
#[derive(Debug, Default)]
pub struct Plugstack {
    /// Every plugin's line, in the order in which Slurm loads them and calls their hooks.
    pub lines: Vec<PluginLine>,
    /// The files that Slurm tries to open, whether or not they could be read here.
    pub files: BTreeSet<PathBuf>,
    /// The folders that it lists to match a pattern.
    pub folders: BTreeSet<PathBuf>,
    /// The first line that includes a file which is being read. Slurm never gets past it.
    pub endless_include: Option<PluginLine>,
    /// Lines such as `Include`, which Slurm passes over.
    pub miscased_includes: Vec<PluginLine>,
    files_read: usize,
}

/// A line that names a plugin, whether or not Slurm accepts it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PluginLine {
    pub file: PathBuf,
    pub number: usize,
    pub plugin: PathBuf,
    /// Whether slurmd and srun stop if they cannot load it.
    pub is_required: bool,
    pub options: Vec<String>,
    /// Why Slurm ignores the line.
    pub rejection: Option<String>,
    pub ends_with_return: bool,
}

impl PluginLine {
    /// Our first line that Slurm accepts, or else the first that it ignores. A file whose name is
    /// only like ours comes last. `expand` gives the files that a pattern matches.
    pub fn find(path: &Path, expand: fn(&Path) -> Vec<PathBuf>) -> Option<Self> {
        let lines = Plugstack::read(path, expand).lines.into_iter();
        let alike = lines.filter(|it| it.names("steptally"));
        alike.min_by_key(|it| (!it.has_our_name(), it.rejection.is_some()))
    }

    /// Whether the file is named as ours is, with or without a version.
    pub fn has_our_name(&self) -> bool {
        let name = self
            .plugin
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let stem = name.split('.').next().unwrap_or_default();
        OUR_NAMES
            .contains(&stem.trim_end_matches(|it: char| it.is_ascii_digit() || "-_".contains(it)))
    }

    /// Whether the name of the plugin's file has this word.
    pub fn names(&self, word: &str) -> bool {
        (self.plugin.file_name()).is_some_and(|it| it.to_string_lossy().contains(word))
    }

    pub fn place(&self) -> String {
        format!("line {} of {}", self.number, self.file.display())
    }

    /// The last value given for a key.
    pub fn option(&self, key: &str) -> Option<&str> {
        let mut pairs = self.options.iter().filter_map(|it| it.split_once('='));
        let pair = pairs.rfind(|(name, _)| name.eq_ignore_ascii_case(key));
        pair.map(|(_, value)| value)
    }
}

impl Plugstack {
    /// `expand` gives the files that a pattern matches.
    pub fn read(path: &Path, expand: fn(&Path) -> Vec<PathBuf>) -> Self {
        let mut stack = Self::default();
        stack.collect(path, expand, &mut vec![real_path(path)]);
        stack
    }

    /// `open` has the files that are being read, with this one last.
    fn collect(&mut self, path: &Path, expand: fn(&Path) -> Vec<PathBuf>, open: &mut Vec<PathBuf>) {
        if open.len() > DEEPEST_INCLUDE || self.files_read > MOST_INCLUDES {
            return;
        }
        self.files_read += 1;
        self.files.insert(path.to_owned());
        let bytes = read_file(path).unwrap_or_default();
        for (index, text) in String::from_utf8_lossy(&bytes).split('\n').enumerate() {
            let text = text.split('#').next().unwrap_or_default();
            let mut words = text.split([' ', '\t']).filter(|it| !it.is_empty());
            let Some((keyword, target)) = words.next().zip(words.next()) else {
                continue;
            };
            let line = PluginLine {
                file: path.to_owned(),
                number: index + 1,
                plugin: target.trim_end().into(),
                is_required: keyword == "required",
                options: words
                    .map(|it| it.trim_end_matches('\r').to_owned())
                    .collect(),
                rejection: (!matches!(keyword, "optional" | "required" | "include")).then(|| {
                    format!(
                        "it starts with {keyword:?}, and not with optional, required or include"
                    )
                }),
                ends_with_return: text.ends_with('\r'),
            };
            if keyword == "include" {
                let pattern = path.with_file_name("").join(target);
                if target.contains(['*', '?', '[']) {
                    self.folders.extend(pattern.parent().map(Path::to_owned));
                } else {
                    self.files.insert(pattern.clone());
                }
                for file in expand(&pattern) {
                    let real = real_path(&file);
                    if open.contains(&real) {
                        self.endless_include.get_or_insert_with(|| line.clone());
                    } else {
                        open.push(real);
                        self.collect(&file, expand, open);
                        open.pop();
                    }
                }
            } else if keyword.eq_ignore_ascii_case("include") {
                self.miscased_includes.push(line);
            } else {
                self.lines.push(line);
            }
        }
    }
}

fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_all_include_each_other_are_read_to_their_ends() {
        let folder = tempfile::tempdir().unwrap();
        let includes: String = (0..15).map(|it| format!("include {it}\n")).collect();
        for name in 0..15 {
            let text = includes.clone() + "optional steptally.so";
            std::fs::write(folder.path().join(name.to_string()), text).unwrap();
        }
        let line = PluginLine::find(&folder.path().join("0"), |it| vec![it.to_owned()]);
        assert_eq!(line.map(|it| it.number), Some(16));
    }
}
