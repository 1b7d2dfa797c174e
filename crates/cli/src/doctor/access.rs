//! Whether users can read what their commands must. Root can, so its own runs show nothing.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf, absolute};

use super::check_result::CheckResult;
use super::site::Site;

const READ: u32 = 0o4;
const ENTER: u32 = 0o1;

/// A file or folder whose mode keeps users out.
struct Barrier {
    path: PathBuf,
    mode: u32,
    /// The group that is let in, unless that is root's.
    group: Option<u32>,
    is_folder: bool,
}

pub fn check(site: &Site) -> Vec<CheckResult> {
    if site.has_no_files {
        return Vec::new();
    }
    const STOPS_SRUN: &str = "their srun and sbatch do not start";
    let mut needs: Vec<(PathBuf, &str)> = Vec::new();
    needs.extend(
        site.slurm
            .files
            .iter()
            .map(|it| (it.clone(), "none of Slurm's commands starts for them")),
    );
    needs.extend(site.stack.files.iter().map(|it| (it.clone(), STOPS_SRUN)));
    needs.extend(site.stack.folders.iter().map(|it| {
        (
            it.clone(),
            "their srun and sbatch miss the plugins that are listed there",
        )
    }));
    needs.extend(site.plugin_folders().into_iter().map(|it| {
        (
            it.to_owned(),
            "their commands cannot load the plugins in PluginDir",
        )
    }));
    for line in site.stack.lines.iter().filter(|it| it.rejection.is_none()) {
        let file = site
            .plugin_file(&line.plugin)
            .or(line.plugin.is_absolute().then(|| line.plugin.clone()));
        if line.is_required {
            needs.extend(file.map(|it| (it, STOPS_SRUN)));
        } else if site.plugin.as_ref() == Some(line) {
            needs.extend(file.map(|it| {
                (
                    it,
                    "their srun and sbatch do not load the plugin, and lack its options",
                )
            }));
        }
    }
    // The modes of a draft in someone's own folder say nothing of the site's.
    let is_private_copy = !site.is_live && !barriers(&site.slurm.path).is_empty();
    let copy = absolute(&site.slurm.path).ok().filter(|_| is_private_copy);
    let is_in_copy = |path: &Path| {
        let folder = copy.as_deref().and_then(Path::parent);
        folder.is_some_and(|folder| absolute(path).is_ok_and(|it| it.starts_with(folder)))
    };
    let mut named = BTreeSet::new();
    let mut findings = Vec::new();
    for (path, harm) in needs.iter().filter(|it| !is_in_copy(&it.0)) {
        let new = barriers(path)
            .into_iter()
            .filter(|it| named.insert(it.path.clone()));
        findings.extend(new.map(|it| it.finding(harm)));
    }
    findings
}

/// What keeps users from a path, both as it is written and where its links lead.
fn barriers(path: &Path) -> Vec<Barrier> {
    let mut found = Vec::new();
    for path in [path.canonicalize(), absolute(path)].into_iter().flatten() {
        for (depth, part) in path.ancestors().enumerate() {
            let (Ok(metadata), Ok(path)) = (part.metadata(), part.canonicalize()) else {
                continue;
            };
            let (mode, is_folder) = (metadata.mode() & 0o7777, metadata.is_dir());
            let needed = match (depth, is_folder) {
                (_, false) => READ,
                (0, true) => READ | ENTER,
                (_, true) => ENTER,
            };
            if mode & needed != needed {
                let group =
                    Some(metadata.gid()).filter(|it| *it != 0 && (mode >> 3) & needed == needed);
                found.push(Barrier {
                    path,
                    mode,
                    group,
                    is_folder,
                });
            }
        }
    }
    found
}

impl Barrier {
    fn finding(&self, harm: &str) -> CheckResult {
        const CHECK: &str = "access";
        let (path, mode) = (self.path.display(), self.mode);
        let fix = format!("chmod a+{} {path}", if self.is_folder { "rx" } else { "r" });
        let message =
            |who: &str| format!("{path} has mode {mode:o}, which keeps out {who}, so {harm}");
        match self.group {
            Some(gid) => {
                CheckResult::warning(CHECK, message(&format!("users outside group {gid}")), fix)
            }
            None => CheckResult::fault(CHECK, message("users"), fix),
        }
    }
}
