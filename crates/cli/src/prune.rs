//! `steptally prune`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;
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

pub fn prune(options: &PruneOptions) -> Result<ExitCode> {
    let buckets = buckets(&Places::find(options.reading.dir.as_deref()), options)?;
    let before_ms = unix_ms().saturating_sub(options.older_than);
    let (mut jobs, mut bytes, mut failures) = (0, 0, 0);
    let mut paths = Vec::new();
    let progress = Progress::new(buckets.len());
    let mut note = |result: Result<Pruned, StoreError>| match result {
        Ok(pruned) => {
            jobs += 1;
            bytes += pruned.bytes;
            paths.extend(
                options
                    .dry_run
                    .then(|| printable(&pruned.path.to_string_lossy())),
            );
        }
        Err(error) => {
            failures += 1;
            progress.skip(&error);
        }
    };
    for bucket in &buckets {
        if let Err(error) = bucket.prune(before_ms, options.dry_run, &mut note) {
            note(Err(error));
        }
        progress.advance();
    }
    drop(progress);

    if options.reading.json {
        let dry_run = options.dry_run;
        print_json(&json!({
            "format": FORMAT, "dry_run": dry_run, "jobs": jobs, "bytes": bytes, "failures": failures,
        }))?;
    } else {
        let verb = if options.dry_run {
            "Would remove"
        } else {
            "Removed"
        };
        let total = format!("{verb} {} ({}).", counted(jobs, "job", "jobs"), size(bytes));
        print_lines(paths.into_iter().chain([total]))?;
    }
    Ok(ExitCode::from(u8::from(failures > 0)))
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
            named => named.to_vec(),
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
