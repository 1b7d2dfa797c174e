//! The site's options in plugstack.conf, and the sizes, times and signals that users give.
#![no_main]

use std::time::Duration;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use steptally_core::limit::Enforce;
use steptally_core::units::{self, KIB, MIB, parse_share, parse_size, parse_time};
use steptally_fuzz::assert_printable;
use steptally_fuzz::mutate::with_extreme_numbers;
use steptally_linux::signal::WarningSignal;
use steptally_slurm::options::Options;

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    with_extreme_numbers(data, size, most, seed)
});

fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    let words: Vec<String> = text.split(' ').take(16).map(String::from).collect();
    of_the_site(&words);
    for word in &words {
        size(word);
        time(word);
        signal(word);
    }
});

fn of_the_site(words: &[String]) {
    let options = Options::parse(words);
    assert!(options.dir.is_absolute() && options.state.is_absolute());
    assert!((10..=300_000).contains(&options.interval.as_millis()));
    if options.policy.enforce == Enforce::Kill {
        assert!(
            words
                .iter()
                .any(|it| it.eq_ignore_ascii_case("enforce=kill"))
        );
    }

    // A bad option is named once, and changes nothing but that it may stop kills.
    let is_good = |word: &&String| Options::parse(&[word.to_string()]).problems.is_empty();
    let good: Vec<String> = words.iter().filter(is_good).cloned().collect();
    assert_eq!(options.problems.len(), words.len() - good.len());
    let mut expected = Options::parse(&good);
    expected.problems = options.problems.clone();
    if (expected.policy.enforce, options.policy.enforce) == (Enforce::Kill, Enforce::Warn) {
        assert!(options.problems.iter().any(|it| it.ends_with("only warns")));
        expected.policy.enforce = Enforce::Warn;
    }
    assert_eq!(options, expected);
}

fn size(word: &str) {
    let bytes = match parse_size(word) {
        Ok(bytes) => bytes,
        Err(error) => return assert_printable(&error.to_string()),
    };
    // Beyond this, a float no longer holds every byte.
    if bytes < 1 << 53 {
        let request = parse_size(&units::request(bytes)).expect("our own request");
        assert!(request >= bytes && request <= bytes + bytes / 9 + 10 * MIB);
        let shown = parse_size(&units::size(bytes).replace(' ', "")).expect("our own size");
        assert!(shown.abs_diff(bytes) <= bytes / 19 + KIB);
    }
}

fn time(word: &str) {
    let seconds = match parse_time(word) {
        Ok(time) => time.as_secs(),
        Err(error) => return assert_printable(&error.to_string()),
    };
    assert!(seconds.checked_mul(4 * units::SECOND_NS).is_some());
    if seconds >= 3600 {
        let shown = units::time(seconds as f64);
        assert_eq!(parse_time(&shown), Ok(Duration::from_secs(seconds)));
    }
}

fn signal(word: &str) {
    assert!(
        parse_share(word)
            .ok()
            .is_none_or(|it| (0.0..=1.0).contains(&it))
    );
    match word.parse::<WarningSignal>() {
        Ok(WarningSignal { signal, share }) => {
            assert!((0.01..=1.0).contains(&share));
            assert!(![libc::SIGKILL, libc::SIGSTOP].contains(&signal.as_raw()));
            let by_number = signal.as_raw().to_string().parse::<WarningSignal>();
            assert_eq!(by_number.map(|it| it.signal), Ok(signal));
        }
        Err(error) => assert_printable(&error.to_string()),
    }
}
