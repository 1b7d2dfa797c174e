//! Workflows' jobs, rule by rule: lists, reports, advice and profiles.

mod common;

use std::fs;

use common::records::{archive, job, listed, shown};
use common::{Scratch, text};
use serde_json::{Value, json};
use steptally_core::name::escape;
use steptally_core::record::{MemoryRequest, MemoryUnit, Outcome, Record, Request};
use steptally_core::units::{GIB, MIB};

const ALWAYS: &str = "-S 1970-01-01";

/// It asked for what [`job`] has.
fn commented(job_id: u64, name: &str, comment: &str, gib: u64) -> Record {
    let request = Request {
        is_as_made: true,
        memory: Some(MemoryRequest {
            per: MemoryUnit::Node,
            bytes: 8 * GIB,
        }),
        cpus_per_task: Some(4),
        time_seconds: Some(36000),
        comment: Some(escape(comment.as_bytes())).filter(|it| !it.is_empty()),
        ..Request::default()
    };
    Record {
        request: Some(request),
        ..job(job_id, &escape(name.as_bytes()), gib)
    }
}

/// Two runs of Snakemake, one of Nextflow, and a job of neither.
fn workflows() -> Scratch {
    let failed = |record| Record {
        outcome: Outcome::Failed,
        ..record
    };
    let nextflows = |job_id, name| {
        let mut record = commented(job_id, name, "", 2);
        record.job.submitter = Some("login-7-9".into());
        record
    };
    archive([
        nextflows(1, "nf-RNA_STAR_(s1)"),
        nextflows(2, "nf-RNA_STAR_(s2)"),
        commented(3, "first", "rule_trim_wildcards_a", 1),
        commented(4, "first", "rule_bwa_mem_wildcards_a", 5),
        commented(5, "second", "rule_trim_wildcards_b", 1),
        commented(6, "second", "rule_trim_wildcards_c", 2),
        commented(7, "second", "rule_bwa_mem_wildcards_b", 6),
        failed(commented(8, "second", "rule_call_wildcards_b", 1)),
        commented(9, "second", "rule_qc", 1),
        commented(10, "wf-sort.1", "", 1),
    ])
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|it| it[field].clone())
        .collect()
}

fn refusal(scratch: &Scratch, words: &str) -> String {
    let output = scratch.run(&format!("{words} --dir records"));
    assert!(
        !output.status.success() && output.stdout.is_empty(),
        "{words}: {output:?}"
    );
    text(&output.stderr)
}

#[test]
fn a_list_is_grouped_by_rule_and_limited_to_a_run() {
    let scratch = workflows();
    let groups = |options: &str| {
        let groups = scratch.json(&format!("list --dir records -g {options}"))["groups"].take();
        json!([column(&groups, "group"), column(&groups, "jobs")])
    };
    assert_eq!(
        groups("rule"),
        json!([
            ["trim", "RNA_STAR", "", "call", "qc", "bwa_mem"],
            [3, 2, 1, 1, 1, 2]
        ])
    );
    assert_eq!(
        groups("rule --workflow first"),
        json!([["trim", "bwa_mem"], [1, 1]])
    );
    assert_eq!(
        groups("workflow --workflow all"),
        json!([["login-7-9", "first", "second"], [2, 2, 5]])
    );
    assert_eq!(listed(&scratch, "--workflow 2,first"), [1, 2, 3, 4]);
    assert_eq!(
        shown(&scratch, "list 4 -nP -o rule,workflow"),
        "bwa_mem|first\n"
    );
    assert!(
        refusal(&scratch, "list --workflow third")
            .contains("The latest are second, first, login-7-9")
    );
}

#[test]
fn a_user_or_the_site_gives_the_pattern_of_another_manager() {
    let scratch = workflows();
    let rule = |options: &str| {
        scratch.json(format!("list 10 --dir records {options}").trim())["jobs"][0]["rule"].take()
    };
    assert_eq!(
        (rule(""), rule("--pattern ^wf-([a-z]+)")),
        (Value::Null, json!("sort"))
    );
    let conf = scratch.path("site/plugstack.conf");
    let line = fs::read_to_string(&conf).unwrap();
    fs::write(&conf, format!("{line} rule_pattern=^(?<rule>wf)-\r\n")).unwrap();
    assert_eq!(rule(""), "wf");
    fs::write(&conf, format!("{line} rule_pattern=^wf-(")).unwrap();
    let output = scratch.run("list -g rule --dir records");
    assert!(output.status.success() && text(&output.stderr).contains("ignoring rule_pattern="));
    assert!(refusal(&scratch, "list --pattern wf-*").contains("in brackets"));
}

#[test]
fn a_report_shows_the_last_run_rule_by_rule() {
    let scratch = workflows();
    insta::assert_snapshot!(shown(&scratch, "report --group-by rule"));
    let report = scratch.json("report --dir records --workflow 3");
    assert_eq!(
        column(&report["rules"], "wasted_gib_hours"),
        json!([7.0, 3.0])
    );
    let page = shown(&scratch, "report --group-by rule --html /dev/stdout");
    assert!(page.contains("1 GiB to 2 GiB of 8 GiB") && page.contains("call: 1 failed (job 8)"));
}

#[test]
fn each_rule_gets_its_own_advice_or_the_reason_for_none() {
    let scratch = workflows();
    insta::assert_snapshot!(shown(
        &scratch,
        &format!("advise -g rule --retries 1 {ALWAYS}")
    ));
    let rules = |options: &str| {
        let advice = scratch.json(&format!("advise --dir records {options} {ALWAYS}"));
        column(&advice["rules"], "mem_bytes")
    };
    let [one, two, six] = [1200, 2300, 6800].map(|it| it * MIB);
    assert_eq!(rules("-g rule"), json!([two, two, six, null, null]));
    assert_eq!(
        rules("--workflow last --min-runs 1"),
        json!([two, six, null, one])
    );
}

#[test]
fn rules_under_one_name_get_no_common_options() {
    let scratch = workflows();
    let words = shown(&scratch, &format!("advise --name second {ALWAYS}"));
    assert!(
        words.starts_with("Warning: these jobs are of 4 different rules (bwa_mem, call, qc, trim)")
    );
    assert!(
        words.contains("trim: --mem=2300M") && !words.contains("#SBATCH"),
        "{words}"
    );
    let advice = scratch.json("advise 5 6 7 --dir records");
    assert_eq!(
        (&advice["options"], &advice["mem_bytes"]),
        (&json!([]), &json!(6800 * MIB))
    );
    assert_eq!(column(&advice["rules"], "rule"), json!(["trim", "bwa_mem"]));
    assert!(refusal(&scratch, "advise 6 7 --script /dev/null").contains("2 different rules"));
}

#[test]
fn jobs_of_no_workflow_get_retries_too() {
    let scratch = archive((1..=30).map(|it| job(it, "sweep", if it % 10 == 5 { 7 } else { 1 })));
    let advice = scratch.json(&format!(
        "advise --name sweep --retries 2 --dir records {ALWAYS}"
    ));
    let attempts = advice["mem_attempts_bytes"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(attempts.iter().map(|it| it.as_u64().unwrap() / GIB)),
        [1, 7, 23]
    );
    assert_eq!(advice["replay"]["retried_jobs"], json!(["5", "15", "25"]));
    assert!(
        refusal(&scratch, &format!("advise -g rule {ALWAYS}"))
            .contains("found 30 jobs, but none with a rule")
    );
    assert!(refusal(&scratch, "advise --retries 11").contains("from 0 to 10"));
    assert!(refusal(&scratch, "advise --retries 1 --retry-share 0.05").contains("such as 5%"));
}

#[test]
fn a_profile_has_the_rules_of_its_own_manager() {
    let scratch = workflows();
    for format in ["snakemake", "nextflow"] {
        insta::assert_snapshot!(
            format,
            shown(
                &scratch,
                &format!("advise --format {format} --retries 2 {ALWAYS}")
            )
        );
    }
    let why = refusal(&scratch, "advise 8 9 --format snakemake");
    assert!(
        why.contains("no run has finished: job 8 failed")
            && why.contains("only one finished run, job 9"),
        "{why}"
    );
}

/// `scripts/test-workflows` has Snakemake and Groovy read such names.
#[test]
fn names_stay_text() {
    let name = "<b>'\"$x\\u000a\n\u{1b}é\u{ffff}";
    let scratch = archive((1..=4).map(|it| match it {
        1 | 2 => commented(it, name, &format!("rule_{name}"), 1),
        _ => commented(it, &format!("nf-{name}_({it})"), "", 1),
    }));
    for (format, line) in [
        ("snakemake", r#"  "<b>'\"$x\\u000a\x0a\x1b\xe9\uffff":"#),
        (
            "nextflow",
            r"    withName: '\\x3cb\\x3e\\x27\\x22\\x24x\\x5cu000a\\x0a\\x1bé\\x{ffff}' {",
        ),
    ] {
        let file = shown(&scratch, &format!("advise --format {format} {ALWAYS}"));
        let (own, others): (Vec<&str>, _) = file
            .lines()
            .partition(|it| it.contains("u000a") && !it.starts_with(['#', '/']));
        assert_eq!(own[0], line);
        assert!(
            others.iter().all(|it| it.is_ascii() && !it.contains('\\')),
            "{file}"
        );
    }
    assert!(!shown(&scratch, "report --workflow all --html /dev/stdout").contains("<b>"));
    for view in [
        "report --workflow all",
        "list -g rule",
        "list -g workflow",
        "advise 1 2 3 4 -g rule",
    ] {
        assert!(!shown(&scratch, view).contains('\u{1b}'), "{view}");
    }
}

#[test]
fn a_group_of_rules_is_pointed_out() {
    let id = "aaa189a4-d8f4-4a11-a413-f847cb5ca92d";
    let comments = [
        "rule_g_a_b",
        "rule_g_a_b",
        "rule_c_wildcards_1",
        "rule_c_wildcards_2",
    ];
    let scratch = archive(
        (1..)
            .zip(comments)
            .map(|(job_id, it)| commented(job_id, id, it, 1)),
    );
    let output = scratch.run("advise --workflow aaa --format snakemake --dir records");
    assert!(text(&output.stdout).contains("Warning: this may be a group"));
    assert!(text(&output.stderr).contains("have warnings for g_a_b."));
}
