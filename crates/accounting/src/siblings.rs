//! What a step tells the job's other steps on its node, and what it makes of their answers.

use serde::{Deserialize, Serialize};
use steptally_core::units::SECOND_NS;

use crate::memory::Interval;
use crate::overlap::{History, JointPeak};
use crate::proof::{DatedProof, JointProof};
use crate::steady::LONGEST_POSTPONEMENT_NS;

/// How long a sibling that is asked for proof is waited for. Its memory then counts as nothing.
const ANSWER_NS: u64 = 2 * SECOND_NS;

/// What a step publishes. Steps of one job may run different releases, so its JSON only gains fields.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Publication {
    /// Unique among the job's steps and ranks on the node.
    pub member: String,
    pub step: String,
    pub at_ns: u64,
    level: PublishedLevel,
    history: History,
    /// Absent while the step's figures are in doubt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    proof: Option<DatedProof>,
    /// The step wants the others to prove what they hold, at this time or later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    asked_ns: Option<u64>,
    /// The step is counting its pages.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_counting: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct PublishedLevel {
    min: u64,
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
    pub lower_bytes: u64,
    pub best_bytes: u64,
    /// The latest time from which one of them wants proof.
    pub asked_ns: Option<u64>,
}

/// A step's part in proving what the job holds.
#[derive(Debug, Clone, Default)]
pub struct PublishedProof {
    pub proof: Option<DatedProof>,
    pub asked_ns: Option<u64>,
    pub is_counting: bool,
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
    published: (u64, u64),
    /// The live ones, without their histories.
    others: Vec<Publication>,
    pub totals: SiblingTotals,
    /// The highest total of all the job's steps.
    pub job_peak: JointPeak,
    /// The same over those with this step's name, which are the ranks of `steptally run`.
    pub ranks_peak: JointPeak,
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

    pub fn note_question(&mut self) {
        self.has_siblings = true;
        self.publish_soon();
    }

    /// The next sample is published at once.
    pub fn publish_soon(&mut self) {
        self.published.0 = 0;
    }

    pub fn note_sample(
        &mut self,
        at_ns: u64,
        interval: &Interval,
        lower_bytes: u64,
        rss_sum_bytes: u64,
        retention_ns: u64,
    ) {
        let own = &mut self.own;
        if interval.retracted_bytes > 0 {
            own.history.retract(interval.retracted_bytes);
            self.job_peak.retract(interval.retracted_bytes);
            self.ranks_peak.retract(interval.retracted_bytes);
        }
        own.history
            .push((own.at_ns, at_ns), interval, rss_sum_bytes);
        own.history
            .forget_before(at_ns.saturating_sub(retention_ns));
        own.level = PublishedLevel {
            min: lower_bytes,
            best: interval.level.best,
            max: interval.level.max,
        };
        own.at_ns = at_ns;
    }

    /// Caps the history at the upper bound of the step's peak.
    pub fn cap_history(&mut self, max_bytes: u64) {
        self.own.history.cap(max_bytes);
    }

    /// Whether `gap_ns` has passed, or our level has moved by `step_bytes`, since we last published.
    pub fn is_due(&self, gap_ns: u64, step_bytes: u64) -> bool {
        let (at_ns, held) = self.published;
        self.own.at_ns >= at_ns + gap_ns || held.abs_diff(self.own.level.min) > step_bytes
    }

    /// `None` for a step that is alone.
    pub fn publish(&mut self, published_proof: PublishedProof) -> Option<Publication> {
        (self.own.proof, self.own.asked_ns) = (published_proof.proof, published_proof.asked_ns);
        self.own.is_counting = published_proof.is_counting;
        self.has_siblings.then(|| {
            self.published = (self.own.at_ns, self.own.level.min);
            self.own.clone()
        })
    }

    pub fn hear(&mut self, others: &[Sibling]) {
        let own = &self.own;
        let live = others
            .iter()
            .filter(|it| it.is_live)
            .map(|it| &it.publication);
        let sum =
            |part: fn(&Publication) -> u64| live.clone().map(part).fold(0, u64::saturating_add);
        self.totals = SiblingTotals {
            lower_bytes: sum(|it| it.level.min),
            best_bytes: sum(|it| it.level.best),
            asked_ns: live.clone().filter_map(|it| it.asked_ns).max(),
        };
        let brief = |it: &Publication| Publication {
            member: it.member.clone(),
            proof: it.proof.clone(),
            at_ns: it.at_ns,
            is_counting: it.is_counting,
            ..Publication::default()
        };
        self.others = live.map(brief).collect();
        let all = || others.iter().map(|it| &it.publication).chain([own]);
        self.job_peak.hear(all().map(|it| &it.history), own.at_ns);
        if others.iter().any(|it| it.publication.step == own.step) {
            let ranks = all().filter(|it| it.step == own.step).map(|it| &it.history);
            self.ranks_peak.hear(ranks, own.at_ns);
        }
    }

    /// What the steps prove together, from proofs that began at `asked_ns` or later. `None` while
    /// an answer is awaited.
    pub fn joint_proof(&self, asked_ns: u64) -> Option<JointProof> {
        let now_ns = self.own.at_ns;
        let mut answers = Vec::new();
        for other in &self.others {
            let awaited_from_ns = asked_ns.max(if other.is_counting { other.at_ns } else { 0 });
            match other.answer(asked_ns) {
                Some(answer) => answers.push(answer),
                None if now_ns < awaited_from_ns + ANSWER_NS => return None,
                None => {}
            }
        }
        Some(JointProof::of(self.own.answer(asked_ns)?, &answers))
    }
}

impl Publication {
    fn answer(&self, asked_ns: u64) -> Option<(&DatedProof, &str)> {
        let proof = self.proof.as_ref().filter(|it| it.began_ns() >= asked_ns)?;
        Some((proof, &self.member))
    }
}

#[cfg(test)]
mod tests {
    use steptally_core::bounds::Bounds;

    use super::*;
    use crate::count::Count;
    use crate::proof::{Inflow, Proof};

    /// A step whose best figure is `bytes`, a second after its start.
    fn holding(step: &str, bytes: u64) -> Siblings {
        let mut siblings = Siblings::new(step.into(), step.into(), 0, true);
        sample(&mut siblings, SECOND_NS, bytes);
        siblings
    }

    fn sample(siblings: &mut Siblings, at_ns: u64, bytes: u64) {
        let level = Bounds::exact(bytes);
        let interval = Interval {
            level,
            held: level,
            reached: level,
            ..Interval::default()
        };
        siblings.note_sample(at_ns, &interval, bytes, bytes, SECOND_NS);
    }

    fn proving(private_bytes: u64, began_ns: u64) -> PublishedProof {
        let (mut inflow, count) = (
            Inflow::default(),
            Count {
                private_bytes,
                ..Count::default()
            },
        );
        inflow.note(0, Some(0));
        PublishedProof {
            proof: Some(inflow.date(Proof::from_count(count, None, 0, began_ns))),
            ..PublishedProof::default()
        }
    }

    fn tell(
        from: &mut Siblings,
        published_proof: PublishedProof,
        to: &mut Siblings,
        is_live: bool,
    ) {
        let publication = from.publish(published_proof).unwrap();
        to.hear(&[Sibling {
            is_live,
            publication,
        }]);
    }

    #[test]
    fn only_a_live_siblings_fresh_proof_counts_and_a_silent_one_is_waited_for_a_while() {
        let (mut first, mut second) = (holding("0", 300), holding("1", 200));
        second.publish(proving(200, 20));
        let mut joint = |published_proof, is_live, now_ns| {
            sample(&mut second, now_ns, 200);
            tell(&mut first, published_proof, &mut second, is_live);
            second
                .joint_proof(10)
                .map(|it| (it.bytes(), it.we_are_largest()))
        };
        assert_eq!(joint(proving(50, 10), true, SECOND_NS), Some((250, true)));
        assert_eq!(joint(proving(300, 10), true, SECOND_NS), Some((500, false)));
        assert_eq!(joint(proving(300, 10), false, SECOND_NS), Some((200, true)));
        assert_eq!(joint(proving(300, 9), true, SECOND_NS), None);
        assert_eq!(
            joint(proving(300, 9), true, 10 + ANSWER_NS),
            Some((200, true))
        );
    }

    #[test]
    fn siblings_add_up_and_a_dead_one_counts_against_nobody() {
        let (mut first, mut second) = (holding("0", 300), holding("1", 200));
        tell(&mut first, PublishedProof::default(), &mut second, true);
        assert_eq!(second.job_peak.joint().peak, Bounds::exact(500));
        assert_eq!(second.totals.lower_bytes, 300);
        tell(&mut first, PublishedProof::default(), &mut second, false);
        assert_eq!(second.totals.lower_bytes, 0);
    }

    #[test]
    fn a_step_that_is_alone_publishes_nothing_until_it_is_asked() {
        let mut alone = Siblings::new("0".into(), "0".into(), 0, false);
        assert_eq!(alone.publish(PublishedProof::default()), None);
        alone.note_question();
        assert!(alone.publish(PublishedProof::default()).is_some());
    }

    #[test]
    fn what_an_earlier_release_publishes_is_read_and_written_unchanged() {
        let text = r#"{"member":"0.1.2","step":"0","at_ns":5,"level":{"min":1,"best":2,"max":3},"history":[]}"#;
        let publication: Publication = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&publication).unwrap(), text);
    }
}
