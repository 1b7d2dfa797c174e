//! Follows the fixes that `doctor` prints, word for word, as an admin would.
//! `crates/cli/tests/doctor.rs` uses this file too.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

pub const FILES: [&str; 3] = ["slurm.conf", "cgroup.conf", "plugstack.conf"];
/// These depend on the machine or on the daemons, and not on the files.
const OTHER_CHECKS: [&str; 8] = [
    "cgroup",
    "cgroup_mount",
    "dir_safe",
    "dir_shared",
    "dir_writable",
    "kernel",
    "running",
    "state",
];
/// Fixes that start so need an admin's own knowledge.
const LEFT_TO_THE_ADMIN: [&str; 7] = [
    "correct ",
    "keep one line",
    "name one of",
    "install ",
    "mend ",
    "add the same",
    "uncomment ",
];

/// Tries each way of each fix alone on the files in `folder`, and then puts them back.
pub fn try_each(folder: &Path, diagnose: impl Fn() -> Value) -> Result<()> {
    let (texts, before) = (read(folder), diagnose());
    for finding in findings(&before) {
        for way in ways(finding["fix"].as_str().unwrap_or_default()) {
            apply(folder, way)?;
            let (is_changed, after) = (read(folder) != texts, diagnose());
            write(folder, &texts)?;
            ensure!(is_changed, "this changes nothing: {way}");
            ensure!(
                findings(&after).all(|it| it["message"] != finding["message"]),
                "{way}: this leaves {finding}"
            );
            let new: Vec<_> = faults(&after)
                .difference(&faults(&before))
                .cloned()
                .collect();
            ensure!(new.is_empty(), "{way}: this brings {new:?} in {after:#}");
        }
    }
    Ok(())
}

pub fn findings(diagnosis: &Value) -> impl Iterator<Item = &Value> {
    let all = diagnosis["findings"].as_array().into_iter().flatten();
    all.filter(|it| OTHER_CHECKS.iter().all(|other| it["check"] != *other))
}

fn faults(diagnosis: &Value) -> BTreeSet<String> {
    let faults = findings(diagnosis).filter(|it| it["level"] == "fault");
    faults.map(|it| it["check"].to_string()).collect()
}

/// The alternatives that a fix offers, without the remarks that follow them.
pub fn ways(fix: &str) -> Vec<&str> {
    let mut sentences = fix.split(". ");
    let first = sentences.next().filter(|it| !it.is_empty());
    let others = sentences.filter_map(|it| it.strip_prefix("Or, with no cgroups: "));
    let is_exact = |way: &&str| !LEFT_TO_THE_ADMIN.iter().any(|it| way.starts_with(it));
    first.into_iter().chain(others).filter(is_exact).collect()
}

pub fn read(folder: &Path) -> [String; 3] {
    FILES.map(|it| fs::read_to_string(folder.join(it)).unwrap_or_default())
}

pub fn write(folder: &Path, texts: &[String; 3]) -> Result<()> {
    for (name, text) in FILES.iter().zip(texts) {
        fs::write(folder.join(name), text)?;
    }
    Ok(())
}

pub fn apply(folder: &Path, way: &str) -> Result<()> {
    way.split("; ")
        .try_for_each(|step| follow(folder, step).with_context(|| step.to_owned()))
}

fn follow(folder: &Path, step: &str) -> Result<()> {
    let step = step.trim_start_matches("when the trial is over, ");
    let words: Vec<_> = step.split(' ').collect();
    let slurm_conf = folder.join("slurm.conf");
    let on_line = |number: &str, file: &str, change: &dyn Fn(&str) -> String| {
        let index = number.parse::<usize>()? - 1;
        edit(&folder.join(file), |lines| {
            lines[index] = change(&lines[index])
        })
    };
    let without = |line: &str, starts: &[&str]| {
        let is_kept = |word: &&str| !starts.iter().any(|it| word.starts_with(it));
        Vec::from_iter(line.split(' ').filter(is_kept)).join(" ")
    };
    match words[..] {
        ["set", "DefMemPerCPU", "in", "slurm.conf", "to", ..] => {
            set(&slurm_conf, "DefMemPerCPU=500")
        }
        ["set", option, "on", "line", number, "of", file] => {
            on_line(number, file, &|it| format!("{it} {option}"))
        }
        ["set", ref settings @ .., "in", file] => {
            let mut settings = settings.iter().filter(|it| **it != "and");
            settings.try_for_each(|it| set(&folder.join(file), it))
        }
        ["remove", "OverMemoryKill", "from", "JobAcctGatherParams"] => edit(&slurm_conf, |lines| {
            lines.retain(|it| it != "JobAcctGatherParams=OverMemoryKill");
            lines
                .iter_mut()
                .for_each(|it| *it = it.replace(",OverMemoryKill", ""));
        }),
        ["remove", key, "from", start] if start.starts_with("PartitionName=") => {
            edit(&slurm_conf, |lines| {
                let own = lines
                    .iter_mut()
                    .filter(|it| it.starts_with(&format!("{start} ")));
                own.for_each(|it| *it = without(it, &[key]));
            })
        }
        ["remove", ref keys @ .., "from", "line", number, "of", file] => {
            on_line(number, file, &|it| without(it, keys))
        }
        ["remove", key, "from", file] => set(&folder.join(file), &format!("{key}=")),
        [
            "add",
            "RealMemory",
            "to",
            "the",
            "NodeName",
            "line",
            "of",
            ref rest @ ..,
        ] => edit(&slurm_conf, |lines| {
            for name in rest.iter().map_while(|it| it.strip_suffix(',')) {
                let is_own =
                    |it: &&mut String| it.split(' ').next() == Some(&format!("NodeName={name}"));
                lines
                    .iter_mut()
                    .filter(is_own)
                    .for_each(|it| *it += " RealMemory=64000");
            }
        }),
        ["add", "a", "line", "such", "as:", ref line @ ..] => {
            edit(&folder.join("plugstack.conf"), |lines| {
                lines.push(line.join(" "))
            })
        }
        ["delete", "line", number, "of", file] => on_line(number, file, &|_| String::new()),
        ["name", path, "on", "line", number, "of", file] => on_line(number, file, &|line| {
            let mut words: Vec<_> = line.split(' ').collect();
            words[1] = path;
            words.join(" ")
        }),
        [
            "move",
            "line",
            number,
            "of",
            file,
            "to",
            "the",
            "top",
            "of",
            top,
        ] if file == top => {
            let number: usize = number.parse()?;
            edit(&folder.join(file), |lines| lines[..number].rotate_right(1))
        }
        _ => bail!("this test cannot follow that"),
    }
}

/// Replaces the lines that have the setting's key. `Key=` removes them.
pub fn set(path: &Path, setting: &str) -> Result<()> {
    let (key, value) = setting.split_once('=').context("no =")?;
    edit(path, |lines| {
        lines.retain(|it| !it.starts_with(&format!("{key}=")));
        lines.extend((!value.is_empty()).then(|| setting.to_owned()));
    })
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<String>)) -> Result<()> {
    let text = fs::read_to_string(path)?;
    let before: Vec<_> = text.lines().map(String::from).collect();
    let mut lines = before.clone();
    change(&mut lines);
    if lines != before {
        fs::write(path, lines.join("\n") + "\n")?;
    }
    Ok(())
}
