//! The shape of the whole workspace: no module is on an import cycle, and crates keep to their layers.
//!
//! A module leads to its children, so a child that names an item of its parent is on a cycle.
//! The cure is to move that item to a module of its own.

mod imports;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// Each crate, without `steptally-`, and the others that it may depend on.
const LAYERS: [(&str, &str); 9] = [
    ("core", ""),
    ("accounting", "core"),
    ("slurm", "core"),
    ("linux", "core accounting"),
    ("store", "core accounting linux"),
    ("sampler", "core accounting linux"),
    ("gpu", "core accounting linux"),
    ("plugin", "core accounting linux slurm store sampler"),
    ("cli", "core accounting linux slurm store sampler gpu"),
];

/// Cargo's description of each crate that is shipped, by its name in `LAYERS`.
fn crates() -> BTreeMap<String, Value> {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    let workspace: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let tests = Path::new(text(&workspace["workspace_root"])).join("tests");
    let crates: BTreeMap<_, _> = items(&workspace["packages"])
        .filter(|it| !Path::new(text(&it["manifest_path"])).starts_with(&tests))
        .map(|it| (text(&it["name"]).replace("steptally-", ""), it.clone()))
        .collect();
    assert_eq!(
        BTreeSet::from_iter(crates.keys().map(String::as_str)),
        BTreeSet::from(LAYERS.map(|it| it.0)),
        "each crate needs a row in LAYERS"
    );
    crates
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn forbidden_dependencies<'a>(package: &'a Value, allowed: &str) -> Vec<&'a str> {
    items(&package["dependencies"])
        .filter(|it| it["kind"] != "dev")
        .filter_map(|it| text(&it["name"]).strip_prefix("steptally-"))
        .filter(|name| !allowed.split(' ').any(|it| it == *name))
        .collect()
}

#[test]
fn no_module_is_on_an_import_cycle() {
    let mut cycles = Vec::new();
    for (name, package) in crates() {
        let roots: Vec<_> = items(&package["targets"])
            .filter(|it| ["lib", "cdylib", "bin"].contains(&text(&it["kind"][0])))
            .collect();
        assert!(!roots.is_empty(), "{name} has no library and no program");
        for root in roots {
            let found = imports::cycles(&imports::graph(text(&root["src_path"]).as_ref()));
            cycles.extend(found.iter().map(|it| format!("{name}: {it}")));
        }
    }
    assert!(cycles.is_empty(), "\n{}", cycles.join("\n"));
}

#[test]
fn crates_depend_only_on_the_layers_below_them() {
    let crates = crates();
    for (name, allowed) in LAYERS {
        let forbidden = forbidden_dependencies(&crates[name], allowed);
        assert!(forbidden.is_empty(), "{name} depends on {forbidden:?}");
    }
}

#[test]
fn the_lower_bound_imports_no_other_part_of_the_estimator() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../accounting/src/lib.rs");
    let is_lower = |module: &str| module.starts_with("crate::memory::lower");
    let graph = imports::graph(&root);
    let imported: Vec<_> = (graph.iter().filter(|(from, _)| is_lower(from)))
        .flat_map(|(_, to)| to)
        .collect();
    assert!(
        imported.iter().any(|it| *it == "crate::observation"),
        "{imported:?}"
    );
    let is_allowed = |it: &&String| is_lower(it) || !it.starts_with("crate::memory");
    assert!(imported.iter().all(is_allowed), "{imported:?}");
}

#[test]
fn a_dependency_that_is_not_allowed_is_found() {
    assert_eq!(
        forbidden_dependencies(&crates()["slurm"], "linux"),
        ["core"]
    );
}

#[test]
fn a_cycle_is_found_however_its_path_is_written() {
    const WITH_B: Option<&str> = Some("crate::a::inner -> crate::b -> crate::a::inner");
    const WITH_PARENT: Option<&str> = Some("crate::a::inner -> crate::a -> crate::a::inner");
    for (code, expected) in [
        ("use crate::b::B;", WITH_B),
        ("use crate::{c::{self, C}, b::B as Other};", WITH_B),
        ("use super::super::b;", WITH_B),
        ("fn f() { println!(\"{}\", crate::b::f::<u8>()) }", WITH_B),
        ("#[cfg(test)] use std::fs; use crate::b::*;", WITH_B),
        ("struct S { #[cfg(test)] x: u8, y: crate::b::B }", WITH_B),
        ("use super::Item;", WITH_PARENT),
        ("use super::*;", WITH_PARENT),
        ("use crate::c::C;", None),
        ("#[cfg(test)] mod tests { use crate::b::B; }", None),
        ("#[cfg(test)] impl<A, B> T<A, B> for crate::b::B {}", None),
        ("/// [`crate::b`]\npub(in crate::a) fn f() {}", None),
    ] {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("a")).unwrap();
        for (file, content) in [
            ("lib.rs", "mod a; mod b; mod c {}"),
            ("a/mod.rs", "pub mod inner;"),
            ("a/inner.rs", code),
            ("b.rs", "use crate::a::inner::Inner;"),
        ] {
            fs::write(folder.path().join(file), content).unwrap();
        }
        let cycles = imports::cycles(&imports::graph(&folder.path().join("lib.rs")));
        let found = cycles.iter().find(|it| it.starts_with("crate::a::inner"));
        assert_eq!(found.map(String::as_str), expected, "{code}");
    }
}
