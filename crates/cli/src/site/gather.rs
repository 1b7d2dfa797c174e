//! Makes the site's report from the records, and from what Slurm says of its nodes.

use std::collections::HashMap;

use anyhow::Result;
use steptally_core::limit::Margin;
use steptally_core::report::Detail;
use steptally_core::view::counted;

use super::cluster::{self, Cluster};
use super::nodes::NodeCounts;
use super::options::Options;
use super::period::Period;
use super::report::{Node, SiteReport};
use super::totals::Totals;
use crate::clusters::Clusters;
use crate::index::query::Wanted;
use crate::places::Places;
use crate::rules::Rules;
use crate::runs::Search;
use crate::words::items;
use crate::{moment, people};

const USUAL_MARGINS: [Margin; 6] = [
    Margin::Bytes(0),
    Margin::Share(0.05),
    Margin::Share(0.1),
    Margin::Share(0.25),
    Margin::Share(0.5),
    Margin::Share(1.0),
];

/// Whose records the report is of.
struct Scope {
    places: Places,
    clusters: Clusters,
    uids: Vec<u32>,
    /// The users whose records the caller may not read.
    hidden_users: u64,
}

impl Scope {
    fn of(options: &Options) -> Result<Self> {
        let mut places = Places::find(options.reading.dir.as_deref());
        let clusters = match (Clusters::of(items(&options.cluster)), &places.cluster) {
            (Clusters::Unnamed, Some(own)) if places.reads_site => {
                Clusters::Named(vec![own.clone()])
            }
            (clusters, _) => clusters,
        };
        // Only what has reached dir= counts: not this node's own state, nor the caller's `steptally run`.
        places.archives.truncate(1);
        places.reads_site = false;
        let archive = &places.archives[0];
        let mut uids = archive.users()?;
        uids.retain(|uid| options.user.is_empty() || items(&options.user).any(|it| it == uid));
        let hidden_users = uids.iter().filter(|it| archive.hides(**it)).count() as u64;
        Ok(Self {
            places,
            clusters,
            uids,
            hidden_users,
        })
    }

    /// This cluster, if the report is of its records.
    fn own_cluster(&self) -> Option<&str> {
        let own = self.places.cluster.as_deref()?;
        (self.places.has_site_folder_first && self.clusters.allow(own)).then_some(own)
    }
}

pub fn gather(options: &Options) -> Result<SiteReport> {
    let period = Period::new(options.starttime, options.endtime, &moment::now())?;
    let (scope, mut notes) = (Scope::of(options)?, Vec::new());
    if scope.hidden_users > 0 {
        let users = counted(scope.hidden_users, "user", "users");
        notes.push(format!(
            "the jobs of {users} are left out, as you may not read their records"
        ));
    }
    let cluster = scope.own_cluster().map(Cluster::ask).transpose();
    let cluster = cluster.unwrap_or_else(|why| {
        notes.push(format!("which nodes delivered nothing is not known: {why}"));
        None
    });
    let (mut totals, elsewhere) = add_up(options, &scope, &period, cluster.as_ref());
    if elsewhere > 0 && options.cluster.is_empty() {
        let jobs = counted(elsewhere, "more job is", "more jobs are");
        notes.push(format!("{jobs} of other clusters; -M all counts them"));
    }
    // With some jobs left out, a node may only seem silent.
    let is_filtered =
        !(options.user.is_empty() && options.account.is_empty() && options.partition.is_empty());
    let of_all_jobs = cluster
        .as_ref()
        .filter(|_| scope.hidden_users == 0 && !is_filtered);
    let nodes = nodes(
        std::mem::take(&mut totals.nodes),
        of_all_jobs,
        &period,
        &mut notes,
    )?;
    let mut names = HashMap::new();
    let user_name = |uid| (names.entry(uid).or_insert_with(|| people::user_name(uid))).clone();
    Ok(SiteReport {
        nodes,
        notes,
        ..totals.report(user_name)
    })
}

/// With the totals comes the number of jobs that only their cluster keeps out of them.
fn add_up<'a>(
    options: &Options,
    scope: &Scope,
    period: &'a Period,
    cluster: Option<&'a Cluster>,
) -> (Totals<'a>, u64) {
    let margins = match Vec::from_iter(items(&options.margin).copied()) {
        none if none.is_empty() => USUAL_MARGINS.into(),
        margins => margins,
    };
    let rules = Rules::new(&options.pattern, &scope.places);
    let search = Search {
        places: &scope.places,
        wanted: Wanted {
            uids: &scope.uids,
            since_ms: Some(period.span_ms().start),
            until_ms: Some(period.span_ms().end),
            ..Wanted::default()
        },
        detail: Detail::Whole,
        index: &options.index,
    };
    let start = || (Totals::new(period, &margins, cluster), 0);
    search.fold(start, |(totals, elsewhere), mut run| {
        if !totals.covers(&run.job) || !run.job.about.is_of(&options.account, &options.partition) {
            return;
        }
        if scope.clusters.allow(&run.job.about.cluster) {
            run.find_rule(&rules);
            totals.add(run);
        } else {
            *elsewhere += 1;
        }
    })
}

fn nodes(
    counts: NodeCounts,
    cluster: Option<&Cluster>,
    period: &Period,
    notes: &mut Vec<String>,
) -> Result<Vec<Node>> {
    let jobs_run = match &cluster.map(|it| counts.silent(it)).unwrap_or_default()[..] {
        [] => HashMap::new(),
        silent => cluster::jobs_run(silent, &period.ends()?).unwrap_or_else(|why| {
            notes.push(format!(
                "a node that delivered nothing may have had no job: {why}"
            ));
            HashMap::new()
        }),
    };
    Ok(counts.nodes(cluster, &jobs_run))
}
