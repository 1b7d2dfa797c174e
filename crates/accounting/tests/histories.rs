//! Seeded random process histories, against a toy kernel that knows the truth.
//! `PROPTEST_CASES` runs more of them.

mod simulation;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use simulation::{Action, Kernel, PAGE};
use steptally_accounting::account::Account;
use steptally_accounting::observation::{PageSizes, ProcessId, ScanResult};
use steptally_core::record::Record;

#[derive(Debug, Clone)]
enum Turn {
    Act(usize, Action),
    /// With how many processes it reads before the job does these things.
    Sample(usize, Vec<(usize, Action)>),
    /// The worker reads one more process of the survey under way.
    Inspect,
}

const INSTANT_SAMPLE: Turn = Turn::Sample(0, Vec::new());

fn history() -> impl Strategy<Value = Vec<Turn>> {
    history_with(0)
}

/// The job does up to `interruptions` things in the middle of each sample.
fn history_with(interruptions: usize) -> impl Strategy<Value = Vec<Turn>> {
    let action = prop_oneof![
        3 => (1..12_usize).prop_map(Action::Allocate),
        2 => (1..12_usize).prop_map(Action::Free),
        2 => (1..12_usize).prop_map(Action::Overwrite),
        2 => (1..900_u64).prop_map(Action::Burn),
        4 => Just(Action::Fork),
        1 => Just(Action::Exec),
        2 => Just(Action::Exit),
        1 => Just(Action::ExitUnwaited),
        2 => Just(Action::Wait),
    ];
    let deed = (0..64_usize, action).boxed();
    let meanwhile = prop::collection::vec(deed.clone(), 0..=interruptions);
    let turn = prop_oneof![
        4 => deed.prop_map(|(who, action)| Turn::Act(who, action)),
        1 => (0..13_usize, meanwhile).prop_map(|(first, deeds)| Turn::Sample(first, deeds)),
        2 => Just(Turn::Inspect),
    ];
    prop::collection::vec(turn, 0..150)
}

/// Plays a history, and calls `check` after each sample.
fn play(
    turns: &[Turn],
    with_counter: bool,
    mut check: impl FnMut(&Kernel, &Account),
) -> (Kernel, Account) {
    let mut kernel = Kernel::new();
    let mut account = Account::new(
        PageSizes {
            base_bytes: PAGE,
            huge_bytes: PAGE,
        },
        0,
    );
    let mut survey: Option<(Vec<ProcessId>, ScanResult)> = None;
    for turn in [INSTANT_SAMPLE]
        .iter()
        .chain(turns)
        .chain(&[INSTANT_SAMPLE])
    {
        match turn {
            Turn::Act(who, action) => kernel.act(*who, *action),
            Turn::Inspect => {
                if let Some((unread, inspection)) = &mut survey {
                    inspection
                        .pages
                        .extend(unread.pop().map(|id| (id, kernel.page_detail(id))));
                }
            }
            Turn::Sample(first, meanwhile) => {
                let mut sample = kernel.sample(with_counter, *first, meanwhile);
                sample.scan = survey
                    .take_if(|(unread, _)| unread.is_empty())
                    .map(|it| it.1);
                account.poll(&sample);
                check(&kernel, &account);
                if survey.is_none() {
                    let request = account.memory().wanted_scan(20 * PAGE, true);
                    request.as_ref().inspect(|it| account.start_scan(it));
                    survey = request.map(|it| (it.pages, ScanResult::default()));
                }
            }
        }
    }
    (kernel, account)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(10538),
        failure_persistence: None,
        max_shrink_iters: 100_000,
        cases: std::env::var("PROPTEST_CASES").map_or(2000, |it| it.parse().unwrap()),
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_lower_bounds_always_hold(turns in history(), with_counter: bool) {
        play(&turns, with_counter, |kernel, account| {
            assert!(account.memory().level().total.min <= kernel.bytes_in_use());
            assert!(account.memory().peak().min <= kernel.peak_bytes);
        });
    }

    #[test]
    fn the_upper_bounds_hold_where_the_kernel_counts_faults(turns in history()) {
        play(&turns, true, |kernel, account| {
            assert!(account.memory().level().total.max >= kernel.bytes_in_use());
            assert!(account.memory().peak().max >= kernel.peak_bytes);
        });
    }

    #[test]
    fn the_lower_bound_holds_when_samples_are_interrupted(turns in history_with(4)) {
        let (kernel, account) = play(&turns, true, |_, _| ());
        assert!(account.memory().peak().min <= kernel.peak_bytes);
    }

    #[test]
    fn the_upper_bound_holds_when_samples_are_interrupted(turns in history_with(4)) {
        let (kernel, account) = play(&turns, true, |_, _| ());
        assert!(account.memory().peak().max >= kernel.peak_bytes);
    }

    #[test]
    fn cpu_and_io_never_fall_and_are_never_counted_twice(turns in history()) {
        let mut before = Default::default();
        play(&turns, false, |kernel, account| {
            let usage = account.usage();
            assert_eq!(usage.higher(before), usage);
            assert_eq!(usage.lower(kernel.used), usage);
            assert!(kernel.lost_usage || usage == kernel.used, "{usage:?} is not {:?}", kernel.used);
            before = usage;
        });
    }

    #[test]
    fn with_the_kernels_count_no_cpu_is_lost_and_commands_add_up(turns in history()) {
        let (kernel, account) = play(&turns, true, |kernel, account| {
            assert_eq!(account.usage().cpu_ns, kernel.used.cpu_ns);
        });
        let mut record = Record::default();
        account.fill(&mut record);
        let by_command: f64 = record.commands.iter().map(|it| it.cpu.total_seconds()).sum();
        // Each row is rounded down to the millisecond.
        let rounding = record.commands.len() as f64 * 0.001 + 1e-9;
        assert!((by_command - kernel.used.cpu_ns as f64 / 1e9).abs() <= rounding);
    }

    #[test]
    fn no_program_is_charged_the_size_of_the_one_before(turns in history(), with_counter: bool) {
        play(&turns, with_counter, |kernel, account| {
            for prec in account.table().iter() {
                assert!(Some(prec.largest_bytes) <= kernel.high_water_bytes(prec.id), "{prec:?}");
            }
        });
    }

    #[test]
    fn the_table_follows_the_processes_that_exist_and_not_the_history(turns in history()) {
        play(&turns, false, |kernel, account| {
            assert_eq!(account.table().iter().count(), kernel.process_count());
            assert!(account.table().iter().all(|it| it.is_live() || it.rss_bytes() == 0));
        });
    }
}
