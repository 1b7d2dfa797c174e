//! Reads `plugstack.conf`, and finds our line in it.
//!
//! Slurm reads this file more strictly than `slurm.conf`: its keywords are lower case, lines are
//! not continued, and a carriage return is part of the last word.

use std::path::{Path, PathBuf};

use crate::conf::{MOST_INCLUDES, read_file};

/// Deeper than this, the files include each other.
const DEEPEST_INCLUDE: usize = 16;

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
    /// Our first line that Slurm accepts, or else the first that it ignores.
    /// `expand` gives the files that a pattern matches.
    pub fn find(path: &Path, expand: fn(&Path) -> Vec<PathBuf>) -> Option<Self> {
        let ours = Self::all(path, expand).into_iter().filter(Self::is_ours);
        ours.min_by_key(|it| it.rejection.is_some())
    }

    /// Every plugin's line, in the order in which Slurm loads them and calls their hooks.
    pub fn all(path: &Path, expand: fn(&Path) -> Vec<PathBuf>) -> Vec<Self> {
        let mut lines = Vec::new();
        collect(path, expand, &mut Vec::new(), &mut 0, &mut lines);
        lines
    }

    pub fn is_ours(&self) -> bool {
        self.names("steptally")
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

fn collect(
    path: &Path,
    expand: fn(&Path) -> Vec<PathBuf>,
    parents: &mut Vec<PathBuf>,
    count: &mut usize,
    lines: &mut Vec<PluginLine>,
) {
    let is_too_much = parents.len() >= DEEPEST_INCLUDE || *count > MOST_INCLUDES;
    if is_too_much || parents.iter().any(|it| it == path) {
        return;
    }
    *count += 1;
    let bytes = read_file(path).unwrap_or_default();
    parents.push(path.to_owned());
    for (index, line) in String::from_utf8_lossy(&bytes).split('\n').enumerate() {
        let line = line.split('#').next().unwrap_or_default();
        let mut words = line.split([' ', '\t']).filter(|it| !it.is_empty());
        let Some((keyword, target)) = words.next().zip(words.next()) else {
            continue;
        };
        let plugin = Path::new(target.trim_end());
        if keyword == "include" {
            for file in expand(&path.with_file_name("").join(target)) {
                collect(&file, expand, parents, count, lines);
            }
        } else {
            let rejection = (!matches!(keyword, "optional" | "required")).then(|| {
                format!("it starts with {keyword:?}, and not with optional, required or include")
            });
            lines.push(PluginLine {
                file: path.to_owned(),
                number: index + 1,
                plugin: plugin.to_owned(),
                is_required: keyword == "required",
                options: words
                    .map(|it| it.trim_end_matches('\r').to_owned())
                    .collect(),
                rejection,
                ends_with_return: line.ends_with('\r'),
            });
        }
    }
    parents.pop();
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
