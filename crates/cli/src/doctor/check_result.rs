//! The result of one of `doctor`'s checks.

use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::name::printable;

use crate::terminal::{Style, paint, wrap};

const INDENT: &str = "         ";
const MOST_NAMES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Level")]
pub enum Severity {
    Ok,
    Warning,
    Fault,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Finding")]
pub struct CheckResult {
    /// A fixed name for what was checked.
    pub check: &'static str,
    pub level: Severity,
    pub message: String,
    pub fix: Option<String>,
}

impl CheckResult {
    pub fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self {
            check,
            level: Severity::Ok,
            message: message.into(),
            fix: None,
        }
    }

    pub fn warning(
        check: &'static str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            level: Severity::Warning,
            fix: Some(fix.into()),
            ..Self::ok(check, message)
        }
    }

    pub fn fault(check: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            level: Severity::Fault,
            ..Self::warning(check, message, fix)
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let label = match self.level {
            Severity::Ok => paint(Style::Green, "ok       "),
            Severity::Warning => paint(Style::Yellow, "warning  "),
            Severity::Fault => paint(Style::Red, "FAULT    "),
        };
        let mut lines = wrap(&label, INDENT, &printable(&self.message));
        let fix = self.fix.iter().map(|it| format!("Fix: {}", printable(it)));
        lines.extend(fix.flat_map(|it| wrap(INDENT, INDENT, &it)));
        lines
    }
}

pub fn unchecked_lines(unchecked: &[String]) -> Vec<String> {
    let lines = unchecked
        .iter()
        .flat_map(|it| wrap("  - ", "    ", &printable(it)));
    ["Not checked:".to_owned()]
        .into_iter()
        .chain(lines)
        .collect()
}

/// Names with commas between. A long list is cut short.
pub fn listed(names: &[String]) -> String {
    match names.len() {
        0 => "none".into(),
        1..=MOST_NAMES => names.join(", "),
        count => format!(
            "{} and {} more",
            names[..MOST_NAMES].join(", "),
            count - MOST_NAMES
        ),
    }
}

/// Words to follow a statement that holds only in these partitions. An empty list stands for all.
pub fn in_partitions(names: &[String]) -> String {
    match names {
        [] => String::new(),
        [name] => format!(" in partition {name}"),
        _ => format!(" in the partitions {}", listed(names)),
    }
}
