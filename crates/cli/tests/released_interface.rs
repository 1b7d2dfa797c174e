//! What 0.1.0 offered keeps working. An addition passes; a removal or a change of type fails.
//!
//! The lists in `released/0.1.0/` were made from that release's program and sources. Never edit them.

mod common;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::records::{archive, job};
use common::{Scratch, files_under, text};
use serde_json::Value;
use steptally_linux::signal::WarningSignal;
use steptally_slurm::options::{Options, Summary};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/0.1.0");
const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The lines of a list, without comments.
fn released(name: &str) -> Vec<String> {
    let list = fs::read_to_string(Path::new(RELEASED).join(name)).unwrap();
    let lines = list
        .lines()
        .filter(|it| !it.is_empty() && !it.starts_with('#'));
    let lines: Vec<String> = lines.map(String::from).collect();
    assert!(!lines.is_empty(), "{name}");
    lines
}

/// Splits `name = one two`.
fn name_and_values(line: &str) -> (&str, Vec<&str>) {
    let (name, values) = line.split_once(" = ").unwrap_or((line, ""));
    (name, values.split_whitespace().collect())
}

#[test]
fn every_command_takes_its_released_flags_and_values() {
    let scratch = Scratch::new();
    for line in released("flags.txt") {
        let (names, values) = name_and_values(&line);
        let (command, flags) = names.split_once(' ').unwrap_or((names, ""));
        let flags: Vec<&str> = flags.split_whitespace().collect();
        let mut words = Vec::new();
        for flag in &flags {
            words.extend(values.iter().map(|value| format!("{flag}={value}")));
        }
        if words.is_empty() {
            words.extend(flags.iter().chain(&values).map(|it| it.to_string()));
        }
        for word in words {
            // What comes before --help is parsed, and nothing is run.
            let output = scratch.run(&format!("{command} {word} --help"));
            let help = text(&output.stdout);
            assert!(help.contains("Usage:"), "{command} {word}: {output:?}");
            if let [short, long, ..] = flags[..] {
                assert!(help.contains(&format!("{short}, {long}")), "{line}");
            }
        }
    }
    for flag in ["-V", "--version"] {
        assert!(text(&scratch.run(flag).stdout).starts_with("steptally "));
    }
}

#[test]
fn the_released_variables_choose_the_folder_and_the_log_level() {
    for (variable, folder) in [
        ("STEPTALLY_DIR", "chosen"),
        ("XDG_STATE_HOME", "chosen/steptally"),
        ("HOME", "chosen/.local/state/steptally"),
    ] {
        let scratch = Scratch::new();
        let mut run = scratch.shell("steptally run -- true");
        let output = run.env(variable, scratch.path("chosen")).output().unwrap();
        assert!(output.status.success(), "{variable}: {output:?}");
        let listing = scratch.json(&format!("list --dir {folder}"));
        assert_eq!(listing["jobs"][0]["name"], "true", "{variable}");
    }
    for (level, is_silent) in [("off", true), ("warn", false)] {
        let scratch = Scratch::new();
        let mut report = scratch.command("report 1 --dir absent");
        let output = report.env("STEPTALLY_LOG", level).output().unwrap();
        assert_eq!(output.stderr.is_empty(), is_silent, "{output:?}");
    }
}

#[test]
fn the_plugstack_line_takes_its_released_options_and_values() {
    for line in released("plugstack.txt") {
        let (key, values) = name_and_values(&line);
        for value in values {
            let problems = Options::parse(&[format!("{key}={value}")]).problems;
            assert!(problems.is_empty(), "{problems:?}");
        }
    }
}

/// Only Slurm can load the plugin, so the names are looked for in its source.
#[test]
fn the_plugin_offers_its_released_options_and_variables() {
    let files = files_under(&Path::new(WORKSPACE).join("src"));
    let source = String::from_iter(files.iter().map(|it| fs::read_to_string(it).unwrap()));
    let names = |name: &str| source.contains(&format!("c\"{name}\""));
    for line in released("tally.txt") {
        let (option, values) = name_and_values(&line);
        assert!(names(option), "--{option}");
        for value in values {
            let is_taken = match option {
                "tally-summary" => value.parse::<Summary>().is_ok(),
                "tally-signal" => value.parse::<WarningSignal>().is_ok(),
                _ => panic!("no parser is known for --{option}"),
            };
            assert!(is_taken, "--{option}={value}");
        }
    }
    for variable in ["STEPTALLY_RECORD", "SLURM_STEPTALLY_LEAD"] {
        assert!(names(variable), "{variable}");
    }
}

#[test]
fn the_c_header_keeps_its_released_functions_and_layouts() {
    let output = Command::new("cc")
        .args(["-std=c11", "-fsyntax-only", "-I"])
        .arg(Path::new(WORKSPACE).join("include"))
        .arg(PathBuf::from(RELEASED).join("api.c"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// A schema's type as the lists spell it: `uint64 | null`, `[Task]`.
fn type_of(schema: &Value) -> String {
    if let Some(path) = schema["$ref"].as_str() {
        return path.trim_start_matches("#/$defs/").to_owned();
    }
    let kinds = items(&schema["type"]).chain([&schema["type"]]);
    let kinds = kinds.filter_map(Value::as_str).map(|kind| match kind {
        "array" => format!("[{}]", type_of(&schema["items"])),
        "integer" | "number" => schema["format"].as_str().unwrap_or(kind).to_owned(),
        _ => kind.to_owned(),
    });
    Vec::from_iter(items(&schema["anyOf"]).map(type_of).chain(kinds)).join(" | ")
}

/// Adds each line of a list that this definition satisfies.
fn describe(name: &str, schema: &Value, lines: &mut BTreeSet<String>) {
    let words = items(&schema["enum"]).chain([&schema["const"]]);
    lines.extend(words.filter_map(|it| Some(format!("{name} = {}", it.as_str()?))));
    for (field, property) in entries(&schema["properties"]) {
        lines.insert(format!("{name}.{field}?: {}", type_of(property)));
        if items(&schema["required"]).any(|it| it == field) {
            lines.insert(format!("{name}.{field}: {}", type_of(property)));
        }
    }
    for variant in items(&schema["oneOf"]).chain(items(&schema["anyOf"])) {
        match variant["properties"]["kind"]["const"].as_str() {
            Some(kind) => describe(&format!("{name}({kind})"), variant, lines),
            None => describe(name, variant, lines),
        }
    }
}

#[test]
fn every_schema_keeps_its_released_definitions_fields_and_types() {
    let scratch = Scratch::new();
    for document in ["record", "report", "explain", "advise", "list", "doctor"] {
        let printed = scratch.run(&format!("schema {document}")).stdout;
        let schema: Value = serde_json::from_slice(&printed).unwrap();
        let mut present = BTreeSet::new();
        describe(schema["title"].as_str().unwrap(), &schema, &mut present);
        entries(&schema["$defs"]).for_each(|(name, it)| describe(name, it, &mut present));
        let mut lost = released(&format!("json/{document}.txt"));
        lost.retain(|it| !present.contains(it));
        assert!(lost.is_empty(), "{document} has lost {lost:#?}");
    }
}

#[test]
fn the_commands_with_no_schema_of_their_own_keep_their_fields() {
    let scratch = archive([job(1, "typed", 1)]);
    let pruned = scratch.json("prune --older-than 9d --dry-run --dir records");
    for line in released("json/prune.txt") {
        let is_kept = match line.split_once(": ").unwrap() {
            (field, "boolean") => pruned[field].is_boolean(),
            (field, _) => pruned[field].is_u64(),
        };
        assert!(is_kept, "{line} in {pruned}");
    }

    // `top` and `run` print a report.
    let output = scratch
        .shell("steptally run --json run.json -- true")
        .output();
    assert!(output.unwrap().status.success());
    let run = serde_json::from_slice(&fs::read(scratch.path("run.json")).unwrap()).unwrap();
    for report in [scratch.json("top 1 --dir records"), run] {
        let lines = released("json/report.txt");
        let fields = lines
            .iter()
            .filter_map(|it| it.strip_prefix("Report.")?.split(':').next());
        for field in fields.filter(|it| !it.ends_with('?')) {
            assert!(report.get(field).is_some(), "{field} is not in {report}");
        }
    }
}
