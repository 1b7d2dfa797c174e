//! Whether the partitions and accounts in our options exist, and which jobs the options take in.

use steptally_slurm::options::Options;

use super::check_result::{CheckResult, listed};
use super::site::Site;

const CHECK: &str = "rollout";

pub fn check(site: &Site) -> Vec<CheckResult> {
    let (Some(line), Some(options)) = (&site.plugin, &site.options) else {
        return Vec::new();
    };
    let place = line.place();
    let partitions: Vec<_> = site.slurm.partitions().map(|it| it.name).collect();
    let mut findings = Vec::new();
    for (prefix, selection) in [("", &options.measured), ("kill_", &options.killable)] {
        let unknown: Vec<_> = (selection.partitions.iter())
            .filter(|it| !partitions.contains(it))
            .cloned()
            .collect();
        if !unknown.is_empty() {
            findings.push(CheckResult::fault(
                CHECK,
                format!("the plugin's {prefix}partitions= names {}, but slurm.conf has no such partition", listed(&unknown)),
                format!("correct {place}; the partitions are: {}", listed(&partitions)),
            ));
        }
        let unknown: Vec<_> = (selection.accounts.iter())
            .filter(|it| !may_exist(site, it))
            .cloned()
            .collect();
        if !unknown.is_empty() {
            let (why, fix) = match site.has_database() {
                true => (
                    "slurmdbd has no such account",
                    format!("correct {place}; `sacctmgr show account` lists the accounts"),
                ),
                false => (
                    "without slurmdbd there are no accounts, and only a job that gives that name to --account is taken in",
                    format!("remove {prefix}accounts= from {place}"),
                ),
            };
            let message = format!(
                "the plugin's {prefix}accounts= names {}, but {why}",
                listed(&unknown)
            );
            findings.push(CheckResult::fault(CHECK, message, fix));
        }
    }
    let (measured, killable) = (&options.measured, &options.killable);
    for (kind, measured, killable, is_same) in [
        (
            "partitions",
            &measured.partitions,
            &killable.partitions,
            str::eq as fn(&str, &str) -> bool,
        ),
        (
            "accounts",
            &measured.accounts,
            &killable.accounts,
            str::eq_ignore_ascii_case,
        ),
    ] {
        let is_left_out =
            |name: &&String| !measured.is_empty() && !measured.iter().any(|it| is_same(it, name));
        let left_out: Vec<_> = killable.iter().filter(is_left_out).cloned().collect();
        if !left_out.is_empty() {
            findings.push(CheckResult::fault(
                CHECK,
                format!("the plugin's kill_{kind}= names {}, which {kind}= leaves out, so nothing is killed there", listed(&left_out)),
                format!("add the same to {kind}= on {place}"),
            ));
        }
    }
    findings
}

fn may_exist(site: &Site, account: &str) -> bool {
    (site.accounts.as_ref()).is_none_or(|all| all.iter().any(|it| it.eq_ignore_ascii_case(account)))
}

/// Whether a list of partitions takes this one in. `None` is a partition that slurm.conf lacks.
pub fn has_partition(list: &[String], partition: Option<&str>) -> bool {
    list.is_empty() || list.iter().any(|it| Some(it.as_str()) == partition)
}

/// The accounts whose jobs `enforce=kill` applies to. `None` stands for all.
pub fn killable_accounts(site: &Site, options: &Options) -> Option<Vec<String>> {
    let (measured, killable) = (&options.measured.accounts, &options.killable.accounts);
    let named = [killable, measured].into_iter().find(|it| !it.is_empty())?;
    let is_measured =
        |name: &str| measured.is_empty() || measured.iter().any(|it| it.eq_ignore_ascii_case(name));
    Some(
        named
            .iter()
            .filter(|it| is_measured(it) && may_exist(site, it))
            .cloned()
            .collect(),
    )
}
