//! `steptally prune`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::json;
use steptally_core::name::printable;
use steptally_core::record::FORMAT;
use steptally_core::units::size;
use steptally_core::view::counted;
use steptally_linux::clock::unix_ms;
use steptally_store::{JobIdBucket, Pruned, StoreError};

use crate::arguments::PruneOptions;
use crate::places::{Places, own_uid};
use crate::print::{print_json, print_lines};
use crate::progress::Progress;
use crate::span::DAY_MS;
use crate::stderr::tell;
use crate::words::items;
use crate::{index, moment};

pub fn prune(options: &PruneOptions) -> Result<ExitCode> {
    let (age, dry_run) = (&options.older_than, options.dry_run);
    let places = Places::find(options.reading.dir.as_deref());
    let buckets = buckets(&places, options)?;
    if !dry_run && !options.yes && io::stdin().is_terminal() {
        ask_about_young_jobs(&buckets, options)?;
    }
    let (mut jobs, mut bytes, mut failures) = (0, 0, 0);
    let mut paths = Vec::new();
    let progress = Progress::new(buckets.len());
    let mut note = |result: Result<Pruned, StoreError>| match result {
        Ok(pruned) => {
            jobs += 1;
            bytes += pruned.bytes;
            paths.extend(dry_run.then(|| printable(&pruned.path.to_string_lossy())));
        }
        Err(error) => {
            failures += 1;
            progress.skip(&error);
        }
    };
    for bucket in &buckets {
        if let Err(error) = bucket.prune(age.before_ms, dry_run, &mut note) {
            note(Err(error));
        }
        progress.advance();
    }
    drop(progress);

    if options.reading.json {
        age.reading().iter().for_each(|it| tell(it));
        print_json(&json!({
            "format": FORMAT, "dry_run": dry_run, "jobs": jobs, "bytes": bytes, "failures": failures,
            "before_ms": age.before_ms, "before": moment::local(age.before_ms),
        }))?;
    } else {
        let verb = if dry_run { "Would remove" } else { "Removed" };
        let (jobs, cut_off) = (counted(jobs, "job", "jobs"), age.cut_off());
        let reading = age
            .reading()
            .map(|it| format!(" {it}."))
            .unwrap_or_default();
        let total = format!(
            "{verb} {jobs} ({}) last written before {cut_off}.{reading}",
            size(bytes)
        );
        print_lines(paths.into_iter().chain([total]))?;
    }
    if jobs > 0 && !dry_run {
        index::follow_prune(&places, &options.index);
    }
    Ok(ExitCode::from(u8::from(failures > 0)))
}

/// So short an age is most often a mistake about its unit.
fn ask_about_young_jobs(buckets: &[JobIdBucket], options: &PruneOptions) -> Result<()> {
    let (age, day_ago_ms) = (&options.older_than, unix_ms().saturating_sub(DAY_MS));
    if age.before_ms <= day_ago_ms {
        return Ok(());
    }
    let older_than = |before_ms| {
        let mut jobs = 0_u64;
        for bucket in buckets {
            // The removal itself tells of what cannot be read.
            let _ = bucket.prune(before_ms, true, |it| jobs += u64::from(it.is_ok()));
        }
        jobs
    };
    let (all, old) = (older_than(age.before_ms), older_than(day_ago_ms));
    if all <= old {
        return Ok(());
    }
    age.reading().iter().for_each(|it| tell(it));
    tell(&format!(
        "this removes {} last written before {}, and {} younger than a day. Go on? [y/N]",
        counted(all, "job", "jobs"),
        age.cut_off(),
        counted(all - old, "of them is", "of them are"),
    ));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    let is_yes = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
    ensure!(is_yes, "nothing was removed");
    Ok(())
}

fn buckets(places: &Places, options: &PruneOptions) -> Result<Vec<JobIdBucket>> {
    let is_for_everyone = options.user.is_empty() && own_uid() == 0;
    let mut buckets = Vec::new();
    for archive in places
        .archives
        .iter()
        .filter(|it| !places.reads_site || it.root.exists())
    {
        // A set, as `-u` can name a user twice.
        let uids = BTreeSet::from_iter(match &options.user[..] {
            [] if is_for_everyone => archive.users()?,
            [] => vec![own_uid()],
            named => items(named).copied().collect(),
        });
        for uid in uids {
            match archive.buckets_as_owner(uid) {
                Ok(found) => buckets.extend(found),
                // Any user can make a folder that is named like an impossible uid.
                Err(error) if is_for_everyone => {
                    log::warn!("skipping uid {uid}: {error}")
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(buckets)
}
