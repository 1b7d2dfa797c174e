//! What to ask Slurm for next time, from one run or many.

mod attempts;
mod cpus;
mod gpus;
mod memory;
mod memory_need;
mod memory_words;
mod output;
mod replay;
mod run;
mod sizing;
mod time;
mod varied;
mod varied_memory;
mod varied_words;

use self::cpus::Plan;
use self::output::time_option;
pub use self::output::{Advice, Attempt, Settings};
pub use self::replay::Replay;
pub use self::run::Run;
use self::run::{name_runs, telling};
pub use crate::finding::{Code, Finding};
use crate::record::{FORMAT, Margins};
pub use crate::request::{need_on_node, with_margin};
use crate::units::request;

const NO_RETRIES: &str = "no run has finished, so nothing shows what the retries should ask for";

impl Advice {
    /// The advice that these runs give, with the site's margins, or `None` if there are none.
    pub fn of(runs: &[Run]) -> Option<Self> {
        Self::with_settings(runs, &Settings::default())
    }

    /// The change is to the request of the latest run.
    pub fn with_settings(all: &[Run], settings: &Settings) -> Option<Self> {
        match &telling(all, settings)[..] {
            [] => Some(Self::blank(all.len()).withheld(all.last()?, all)),
            runs => Self::blank(all.len()).add_from(runs, settings),
        }
    }

    fn blank(runs: usize) -> Self {
        Self {
            format: FORMAT,
            runs,
            ..Self::default()
        }
    }

    /// `runs` are [`telling`] ones, oldest first.
    fn add_from(mut self, runs: &[&Run], settings: &Settings) -> Option<Self> {
        let latest = *runs.last()?;
        let site = latest.profile.layout.site.margins;
        let settings = Settings {
            margins: Margins {
                memory: settings.margins.memory.or(site.memory),
                time: settings.margins.time.or(site.time),
            },
            ..settings.clone()
        };
        let has_finished = runs.iter().any(|it| it.has_finished());
        if has_finished && settings.has_varied_work() {
            varied::advise(runs, latest, &settings, &mut self)?;
        } else {
            self.add_for_same_work(runs, latest, &settings)?;
            self.mem_attempts_bytes
                .extend(has_finished.then_some(self.mem_bytes));
            self.warnings
                .extend(settings.has_varied_work().then(|| NO_RETRIES.into()));
        }
        if runs.iter().any(|it| it.is_folded) {
            self.warnings.push(format!(
                "too many records to compare them all in {}: this rests on the heaviest node and on \
                 the records that stand out",
                name_runs(runs.iter().copied().filter(|it| it.is_folded))
            ));
        }
        self.add_findings(runs);
        Some(self)
    }

    /// Why these runs of a rule are too few to size it, if they are.
    pub fn lack_of_runs(runs: &[Run], settings: &Settings) -> Option<String> {
        varied_words::lack_of_runs(runs, settings)
    }

    /// The figures as `--mem`, `--cpus-per-task` and, if it is known, `--time`, whatever the job asked
    /// for. The fields `options` and `remove` are the change in the job's own terms.
    pub fn options(&self) -> Vec<String> {
        let mut options = vec![
            format!("--mem={}", request(self.mem_bytes)),
            format!("--cpus-per-task={}", self.cpus_per_task),
        ];
        options.extend(self.time_seconds.map(time_option));
        options
    }

    /// The messages of the findings that no reason or warning has.
    pub fn further_findings(&self) -> impl Iterator<Item = &str> {
        let said = || self.reasons.iter().chain(&self.warnings);
        let messages = self.findings.iter().map(|it| it.message.as_str());
        messages.filter(move |message| !said().any(|it| it.ends_with(message)))
    }

    /// The neediest run decides.
    fn add_for_same_work(
        &mut self,
        runs: &[&Run],
        latest: &Run,
        settings: &Settings,
    ) -> Option<()> {
        let (mut of_cpus, mut of_time) = (Self::default(), Self::default());
        let mut of_gpus = Self::default();
        let gpus = gpus::advise(runs, latest, settings, &mut of_gpus);
        let plan = cpus::advise(runs, latest, gpus, settings, &mut of_cpus);
        self.gpus_per_node = of_gpus.gpus_per_node;
        time::advise(runs, latest, settings, &mut of_time);
        plan.describe(self);
        self.time_seconds = of_time.time_seconds;
        let is_worthwhile = memory::advise(runs, latest, &plan, settings, self)?;
        if is_worthwhile || plan.is_changed {
            self.worthwhile_options =
                [&self.options[..], &of_cpus.options, &of_gpus.options].concat();
        }
        for part in [of_cpus, of_gpus, of_time] {
            self.options.extend(part.options);
            self.worthwhile_options.extend(part.worthwhile_options);
            self.remove.extend(part.remove);
            self.reasons.extend(part.reasons);
            self.warnings.extend(part.warnings);
        }
        Some(())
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
        let layout = &last.profile.layout;
        Plan::with_cpus(layout, layout.cpus_per_task).describe(&mut self);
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
