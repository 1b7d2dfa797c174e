//! The result of one of `doctor`'s checks.

use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::name::printable;

use crate::terminal::{Style, paint, wrap};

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
        const INDENT: &str = "         ";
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
