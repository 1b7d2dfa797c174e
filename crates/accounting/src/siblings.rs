//! What a step tells the job's other steps on its node, and what it makes of their answers.

use serde::{Deserialize, Serialize};
use steptally_core::units::SECOND_NS;

use crate::enforceable::EnforceableBytes;
use crate::memory::Interval;
use crate::overlap::{History, Joint, joint_peak};
use crate::steady::LONGEST_POSTPONEMENT_NS;

/// What a step publishes. Steps of one job may run different releases, so its JSON only gains fields.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Publication {
    /// Unique among the job's steps and ranks on the node.
    pub member: String,
    pub step: String,
    pub at_ns: u64,
    level: PublishedLevel,
    history: History,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct PublishedLevel {
    min: EnforceableBytes,
    best: u64,
    max: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sibling {
    /// A dead step still counts towards the job's past peak, but against no limit.
    pub is_live: bool,
    pub publication: Publication,
}

/// The job's other live steps on this node, as they last told us.
#[derive(Debug, Clone, Copy, Default)]
pub struct SiblingTotals {
    pub lower_bound: EnforceableBytes,
    /// When the longest-silent of them took its sample. `None` if there are none.
    pub oldest_ns: Option<u64>,
    /// Whether this step is the one to go when they are over the limit only together.
    pub we_are_largest: bool,
}

/// How much of a step's past its slowest sibling may still need.
pub fn retention_ns(interval_ns: u64) -> u64 {
    (3 * interval_ns).max(LONGEST_POSTPONEMENT_NS) + 2 * SECOND_NS
}

#[derive(Debug, Default)]
pub struct Siblings {
    own: Publication,
    /// A step that is alone publishes nothing. A newcomer wakes it.
    has_siblings: bool,
    published: (u64, EnforceableBytes),
    pub totals: SiblingTotals,
    /// The highest total of all the job's steps.
    pub job_peak: Joint,
    /// The same over those with this step's name, which are the ranks of `steptally run`.
    pub ranks_peak: Joint,
}

impl Siblings {
    pub fn new(member: String, step: String, at_ns: u64, has_siblings: bool) -> Self {
        Self {
            own: Publication {
                member,
                step,
                at_ns,
                ..Publication::default()
            },
            has_siblings,
            ..Self::default()
        }
    }

    /// The next sample is published at once.
    pub fn note_question(&mut self) {
        (self.has_siblings, self.published.0) = (true, 0);
    }

    pub fn note_sample(
        &mut self,
        at_ns: u64,
        interval: &Interval,
        held: EnforceableBytes,
        rss_sum_bytes: u64,
        retention_ns: u64,
    ) {
        let own = &mut self.own;
        own.history
            .push((own.at_ns, at_ns), interval, rss_sum_bytes);
        own.history
            .forget_before(at_ns.saturating_sub(retention_ns));
        own.level = PublishedLevel {
            min: held,
            best: interval.level.best,
            max: interval.level.max,
        };
        own.at_ns = at_ns;
    }

    /// Whether `gap_ns` has passed, or our level has moved by `step_bytes`, since we last published.
    pub fn is_due(&self, gap_ns: u64, step_bytes: u64) -> bool {
        let (at_ns, held) = self.published;
        self.own.at_ns >= at_ns + gap_ns
            || held.get().abs_diff(self.own.level.min.get()) > step_bytes
    }

    /// `None` for a step that is alone.
    pub fn publish(&mut self) -> Option<Publication> {
        self.has_siblings.then(|| {
            self.published = (self.own.at_ns, self.own.level.min);
            self.own.clone()
        })
    }

    pub fn hear(&mut self, others: &[Sibling]) {
        let own = &self.own;
        let live = || {
            others
                .iter()
                .filter(|it| it.is_live)
                .map(|it| &it.publication)
        };
        self.totals = SiblingTotals {
            lower_bound: live().map(|it| it.level.min).sum(),
            oldest_ns: live().map(|it| it.at_ns).min(),
            we_are_largest: live()
                .all(|it| (own.level.min, &own.member) > (it.level.min, &it.member)),
        };
        let all = || others.iter().map(|it| &it.publication).chain([own]);
        self.job_peak = self
            .job_peak
            .higher(joint_peak(all().map(|it| &it.history)));
        if others.iter().any(|it| it.publication.step == own.step) {
            let ranks = all().filter(|it| it.step == own.step).map(|it| &it.history);
            self.ranks_peak = self.ranks_peak.higher(joint_peak(ranks));
        }
    }
}

#[cfg(test)]
mod tests {
    use steptally_core::bounds::Bounds;

    use super::*;

    /// A step whose best figure is `bytes`, of which `proven_bytes` are enforceable.
    fn holding(step: &str, bytes: u64, proven_bytes: u64) -> Siblings {
        let mut siblings = Siblings::new(step.into(), step.into(), 0, true);
        let level = Bounds::exact(bytes);
        let interval = Interval {
            level,
            held: level,
            reached: level,
            ..Interval::default()
        };
        let held = EnforceableBytes::assumed(proven_bytes);
        siblings.note_sample(SECOND_NS, &interval, held, bytes, SECOND_NS);
        siblings
    }

    fn tell(from: &mut Siblings, to: &mut Siblings, is_live: bool) {
        let publication = from.publish().unwrap();
        to.hear(&[Sibling {
            is_live,
            publication,
        }]);
    }

    #[test]
    fn memory_that_may_be_anothers_counts_against_no_sibling() {
        let (mut first, mut second) = (holding("0", 300, 50), holding("1", 200, 200));
        tell(&mut first, &mut second, true);
        tell(&mut second, &mut first, true);
        assert_eq!(second.totals.lower_bound.get(), 50);
        assert!(second.totals.we_are_largest && !first.totals.we_are_largest);
    }

    #[test]
    fn siblings_add_up_and_a_dead_one_counts_against_nobody() {
        let (mut first, mut second) = (holding("0", 300, 300), holding("1", 200, 200));
        tell(&mut first, &mut second, true);
        assert_eq!(second.job_peak.peak, Bounds::exact(500));
        assert_eq!(
            (
                second.totals.lower_bound.get(),
                second.totals.we_are_largest
            ),
            (300, false)
        );
        tell(&mut first, &mut second, false);
        assert_eq!(
            (second.totals.lower_bound.get(), second.totals.oldest_ns),
            (0, None)
        );
    }

    #[test]
    fn a_step_that_is_alone_publishes_nothing_until_it_is_asked() {
        let mut alone = Siblings::new("0".into(), "0".into(), 0, false);
        assert_eq!(alone.publish(), None);
        alone.note_question();
        assert!(alone.publish().is_some());
    }

    #[test]
    fn what_an_earlier_release_publishes_is_read_and_written_unchanged() {
        let text = r#"{"member":"0.1.2","step":"0","at_ns":5,"level":{"min":1,"best":2,"max":3},"history":[]}"#;
        let publication: Publication = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&publication).unwrap(), text);
    }
}
