//! What a mail says: how the job ended, its summary, the findings and the advice.

use steptally_core::advice::{Advice, Run};
use steptally_core::record::{Job, Outcome};
use steptally_core::report::Report;
use steptally_core::view::{self, Verdict};

use crate::lookup::Kind;
use crate::print::sentence;
use crate::show::group::Group;
use crate::show::{facts, group_text};

/// A large job may die the same way on every node.
const MOST_VERDICTS: usize = 3;

pub type Sections = Vec<Vec<Line>>;

pub enum Line {
    Prose(String),
    /// A row of a table, or text to be pasted.
    Unbroken(String),
}

/// What is kept of the members of a group, which are read one at a time.
#[derive(Default)]
pub struct MemberSections {
    components: Sections,
    tasks: Vec<Run>,
}

impl MemberSections {
    pub fn add(&mut self, kind: Kind, report: &Report) {
        match kind {
            Kind::Array => self.tasks.push(Run::of(report)),
            Kind::Heterogeneous => self.components.extend(of_job(report)),
        }
    }
}

pub fn of_job(report: &Report) -> Sections {
    let (summary, id) = (view::summary(report), view::job_label(&report.job));
    let advice = Advice::of(&[Run::of(report)]).unwrap_or_default();
    let findings = advice.findings.iter().map(|it| &it.message);
    let findings = sentences(findings.filter(|it| !summary.contains(it)));
    let mut sections = causes(report);
    sections.extend([sentences(&summary), findings, advised(&advice)]);
    sections.push(vec![Line::Prose(format!(
        "For more: steptally report {id}, or explain, or advise."
    ))]);
    sections
}

/// `one` is any of the members.
pub fn of_group(group: &Group, one: &Job, each: MemberSections) -> Sections {
    let table = |lines: Vec<String>| Vec::from_iter(lines.into_iter().map(Line::Unbroken));
    let mut sections = vec![
        vec![Line::Prose(group_text::title(group, one))],
        table(group_text::spreads(group).lines()),
        table(group_text::members(group).lines()),
    ];
    sections.extend(each.components);
    if group.kind == Kind::Array {
        sections.extend(group_text::rerun(group).map(|(words, command)| {
            vec![Line::Prose(words), Line::Unbroken(format!("  {command}"))]
        }));
        sections.extend(group.examples.values().flat_map(causes));
        let advice = Advice::of(&each.tasks).unwrap_or_default();
        sections.push(sentences(advice.findings.iter().map(|it| &it.message)));
        sections.push(advised(&advice));
        let pointer = group_text::pointer(group, one, "report").join(" ");
        sections.push(vec![Line::Prose(pointer)]);
    }
    sections
}

/// The title, and why the job ended as it did.
fn causes(report: &Report) -> Sections {
    let verdict = |it: &Verdict| {
        let advice = format!("what to do: {}", it.advice);
        sentences(
            [&it.headline]
                .into_iter()
                .chain(&it.details)
                .chain([&advice]),
        )
    };
    let mut sections = vec![vec![Line::Prose(facts::title(report))]];
    sections.extend(
        view::verdicts(report)
            .iter()
            .take(MOST_VERDICTS)
            .map(verdict),
    );
    if report.outcome != Outcome::Completed {
        sections.push(sentences(&view::ending(report)));
    }
    sections
}

/// Nothing, unless a change is worth making.
fn advised(advice: &Advice) -> Vec<Line> {
    if advice.worthwhile_options.is_empty() {
        return Vec::new();
    }
    let mut lines = vec![Line::Prose("Advice for the next run:".into())];
    lines.extend((advice.options.iter()).map(|it| Line::Unbroken(format!("  #SBATCH {it}"))));
    let dropped =
        (!advice.remove.is_empty()).then(|| format!("drop {}", advice.remove.join(" and ")));
    lines.extend(sentences(
        dropped
            .iter()
            .chain(&advice.reasons)
            .chain(&advice.warnings),
    ));
    lines
}

fn sentences<'a>(texts: impl IntoIterator<Item = &'a String>) -> Vec<Line> {
    (texts.into_iter().map(|it| Line::Prose(sentence(it)))).collect()
}
