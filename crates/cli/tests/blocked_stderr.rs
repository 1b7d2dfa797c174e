//! `steptally run` while nobody reads its stderr.

mod common;

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use common::{Scratch, files_under, text};
use serde_json::Value;

/// Fills stderr to the brim, and then holds about 60 MB for good.
const COMMAND: &str = "dd if=/dev/zero of=/dev/fd/3 bs=4096 oflag=nonblock 3>&2 2>/dev/null
    x=$(head -c 60000000 /dev/zero | tr '\\0' x); mkfifo fifo; read -r y <>fifo";

#[test]
fn the_result_is_stored_first_and_the_verdict_still_comes_before_the_summary() {
    let scratch = Scratch::new();
    fs::write(scratch.path("command"), COMMAND).unwrap();
    let run = scratch
        .shell("exec steptally run --mem 30M --dir records --json result -- sh command")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let started = Instant::now();
    let result = loop {
        let written = fs::read(scratch.path("result")).unwrap_or_default();
        let result = serde_json::from_slice::<Value>(&written).ok();
        if result.is_some() || started.elapsed() > Duration::from_secs(60) {
            break result;
        }
        std::thread::sleep(Duration::from_millis(10));
    };
    let stored = files_under(&scratch.path("records")).into_iter();
    let stored: String = stored
        .filter_map(|it| fs::read_to_string(it).ok())
        .collect();
    let said = text(&run.wait_with_output().unwrap().stderr).replace('\0', "");

    assert_eq!(result.expect(&said)["outcome"], "over_limit", "{said}");
    assert!(stored.contains(r#""outcome":"over_limit""#), "{stored}");
    let places = |words| said.match_indices(words).map(|it| it.0).collect::<Vec<_>>();
    let (verdicts, summaries) = (places("limit of 30 MiB"), places("peak memory"));
    assert!(
        verdicts.len() == 1 && summaries.len() == 1 && verdicts < summaries,
        "{said}"
    );
}
