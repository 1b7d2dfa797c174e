//! The lines that follow the options in every form of advice.

use steptally_core::advice::Advice;

use crate::print::sentence;

pub fn retries(advice: &Advice) -> impl Iterator<Item = String> {
    let retries = advice.attempts.iter().enumerate().skip(1);
    retries.map(|(at, it)| format!("Retry {at}: {}", it.options().join(" ")))
}

/// Why the figures are what they are, and what to beware of.
pub fn remarks(advice: &Advice) -> impl Iterator<Item = String> {
    let findings = advice.further_findings().map(|it| format!("Found: {it}."));
    (advice.reasons.iter().map(|it| sentence(it)))
        .chain(findings)
        .chain(advice.warnings.iter().map(|it| format!("Warning: {it}.")))
        .chain(
            advice
                .admin_line
                .iter()
                .map(|it| format!("For your admin: {it}")),
        )
}
