//! Records that releases have written must open, whole, for good. Add to `released/`; never edit it.
//!
//! Each `format-N` folder there is one user's part of a `dir=`, as the plugin wrote it under real Slurm.

mod common;

use std::fs;
use std::path::Path;

use common::{Scratch, files_under, text};
use serde_json::Value;
use steptally_core::record::Record;

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released");

/// A later release may add fields.
fn keeps(read: &Value, stored: &Value) -> bool {
    match (read, stored) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, it)| keeps(&read[name], it))
        }
        (Value::Array(read), Value::Array(stored)) => {
            read.len() == stored.len()
                && read
                    .iter()
                    .zip(stored)
                    .all(|(read, stored)| keeps(read, stored))
        }
        _ => read == stored,
    }
}

#[test]
fn no_field_of_a_released_record_is_lost() {
    let mut files = files_under(RELEASED.as_ref());
    files.retain(|it| {
        it.to_str()
            .unwrap()
            .starts_with(&format!("{RELEASED}/format-"))
    });
    let all: String = files
        .iter()
        .map(|it| fs::read_to_string(it).unwrap())
        .collect();
    assert!(all.lines().count() >= 11);
    for line in all.lines() {
        let again = Record::from_line(line.as_bytes()).unwrap().to_line();
        let [read, stored] = [&again, line].map(|it| serde_json::from_str(it).unwrap());
        assert!(keeps(&read, &stored), "{line}\nbecame\n{again}");
    }
}

#[test]
fn every_view_opens_an_archive_of_format_1() {
    let (scratch, uid) = (Scratch::new(), rustix::process::geteuid().as_raw());
    let source = Path::new(RELEASED).join("format-1");
    for file in files_under(&source) {
        let copy = scratch
            .path(&format!("dir/{uid}"))
            .join(file.strip_prefix(&source).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        // Readers trust only a folder's owner to speak of their jobs.
        let ours = fs::read_to_string(file)
            .unwrap()
            .replace("\"uid\":61234", &format!("\"uid\":{uid}"));
        fs::write(copy, ours).unwrap();
    }
    for view in [
        "report 1",
        "report 2_3",
        "report 3",
        "explain 1",
        "advise 2",
        "top 1 --once",
        "list",
    ] {
        let output = scratch.run(&format!("{view} --dir dir"));
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{view}: {}",
            text(&output.stderr)
        );
    }
    let report = scratch.json("report 1 --dir dir");
    let steps = report["steps"].as_array().unwrap();
    let step = |name: &str| steps.iter().find(|it| it["step"] == name).unwrap();
    assert_eq!(step("0")["nodes"].as_array().unwrap().len(), 2);
    assert_eq!(step("1")["outcome"], "over_limit");
    assert_eq!(step("1")["memory"]["limit_bytes"], 100 << 20);
}
