//! What this run of `doctor` could not check, each with the cause.

use steptally_slurm::release::{Support, spell};

use super::ask::{Opinion, parse_release};
use super::site::{RELEASE_VARIABLE, Site};

pub fn list(site: &Site) -> Vec<String> {
    let mut unchecked = unparsed(site);
    match site.slurm.release {
        None => unchecked.push(format!(
            "what depends on Slurm's release, as that is not known: name it, as in {RELEASE_VARIABLE}=24.11"
        )),
        Some(release) if Support::of(release) == Support::Unknown => {
            unchecked.push(format!("what has changed in Slurm {}, which steptally does not know", spell(release)));
        }
        Some(_) => {}
    }
    if site.has_no_files {
        unchecked
            .push("nodes, partitions and the plugin's options, as there are no files here".into());
    } else if site.has_hidden_plugin_folder() {
        unchecked.push(
            "whether the plugins that slurm.conf names exist, as you may not read all of PluginDir"
                .into(),
        );
    } else if site.slurm.get("plugindir").is_none() && !site.has_own_slurm() {
        unchecked.push("whether the plugins that slurm.conf names exist, as the site's Slurm was not found here".into());
    }
    if site.is_plugin_hidden() {
        unchecked.push("whether the plugin loads, as you may not read its line or its file".into());
    }
    let names_accounts = (site.options.iter())
        .any(|it| !(it.measured.accounts.is_empty() && it.killable.accounts.is_empty()));
    if names_accounts && site.accounts.is_none() {
        let cause = if site.is_live {
            "sacctmgr does not list them all"
        } else {
            "--conf asks no daemon"
        };
        unchecked.push(format!(
            "whether the accounts in the plugin's options exist, as {cause}"
        ));
    }
    unchecked.extend(daemons(site));
    unchecked.push(
        "whether slurmctld and slurmd start: their other start-up checks are not run, such as those \
         of keys, folders, gres.conf and topology.conf"
            .into(),
    );
    unchecked.push(
        "other machines' files, cgroups and swap, and the settings that each slurmd runs with"
            .into(),
    );
    unchecked
}

/// The files that Slurm's own code did not judge. Those with the same cause share a line.
fn unparsed(site: &Site) -> Vec<String> {
    let mut causes: Vec<(&str, Vec<&str>)> = Vec::new();
    for (file, opinion) in [
        ("slurm.conf", &site.opinions.slurm_conf),
        ("cgroup.conf", &site.opinions.cgroup_conf),
        ("plugstack.conf", &site.opinions.plugstack),
    ] {
        let Opinion::Unknown(cause) = opinion else {
            continue;
        };
        match causes.iter_mut().find(|it| it.0 == cause) {
            Some((_, files)) => files.push(file),
            None => causes.push((cause, vec![file])),
        }
    }
    let line = |(cause, files): (&str, Vec<&str>)| {
        format!("whether Slurm accepts {}: {cause}", files.join(", "))
    };
    causes.into_iter().map(line).collect()
}

fn daemons(site: &Site) -> Option<String> {
    let Some(running) = &site.running else {
        let cause = if site.is_live {
            "slurmctld did not answer"
        } else {
            "--conf asks no daemon"
        };
        return Some(format!(
            "whether the daemons run with these files, as {cause}"
        ));
    };
    let theirs = parse_release(running.get("slurm_version")?)
        .filter(|it| Some(*it) != site.slurm.release)?;
    Some(format!(
        "whether Slurm {}, which slurmctld runs, accepts these files",
        spell(theirs)
    ))
}
