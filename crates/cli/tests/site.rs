//! `steptally site`, on archives with known content.

mod common;

use std::fs;

use common::records::{archive, job, listed, shown, store, warned};
use common::{Scratch, browser, text};
use serde_json::{Value, json};
use steptally_core::record::{CgroupKind, CgroupUse, Outcome, Record, Request, Writer};

const WEEK: &str = "-S 1970-01-02 -E 1970-01-09";

fn of_account(account: &str, mut record: Record) -> Record {
    (record.job.account, record.job.partition) = (Some(account.into()), Some("main".into()));
    record.cgroup = Some(CgroupUse {
        kind: CgroupKind::Slurm,
        reason: None,
    });
    Record {
        complete: true,
        job_memory: record.memory,
        timeline: Vec::new(),
        ..record
    }
}

/// Of 8 GiB, jobs 1 and 2 use one, 3 fails, and 4, 5 and 6 use nine, twelve and nine.
fn week() -> Scratch {
    let mut in_rule = job(2, "run-1", 1);
    in_rule.request = Some(Request {
        comment: Some("rule_align_wildcards_a".into()),
        cpus_per_task: Some(4),
        ..Request::default()
    });
    archive([
        of_account("idle", job(1, "small", 1)),
        of_account("idle", in_rule),
        of_account(
            "failing",
            Record {
                outcome: Outcome::Failed,
                ..job(3, "fails", 1)
            },
        ),
        of_account("over", warned(job(4, "over", 9))),
        of_account("over", warned(job(5, "far-over", 12))),
        of_account("over", job(6, "unwarned", 9)),
        of_account("later", job(9, "later", 1)),
    ])
}

fn site(scratch: &Scratch, options: &str) -> Value {
    scratch.json(&format!("site --dir records {options}"))
}

fn each(list: &Value, key: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|it| it[key].clone())
        .collect()
}

#[test]
fn the_text_has_the_totals_the_rankings_and_the_kills() {
    let scratch = week();
    let user = site(&scratch, WEEK)["users"][0]["name"].clone();
    // The columns' widths depend on the name of whoever runs the test.
    let shown = shown(&scratch, &format!("site {WEEK}")).replace(user.as_str().unwrap(), "USER");
    let lines = shown
        .lines()
        .map(|it| Vec::from_iter(it.split_whitespace()).join(" "));
    insta::assert_snapshot!(Vec::from_iter(lines).join("\n"));
}

#[test]
fn a_job_counts_for_its_time_in_the_period_and_the_parts_add_up() {
    let report = site(&week(), "-S 1970-01-02T00:30 -E 1970-01-05T00:15");
    assert_eq!(report["total"]["jobs"], 4);
    assert_eq!(report["total"]["gib_hours"]["asked"], 8.0 * 2.75);
    assert_eq!(
        each(&each(&report["trend"], "core_hours"), "asked"),
        json!([2.0, 4.0, 4.0, 1.0])
    );
    assert_eq!(
        each(&report["accounts"], "name"),
        json!(["idle", "over", "failing"])
    );
    assert_eq!(each(&report["rules"], "name"), json!(["align"]));
    assert_eq!(
        site(&week(), &format!("{WEEK} -A OVER,failing"))["total"]["jobs"],
        4
    );
}

#[test]
fn list_selects_the_jobs_that_site_counts() {
    let scratch = week();
    let report = site(&scratch, &format!("{WEEK} --margin 0,12.5% --margin 1023M"));
    assert_eq!(each(&report["would_kill"], "job_id"), json!([5, 4]));
    assert_eq!(listed(&scratch, "-s would_kill"), [4, 5]);
    assert_eq!(
        each(&report["margins"], "margin"),
        json!(["0", "12.5%", "1023M"])
    );
    assert_eq!(each(&report["margins"], "jobs"), json!([3, 1, 3]));
    assert_eq!(each(&report["margins"], "warned_jobs"), json!([2, 1, 2]));
    assert_eq!(listed(&scratch, "--margin 0"), [4, 5, 6]);
    assert_eq!(listed(&scratch, "--margin 12.5%"), [5]);
    assert_eq!(listed(&scratch, "-s would-kill --margin 0"), [4, 5]);
    let hint = text(&scratch.run("list --dir records -s over_limit").stderr);
    assert!(hint.contains("-s would_kill"), "{hint}");
}

#[test]
fn a_bad_period_or_margin_is_refused_with_its_cause() {
    for (options, cause) in [
        ("-S 1970-01-09 -E 1970-01-02", "not before --endtime"),
        ("-S now+1day", "in the future"),
        ("--margin lots", "lots"),
        ("--margin 0.05", "such as 5%"),
        (
            "--html missing/page.html",
            "cannot write to missing/page.html",
        ),
    ] {
        let output = week().run(&format!("site --dir records {options}"));
        assert!(
            !output.status.success() && text(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
}

/// The records are the site's, and Slurm has five nodes of 8 CPUs and 16 GiB.
fn in_cluster(records: impl IntoIterator<Item = Record>) -> Scratch {
    let scratch = archive(records);
    std::os::unix::fs::symlink("../records", scratch.path("site/dir")).unwrap();
    fs::write(scratch.path("site/slurm.conf"), "ClusterName=hive\n").unwrap();
    scratch.stand_in(
        "sinfo",
        r#"for n in 1 2 3 4 5 5; do echo "n$n|8|16384|idle"; done"#,
    );
    scratch
}

#[test]
fn nodes_that_fall_short_are_named() {
    let on = |id, node: &str| Record {
        node: node.into(),
        ..of_account("a", job(id, "a", 1))
    };
    let scratch = in_cluster([
        on(1, "n1"),
        Record {
            complete: false,
            ..on(2, "n1")
        },
        Record {
            complete: false,
            ..on(3, "n2")
        },
        Record {
            cgroup: None,
            ..on(4, "n3")
        },
        on(9, "n4"),
    ]);
    let unsure = site(&scratch, WEEK);
    assert_eq!(
        each(&unsure["nodes"], "problem"),
        json!([null, "only_incomplete", "no_cgroup", "silent", "silent"])
    );
    assert!(
        unsure["notes"][0]
            .as_str()
            .unwrap()
            .contains("may have had no job")
    );
    scratch.stand_in(
        "sacct",
        "echo 'COMPLETED|5|n[3-4]'; echo 'FAILED|1|n4'; echo 'RUNNING|3|n5'",
    );
    let nodes = &site(&scratch, WEEK)["nodes"];
    assert_eq!(
        [&nodes[3]["jobs_run"], &nodes[4]["problem"]],
        [&json!(2), &json!("no_jobs")]
    );
    assert!(
        shown(&scratch, &format!("site {WEEK}"))
            .contains("n4    idle   delivered nothing, and ran 2 jobs")
    );
    assert_eq!(
        site(&scratch, &format!("{WEEK} -A a"))["nodes"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
}

#[test]
fn a_running_job_is_in_a_period_that_began_after_its_last_delivery() {
    let writer = Writer {
        pid_space: "elsewhere".into(),
        expires_ms: u64::MAX,
        ..Writer::default()
    };
    let scratch = in_cluster([Record {
        outcome: Outcome::Running,
        writer: Some(writer),
        started_ms: steptally_linux::clock::unix_ms() - 4_200_000,
        ..of_account("a", job(1, "runs", 1))
    }]);
    scratch.json("index --dir records --index own/index");
    for options in [
        "-S now-1minute --no-index",
        "-S now-1minute --index own/index",
    ] {
        assert_eq!(listed(&scratch, options), [1]);
        assert_eq!(site(&scratch, options)["nodes"][0]["problem"], json!(null));
    }
}

#[test]
fn a_forged_record_changes_no_total() {
    let scratch = in_cluster([of_account("a", job(1, "a", 1))]);
    let honest = site(&scratch, WEEK);
    let forgeries: [fn(&mut Record); 7] = [
        |it| it.memory.limit_bytes = Some(u64::MAX),
        |it| it.memory = job(1, "", 1000).memory,
        |it| it.job.cpus = Some(1000),
        |it| it.cpu.user_seconds = 1e300,
        |it| it.cpu.user_seconds = -1e9,
        |it| it.elapsed_seconds = 1e300,
        |it| it.events = warned(job(1, "", 1 << 30)).events,
    ];
    for (id, forge) in (2..).zip(forgeries) {
        let mut record = of_account("a", job(id, "forged", 1));
        forge(&mut record);
        (record.job_memory, record.started_ms) = (record.memory, job(2, "", 0).started_ms);
        store(&scratch, &record);
    }
    let report = site(&scratch, WEEK);
    assert_eq!(
        each(&report["left_out"], "job_id"),
        json!([2, 3, 4, 5, 6, 7, 8])
    );
    for part in [
        "total",
        "users",
        "accounts",
        "partitions",
        "trend",
        "margins",
        "nodes",
    ] {
        assert_eq!(report[part], honest[part], "{part}");
    }
    // `list` does not ask what the cluster has, and adds up no warning and no CPU time beyond the allocation.
    let groups = scratch.json("list --dir records -g account")["groups"].take();
    assert_eq!(
        [&groups[0]["jobs"], &groups[0]["allocated_gib_hours"]],
        [&json!(5), &json!(40.0)]
    );
}

#[test]
fn a_forgery_within_the_bounds_changes_no_other_users_row_or_rank() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: needs root");
    }
    let of = |uid, mut record: Record| {
        record.job.uid = uid;
        of_account("a", record)
    };
    // One could give back only memory, and the other only CPUs.
    let mut busy = job(1, "a", 1);
    (busy.job.cpus, busy.cpus) = (Some(1), Some(1));
    let scratch = in_cluster([of(61_001, busy), of(61_002, job(2, "b", 8))]);
    let honest = site(&scratch, WEEK);
    for id in 10..40 {
        let mut forged = Record {
            node: format!("made-up{id}"),
            started_ms: job(3, "", 0).started_ms,
            ..job(id, "c", 8)
        };
        (forged.job.cpus, forged.cpu.user_seconds) = (Some(16), 16.0 * 3600.0);
        store(
            &scratch,
            &of(
                61_003,
                Record {
                    outcome: Outcome::Failed,
                    ..forged
                },
            ),
        );
    }
    let report = site(&scratch, WEEK);
    assert_eq!(each(&report["users"], "jobs"), json!([1, 1, 30]));
    assert_eq!(
        report["users"].as_array().unwrap()[..2],
        honest["users"].as_array().unwrap()[..]
    );
    assert_eq!(report["nodes"], honest["nodes"]);
    store(
        &scratch,
        &of(
            61_003,
            Record {
                started_ms: job(5, "", 0).started_ms,
                ..job(1, "same id", 1)
            },
        ),
    );
    assert_eq!(shown(&scratch, "list 1 -a -nPo uid"), "61001\n61003\n");
}

#[test]
fn the_page_draws_each_bar_and_keeps_names_as_text() {
    const NAME: &str =
        r#""><img class=own src=x width=9 height=9><script>document.write(1)</script>"#;
    let scratch = week();
    store(&scratch, &of_account(NAME, warned(job(7, NAME, 9))));
    let page = |period| shown(&scratch, &format!("site {period} --html /dev/stdout"));
    assert!(!page(WEEK).contains("<img") && page(WEEK).contains("img class=own"));
    // For memory and for CPUs: each interval that had a job, and the one user.
    let pages = [
        (page(WEEK), 2 * (7 + 1)),
        (page("-S 1970-01-02 -E 1970-01-03T12:00"), 2 * (2 + 1)),
        (page("-S 1971-01-01"), 0),
    ];
    browser::expect_layout(&pages, ".stack .own, img");
}
