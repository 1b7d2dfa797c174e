//! Reads `slurm.conf` as Slurm does: any letter case, comments, continuation lines and `Include`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::host_list::expand;
use crate::release::YearAndMonth;

/// Deeper than this, the files include each other.
const DEEPEST_INCLUDE: usize = 16;
/// Files that include each other twice multiply with each level, so depth alone is no bound.
pub(super) const MOST_INCLUDES: usize = 1000;
const LARGEST_FILE_MIB: u64 = 64;
const USUAL_PLACES: [&str; 5] = [
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/opt/slurm/etc/slurm.conf",
    // Where slurmd or sackd keeps the files at a configless site.
    "/run/slurm/conf/slurm.conf",
];

#[derive(Debug, Clone, Default)]
pub struct SlurmConf {
    pub path: PathBuf,
    /// The release that reads the file, if it is known. Some defaults depend on it.
    pub release: Option<YearAndMonth>,
    /// The settings, with keys in lower case. Lines about nodes and partitions are left out.
    settings: Vec<(String, String)>,
    /// The lines about nodes, partitions and node sets, each with its first key. Few steps need them.
    entries: Vec<(String, String)>,
    /// The file and those that it includes.
    pub files: BTreeSet<PathBuf>,
    /// Included files that could not be read, each with the cause.
    pub unread: Vec<String>,
    /// Whether a file in another folder includes a relative path, on which releases differ.
    depends_on_release: bool,
}

/// A line about nodes, a partition or a node set.
#[derive(Debug, Clone)]
pub struct Entry {
    pub name: String,
    own: BTreeMap<String, String>,
    /// From the `DEFAULT` lines before it.
    defaults: BTreeMap<String, String>,
}

impl Entry {
    /// `key` is in lower case.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.values(key).next().map(|it| it.1)
    }

    /// The value on its own line and then the default, each after the name on its line.
    pub fn values(&self, key: &str) -> impl Iterator<Item = (&str, &str)> + use<'_> {
        let own = self.own.get(key).map(|it| (&*self.name, &**it));
        let default = self.defaults.get(key).map(|it| ("DEFAULT", &**it));
        own.into_iter().chain(default)
    }

    /// The hosts in a setting such as `NodeAddr`. `None` if it is absent or malformed.
    pub fn hosts_in(&self, key: &str) -> Option<Vec<String>> {
        match self.get(key)? {
            ports if key == "port" && !ports.starts_with('[') => expand(&format!("[{ports}]")),
            list => expand(list),
        }
    }

    /// The names of a line about nodes. `None` if the list is malformed.
    pub fn hosts(&self) -> Option<Vec<String>> {
        expand(&self.name)
    }

    /// The nodes and node sets that a partition lists, or `ALL`. `None` if the list is malformed.
    pub fn members(&self) -> Option<Vec<String>> {
        let mut names = expand(&self.get("nodes").unwrap_or_default().replace(' ', ","))?;
        names.retain(|it| !it.is_empty());
        Some(names)
    }
}

impl SlurmConf {
    pub fn find() -> Option<Self> {
        match std::env::var_os("SLURM_CONF") {
            Some(path) => Self::read(path.as_ref()).ok(),
            // As in Slurm, the first that exists counts even if it cannot be read.
            None => Self::read(USUAL_PLACES.iter().map(Path::new).find(|it| it.exists())?).ok(),
        }
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        Self::read_on(path, None)
    }

    fn read_on(path: &Path, release: Option<YearAndMonth>) -> io::Result<Self> {
        let mut conf = Self {
            path: path.to_owned(),
            release,
            ..Self::default()
        };
        conf.include(path, 0, &mut 0)?;
        Ok(conf)
    }

    /// Reads the output of `scontrol show config`, for a configless site that keeps no files here.
    pub fn from_listing(text: &str) -> Self {
        let pairs = text.lines().filter_map(|it| it.split_once('='));
        let pairs =
            pairs.map(|(key, value)| (key.trim().to_ascii_lowercase(), value.trim().into()));
        Self {
            settings: pairs.filter(|(_, value)| value != "(null)").collect(),
            ..Self::default()
        }
    }

    /// The same settings, as this release reads them.
    pub fn on(self, release: Option<YearAndMonth>) -> Self {
        let is_stale = self.depends_on_release && release != self.release && self.path.is_file();
        let again = is_stale.then(|| Self::read_on(&self.path, release).ok());
        again.flatten().unwrap_or(Self { release, ..self })
    }

    /// The last value given for a key, which is in lower case.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings
            .iter()
            .rev()
            .find(|it| it.0 == key)
            .map(|it| it.1.as_str())
    }

    /// The items of a comma-separated setting.
    pub fn items(&self, key: &str) -> impl Iterator<Item = &str> {
        let list = self.get(key).unwrap_or_default();
        list.split(',').filter(|it| !it.is_empty())
    }

    /// Whether a comma-separated setting has this item.
    pub fn lists(&self, key: &str, item: &str) -> bool {
        self.items(key).any(|it| it.eq_ignore_ascii_case(item))
    }

    /// The value of a setting such as `AllowedRAMSpace`.
    pub fn percent(&self, key: &str) -> Option<f64> {
        let percent: f64 = self.get(key)?.trim_end_matches('%').parse().ok()?;
        percent.is_finite().then_some(percent)
    }

    pub fn is_on(&self, key: &str) -> bool {
        let is_yes = |it: &str| ["yes", "up", "true", "1"].contains(&&*it.to_ascii_lowercase());
        self.get(key).is_some_and(is_yes)
    }

    /// Whether a setting names this plugin, with or without its kind: `task/cgroup` or `cgroup`.
    pub fn uses(&self, key: &str, plugin: &str) -> bool {
        self.items(key).any(|it| {
            it.rsplit('/')
                .next()
                .is_some_and(|it| it.eq_ignore_ascii_case(plugin))
        })
    }

    pub fn has_one_node(&self) -> bool {
        let mut lists = self.nodes().map(|it| it.name);
        lists.next().is_some_and(|it| !it.contains(['[', ','])) && lists.next().is_none()
    }

    pub fn nodes(&self) -> impl Iterator<Item = Entry> {
        self.entries("nodename")
    }

    pub fn partitions(&self) -> impl Iterator<Item = Entry> {
        self.entries("partitionname")
    }

    pub fn node_sets(&self) -> impl Iterator<Item = Entry> {
        self.entries("nodeset")
    }

    /// The lines of a gres.conf that hold for every node.
    pub fn resources(&self) -> impl Iterator<Item = Entry> {
        self.entries("name")
    }

    /// Each has the values of the `DEFAULT` lines before it.
    fn entries(&self, kind: &'static str) -> impl Iterator<Item = Entry> {
        let lines = self.entries.iter().filter(move |(key, _)| key == kind);
        let mut defaults = BTreeMap::new();
        lines.filter_map(move |(_, line)| {
            let mut own = settings_on(line).into_iter();
            let (_, name) = own.next()?;
            if name.eq_ignore_ascii_case("default") {
                defaults.extend(own);
                return None;
            }
            Some(Entry {
                name,
                own: own.collect(),
                defaults: defaults.clone(),
            })
        })
    }

    /// The cluster's name, in lower case as Slurm keeps it.
    pub fn cluster(&self) -> Option<String> {
        self.get("clustername").map(str::to_ascii_lowercase)
    }

    /// Whether Slurm allocates memory, and so gives each step a limit. The answer is `None` where
    /// it depends on the year and month of a `release` that is not known.
    pub fn is_memory_consumable(&self, release: Option<(u32, u32)>) -> Option<bool> {
        match self.get("selecttypeparameters") {
            Some(list) => Some(counts_memory(list)),
            // The cons_ plugins default to CR_Core_Memory.
            None => self.shares_nodes(release),
        }
    }

    /// Whether `SelectType` is one of the cons_ plugins, which became the default in 23.11.
    pub fn shares_nodes(&self, release: Option<YearAndMonth>) -> Option<bool> {
        let named = self.get("selecttype").map(|it| it.contains("cons_"));
        named.or(release.map(|it| it >= (23, 11)))
    }

    /// The `SelectTypeParameters` of a partition, where Slurm lets them replace the cluster's.
    pub fn own_selection<'a>(&self, partition: &'a Entry) -> Option<&'a str> {
        let by_cpu = ["CR_CPU", "CR_CPU_Memory"].map(|it| self.lists("selecttypeparameters", it));
        let is_heeded = self.shares_nodes(self.release) != Some(false) && !by_cpu.contains(&true);
        partition.get("selecttypeparameters").filter(|_| is_heeded)
    }

    pub fn plugstack_path(&self) -> PathBuf {
        self.beside(self.get("plugstackconfig").unwrap_or("plugstack.conf"))
    }

    pub fn beside(&self, path: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    /// Before 23.02 a relative path starts at the including file, and since then at slurm.conf.
    fn included_by(&mut self, including: &Path, name: &str) -> PathBuf {
        let (old, new) = (including.with_file_name("").join(name), self.beside(name));
        self.depends_on_release |= old != new;
        match self
            .release
            .map_or_else(|| !new.exists(), |it| it < (23, 2))
        {
            true => old,
            false => new,
        }
    }

    fn include(&mut self, path: &Path, depth: usize, count: &mut usize) -> io::Result<()> {
        self.files.insert(path.to_owned());
        for line in logical_lines(&String::from_utf8_lossy(&read_file(path)?)) {
            match line.split_once(char::is_whitespace) {
                Some((word, file)) if word.eq_ignore_ascii_case("include") => {
                    *count += 1;
                    if *count == MOST_INCLUDES + 1 {
                        self.unread.push(format!(
                            "the files after the first {MOST_INCLUDES} that are included"
                        ));
                    }
                    if depth == DEEPEST_INCLUDE && self.unread.is_empty() {
                        self.unread.push(format!(
                            "{}: the files include each other, or are more than {DEEPEST_INCLUDE} deep",
                            path.display()
                        ));
                    }
                    if depth < DEEPEST_INCLUDE && *count <= MOST_INCLUDES {
                        let cluster = self.cluster().unwrap_or_default();
                        let file = self.included_by(path, &file.trim().replace("%c", &cluster));
                        // One that we may not read must not hide the rest.
                        if let Err(error) = self.include(&file, depth + 1, count) {
                            self.unread.push(format!("{}: {error}", file.display()));
                        }
                    }
                }
                _ => {
                    let key = plain_key(line.split('=').next().unwrap_or_default());
                    match key.as_str() {
                        "nodename" | "partitionname" | "nodeset" | "downnodes" | "name" => {
                            self.entries.push((key, line))
                        }
                        _ => self.settings.extend(settings_on(&line)),
                    }
                }
            }
        }
        Ok(())
    }
}

/// Whether a value of `SelectTypeParameters` makes memory a consumable resource.
pub fn counts_memory(selection: &str) -> bool {
    selection.to_ascii_lowercase().contains("_memory")
}

/// The bytes of one of Slurm's configuration files.
pub(super) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let (mut bytes, most_bytes) = (Vec::new(), LARGEST_FILE_MIB << 20);
    (File::open(path)?.take(most_bytes + 1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > most_bytes {
        let cause = format!("it is larger than {LARGEST_FILE_MIB} MiB");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok(bytes)
}

/// The lines of a file, without comments and blank lines, and with continued lines joined.
pub fn logical_lines(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut joined = String::new();
    for line in text.trim_start_matches('\u{feff}').lines().chain([""]) {
        let comment = line
            .match_indices('#')
            .find(|(at, _)| !line[..*at].ends_with('\\'));
        let line = line[..comment.map_or(line.len(), |(at, _)| at)].trim_end();
        joined += &line.strip_suffix('\\').unwrap_or(line).replace("\\#", "#");
        if !line.ends_with('\\') {
            lines.extend(Some(joined.trim().to_owned()).filter(|it| !it.is_empty()));
            joined.clear();
        }
    }
    lines
}

/// Slurm takes `+=` and the like for a plain `=`.
fn plain_key(text: &str) -> String {
    let text = text.trim_end_matches(['+', '-', '*', '/']);
    text.trim().to_ascii_lowercase()
}

/// A whole number as Slurm reads it: in C's notation, and with `k` for 1024.
pub fn number(text: &str) -> Option<u64> {
    let text = text.trim_start_matches('+').to_ascii_lowercase();
    let (digits, factor) = text.strip_suffix('k').map_or((&*text, 1), |it| (it, 1024));
    let (digits, radix) = match digits.strip_prefix("0x") {
        Some(digits) => (digits, 16),
        None => (digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    u64::from_str_radix(digits, radix).ok()?.checked_mul(factor)
}

fn settings_on(mut line: &str) -> Vec<(String, String)> {
    let mut settings = Vec::new();
    while let Some((key, rest)) = line.split_once('=') {
        let key = plain_key(key);
        let rest = rest.trim_start();
        let (value, rest) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
            None => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
        };
        settings.push((key, value.to_owned()));
        line = rest;
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_comments_continuations_crlf_and_includes_are_honoured() {
        let folder = tempfile::tempdir().unwrap();
        let write =
            |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
        write(
            "slurm.conf",
            "\u{feff}clustername = Hive # ours\r\nINCLUDE %c.conf\r\nInclude absent\r\n#PlugStackConfig=no\r\n",
        );
        write(
            "hive.conf",
            "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherParams=NoShared,\\\r\novermemorykill  Mark=\"a \\# b\"\nInclude hive.conf",
        );
        let conf = SlurmConf::read(&folder.path().join("slurm.conf")).unwrap();
        assert_eq!(conf.cluster().as_deref(), Some("hive"));
        assert_eq!(conf.get("mark"), Some("a # b"));
        assert!(conf.lists("jobacctgatherparams", "OverMemoryKill"));
        assert_eq!(conf.plugstack_path(), folder.path().join("plugstack.conf"));
    }

    #[test]
    fn a_nested_include_starts_where_the_release_starts_it() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("sub")).unwrap();
        for (name, text) in [
            ("slurm.conf", "Include sub/outer"),
            ("sub/outer", "Include inner"),
            ("sub/inner", "Mark=old"),
            ("inner", "Mark += new"),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        for (release, mark) in [((22, 5), "old"), ((23, 2), "new")] {
            let conf = SlurmConf::read(&folder.path().join("slurm.conf")).unwrap();
            assert_eq!(conf.on(Some(release)).get("mark"), Some(mark));
        }
    }

    #[test]
    fn numbers_are_read_as_slurm_reads_them() {
        assert_eq!(
            ["0", "500", "2K", "0x10", "010", "2G"].map(number),
            [Some(0), Some(500), Some(2048), Some(16), Some(8), None]
        );
    }

    #[test]
    fn an_endless_file_is_refused() {
        let error = SlurmConf::read("/dev/zero".as_ref()).unwrap_err();
        assert_eq!(error.to_string(), "it is larger than 64 MiB");
    }

    #[test]
    fn a_file_that_includes_itself_many_times_is_read_to_its_end() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        std::fs::write(&path, "Include a\n".repeat(9) + "ClusterName=hive").unwrap();
        let conf = SlurmConf::read(&path).unwrap();
        assert_eq!(
            (conf.get("clustername"), conf.unread.len()),
            (Some("hive"), 2)
        );
    }
}
