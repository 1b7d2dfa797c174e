use steptally_core::units::SECOND_NS;

use super::super::object::{Origin, Reach};
use super::*;

/// All amounts are in MiB.
#[derive(Default)]
struct Step {
    attribution: Attribution<usize>,
    activity: Activity,
    rivals: BTreeMap<usize, Vec<Rival>>,
}

impl Step {
    /// Scans a second after the last time. Objects are named by their place in the list.
    fn scan(&mut self, earned: Credit, objects: &[Sighting]) -> [u64; 3] {
        self.activity.at_ns += SECOND_NS;
        self.activity.credit = self.activity.credit.zip(earned, u64::saturating_add);
        let sightings = objects.iter().copied().enumerate().collect();
        let now_ns = self.activity.at_ns;
        self.attribution.allot(&sightings, self.activity, now_ns);
        let Bounds { min, best, max } = self.attribution.settle(&self.rivals, now_ns).bytes;
        [min, best, max].map(|it| it / MIB)
    }

    fn hear(&mut self, object: usize, firm_mib: u64, since_ns: u64, is_sibling: bool) {
        let rival = Rival {
            claim: Claim {
                firm_bytes: firm_mib * MIB,
                since_ns,
                is_by_touch: false,
            },
            is_sibling,
            wins_ties: false,
        };
        self.rivals.insert(object, vec![rival]);
    }
}

/// The step's hold, if it is for writing, reaches all of it.
fn file(mib: u64, hold: Hold) -> Sighting {
    reached(mib, hold, mib)
}

fn reached(mib: u64, hold: Hold, reached_mib: u64) -> Sighting {
    let by = |kind| if hold == kind { reached_mib * MIB } else { 0 };
    Sighting {
        reach: Reach {
            written_bytes: by(Hold::Writes),
            mapped_bytes: by(Hold::Maps),
        },
        bytes: Bounds::exact(mib * MIB),
        hold,
        device: Some(1),
        lasts: true,
        ..Sighting::default()
    }
}

fn once(earned: Credit, objects: &[Sighting]) -> [u64; 3] {
    Step::default().scan(earned, objects)
}

fn nothing() -> Credit {
    Credit::default()
}

fn written(mib: u64) -> Credit {
    Credit {
        written_bytes: mib * MIB,
        ..nothing()
    }
}

fn faulted(mib: u64) -> Credit {
    Credit {
        faulted_bytes: mib * MIB,
        ..nothing()
    }
}

fn touched(mib: u64) -> Credit {
    Credit {
        touched_bytes: mib * MIB,
        ..nothing()
    }
}

#[test]
fn a_mapped_file_is_the_steps_as_far_as_it_touched_it() {
    let mapped = [file(300, Hold::Maps)];
    assert_eq!(once(touched(300), &mapped), [300, 300, 300]);
    assert_eq!(once(touched(10), &mapped), [10, 10, 300]);
    assert_eq!(once(faulted(19), &mapped), [0, 0, 300]);
    assert_eq!(once(written(300), &mapped), [0, 300, 300]);
    assert_eq!(once(touched(300), &[file(300, Hold::Reads)]), [0, 0, 0]);
}

#[test]
fn a_written_file_stays_the_steps_after_it_is_closed() {
    let mut step = Step::default();
    assert_eq!(
        step.scan(written(40), &[file(50, Hold::Writes)]),
        [40, 50, 50]
    );
    assert_eq!(step.scan(written(60), &[file(100, Hold::None)]), [100; 3]);
    assert_eq!(step.scan(nothing(), &[file(30, Hold::None)]), [30; 3]);
    assert_eq!(step.scan(nothing(), &[]), [0; 3]);
}

#[test]
fn credit_is_firm_only_as_far_as_the_step_has_reached_into_that_object() {
    for (earned, hold) in [
        (written(100), Hold::Writes),
        (faulted(100), Hold::Writes),
        (faulted(100), Hold::Maps),
        (touched(100), Hold::Maps),
    ] {
        for own in [0, 2] {
            let mut step = Step::default();
            assert_eq!(step.scan(earned, &[reached(100, hold, own)])[0], own);
            assert_eq!(step.scan(earned, &[reached(200, hold, own)])[0], own);
            assert_eq!(step.scan(earned, &[file(300, Hold::None)])[0], own);
        }
    }
}

#[test]
fn a_mapped_file_takes_writes_once_a_descriptor_has_advanced_in_it() {
    let mapped_and_written = Sighting {
        hold: Hold::Maps,
        ..file(300, Hold::Writes)
    };
    assert_eq!(once(written(300), &[mapped_and_written]), [300; 3]);
}

#[test]
fn credit_that_comes_in_parts_is_not_lost_to_a_neighbours_file() {
    let mut step = Step::default();
    let objects = [file(100, Hold::Writes), file(30, Hold::None)];
    step.scan(written(40), &objects);
    assert_eq!(step.scan(written(60), &objects), [100; 3]);
}

#[test]
fn allocated_pages_are_firm_once_they_are_touched_or_written() {
    let (mut step, mapped) = (Step::default(), [file(200, Hold::Maps)]);
    let allocated = Credit {
        allocated_bytes: 200 * MIB,
        ..nothing()
    };
    assert_eq!(step.scan(allocated, &mapped), [0, 200, 200]);
    assert_eq!(step.scan(touched(150), &mapped), [150, 200, 200]);

    let (mut step, open) = (Step::default(), [file(200, Hold::Writes)]);
    assert_eq!(step.scan(allocated, &open), [0, 200, 200]);
    assert_eq!(step.scan(written(200), &open), [200; 3]);
}

#[test]
fn credit_expires_and_so_does_growth_that_awaits_it() {
    let (mut step, held) = (Step::default(), [file(100, Hold::Writes)]);
    step.scan(written(100), &[]);
    step.scan(nothing(), &[]);
    for _ in 0..4 {
        assert_eq!(step.scan(nothing(), &held), [0, 0, 100]);
    }
    assert_eq!(step.scan(written(100), &held), [0, 0, 100]);
}

#[test]
fn a_file_that_takes_the_place_of_the_steps_own_needs_no_rise() {
    let mut step = Step::default();
    step.scan(written(100), &[file(100, Hold::Writes)]);
    let unmatched = Credit {
        unmatched_bytes: 100 * MIB,
        ..nothing()
    };
    let replaced = [file(0, Hold::None), file(100, Hold::Maps)];
    assert_eq!(step.scan(unmatched, &replaced), [100; 3]);
}

#[test]
fn files_that_were_never_held_count_as_far_as_credit_covers_them() {
    let unheld = file(100, Hold::None);
    assert_eq!(once(written(100), &[unheld]), [0, 0, 100]);
    assert_eq!(once(written(100), &[unheld; 6]), [0, 0, 103]);
    assert_eq!(once(written(300), &[file(1000, Hold::None)]), [0; 3]);
    let beside_own = [unheld, file(10, Hold::Writes)];
    assert_eq!(once(written(110), &beside_own), [10, 110, 110]);
    assert_eq!(once(written(10), &beside_own), [10; 3]);
}

#[test]
fn the_origin_of_an_object_decides_what_credit_is_needed_for() {
    let of = |origin, mib, hold| {
        [Sighting {
            origin,
            ..file(mib, hold)
        }]
    };
    assert_eq!(once(nothing(), &of(Origin::Step, 9, Hold::Maps)), [9; 3]);
    assert_eq!(
        once(written(9), &of(Origin::Private, 9, Hold::None)),
        [0, 9, 9]
    );
    for (origin, grown) in [(Origin::Older, [5; 3]), (Origin::OtherUser, [0, 0, 5])] {
        let mut step = Step::default();
        assert_eq!(step.scan(written(9), &of(origin, 9, Hold::Writes)), [0; 3]);
        assert_eq!(step.scan(written(5), &of(origin, 14, Hold::Writes)), grown);
    }
}

#[test]
fn the_earliest_firm_claim_wins_and_siblings_share() {
    let share = |firm_mib, since_ns, is_sibling| {
        let mut step = Step::default();
        step.hear(0, firm_mib, since_ns, is_sibling);
        let first = step.scan(touched(300), &[file(300, Hold::Maps)]);
        step.rivals.clear();
        assert_eq!(step.scan(nothing(), &[file(300, Hold::Maps)]), first);
        first
    };
    assert_eq!(share(300, 0, false), [0; 3]);
    assert_eq!(share(100, 0, false), [0, 0, 200]);
    assert_eq!(share(100, 0, true), [200; 3]);
    assert_eq!(share(300, 9 * SECOND_NS, false), [300; 3]);
    assert_eq!(share(0, 0, false), [300; 3]);
}

#[test]
fn an_earlier_claim_does_not_grow_into_a_later_one() {
    let (mut step, mapped) = (Step::default(), [file(300, Hold::Maps)]);
    assert_eq!(step.scan(touched(10), &mapped), [10, 10, 300]);
    step.hear(0, 250, 9 * SECOND_NS, true);
    assert_eq!(step.scan(touched(290), &mapped), [50; 3]);
}

#[test]
fn another_steps_file_leaves_the_upper_bound_when_it_is_claimed() {
    let (mut step, unheld) = (Step::default(), [file(100, Hold::None)]);
    assert_eq!(step.scan(written(100), &unheld), [0, 0, 100]);
    assert!(
        step.attribution
            .settle(&step.rivals, SECOND_NS)
            .is_unsettled
    );
    step.hear(0, 100, 9 * SECOND_NS, true);
    assert_eq!(step.scan(nothing(), &unheld), [0; 3]);
}

#[test]
fn objects_past_the_limit_on_claims_leave_only_the_lower_bound() {
    let (mut step, most) = (Step::default(), MOST_CLAIMS as u64);
    let files = vec![file(1, Hold::Writes); MOST_CLAIMS + 5];
    assert_eq!(
        step.scan(written(most + 5), &files),
        [most, most + 5, most + 5]
    );
    assert!(step.attribution.has_too_many_claims);
}
