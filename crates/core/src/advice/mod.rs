//! What to ask Slurm for next time, from one run or many.

mod cpus;
mod memory;
mod memory_need;
mod memory_words;
mod output;
mod run;
mod time;

pub use self::output::{Advice, Settings};
pub use self::run::Run;
use self::run::{name_runs, telling};
pub use crate::finding::{Code, Finding};
use crate::record::{FORMAT, Margins};
pub use crate::request::{need_on_node, with_margin};
use crate::units::request;

impl Advice {
    /// The advice that these runs give, with the site's margins, or `None` if there are none.
    pub fn of(runs: &[Run]) -> Option<Self> {
        Self::with_settings(runs, &Settings::default())
    }

    /// The change is to the request of the latest run.
    pub fn with_settings(all: &[Run], settings: &Settings) -> Option<Self> {
        let runs = telling(all);
        let mut advice = Self {
            format: FORMAT,
            runs: all.len(),
            ..Self::default()
        };
        let Some(latest) = runs.iter().copied().max_by_key(|it| it.started_ms) else {
            return Some(advice.withheld(all.last()?, all));
        };
        let site = latest.profile.layout.site.margins;
        let settings = Settings {
            margins: Margins {
                memory: settings.margins.memory.or(site.memory),
                time: settings.margins.time.or(site.time),
            },
            ..settings.clone()
        };
        let (mut of_cpus, mut of_time) = (Self::default(), Self::default());
        let plan = cpus::advise(&runs, latest, &settings, &mut of_cpus);
        time::advise(&runs, latest, &settings, &mut of_time);
        (advice.cpus_per_task, advice.time_seconds) = (plan.cpus_per_task, of_time.time_seconds);
        let is_worthwhile = memory::advise(&runs, latest, &plan, &settings, &mut advice)?;
        if is_worthwhile || plan.is_changed {
            advice.worthwhile_options = [&advice.options[..], &of_cpus.options].concat();
        }
        for part in [of_cpus, of_time] {
            advice.options.extend(part.options);
            advice.worthwhile_options.extend(part.worthwhile_options);
            advice.remove.extend(part.remove);
            advice.reasons.extend(part.reasons);
            advice.warnings.extend(part.warnings);
        }
        if runs.iter().any(|it| it.is_folded) {
            advice.warnings.push(format!(
                "too many records to compare them all in {}: this rests on the heaviest node and on \
                 the records that stand out",
                name_runs(runs.iter().copied().filter(|it| it.is_folded))
            ));
        }
        advice.add_findings(&runs);
        Some(advice)
    }

    /// The figures as `--mem`, `--cpus-per-task` and, if it is known, `--time`, whatever the job asked
    /// for. The fields `options` and `remove` are the change in the job's own terms.
    pub fn options(&self) -> Vec<String> {
        let mut options = vec![
            format!("--mem={}", request(self.mem_bytes)),
            format!("--cpus-per-task={}", self.cpus_per_task),
        ];
        options.extend(self.time_seconds.map(time::option));
        options
    }

    /// The messages of the findings that no reason or warning has.
    pub fn further_findings(&self) -> impl Iterator<Item = &str> {
        let said = || self.reasons.iter().chain(&self.warnings);
        let messages = self.findings.iter().map(|it| it.message.as_str());
        messages.filter(move |message| !said().any(|it| it.ends_with(message)))
    }

    /// The figures are then the request as it stands.
    fn withheld(mut self, last: &Run, all: &[Run]) -> Self {
        self.mem_bytes = last
            .memory
            .limit_bytes
            .filter(|it| *it > 0)
            .unwrap_or(with_margin(last.memory.full.node_bytes));
        self.need_bytes = last.memory.full.node_bytes;
        self.is_at_least = true;
        self.cpus_per_task = last.profile.layout.cpus_per_task;
        self.reasons.push(format!(
            "no advice: {} {}, so nothing shows what a run needs",
            name_runs(all.iter()),
            match (
                all.iter().all(|it| it.has_steps),
                all.iter().any(|it| it.has_steps)
            ) {
                (true, _) => "failed within seconds",
                (_, true) => "failed within seconds or had no step on record",
                _ => "had no step on record",
            }
        ));
        self.add_findings(&[last]);
        self
    }

    /// One of each code, from the latest run that has it.
    fn add_findings(&mut self, runs: &[&Run]) {
        for run in runs.iter().rev() {
            for Finding { code, message } in &run.findings {
                if self.findings.iter().all(|it| it.code != *code) {
                    let message = match self.runs {
                        1 => message.clone(),
                        _ => format!("job {}: {message}", run.label),
                    };
                    if *code == Code::SelfSizedHeap {
                        self.warnings.push(message.clone());
                    }
                    self.findings.push(Finding {
                        code: *code,
                        message,
                    });
                }
            }
        }
    }
}
