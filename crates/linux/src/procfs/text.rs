//! Lines, words and numbers in the kernel's text files.

pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b'\n')
        .filter(|line| !line.is_empty())
}

pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
}

pub fn number(word: &[u8]) -> Option<u64> {
    in_radix(word, 10)
}

pub fn in_radix(word: &[u8], radix: u32) -> Option<u64> {
    let mut digits = word.iter().map(|byte| char::from(*byte).to_digit(radix));
    let first = u64::from(digits.next()??);
    digits.try_fold(first, |sum, digit| {
        sum.checked_mul(radix.into())?.checked_add(digit?.into())
    })
}

/// The numbers on the lines that start with these keys, in `key value` or `key: value` files.
pub fn values<const N: usize>(text: &[u8], keys: [&str; N]) -> [Option<u64>; N] {
    let mut found = [None; N];
    let mut missing = N;
    for line in lines(text) {
        let is_key = |key: &&str| {
            let rest = line.strip_prefix(key.as_bytes());
            matches!(rest, Some([b':' | b' ', ..]))
        };
        if let Some(index) = keys.iter().position(is_key) {
            found[index] = words(&line[keys[index].len() + 1..])
                .next()
                .and_then(number);
            missing -= 1;
            if missing == 0 {
                break;
            }
        }
    }
    found
}

pub fn kib_to_bytes(kib: u64) -> u64 {
    kib.saturating_mul(1024)
}

/// Bytes from KiB, for a term of a sum. A line that the kernel does not have adds nothing.
pub fn kib(value: Option<u64>) -> u64 {
    value.map_or(0, kib_to_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_match_whole_and_absent_ones_stay_absent() {
        let text = b"anon_thp 7\nanon 4096\nPss:\t  12 kB\nfile max\n";
        assert_eq!(
            values(text, ["anon", "Pss", "file", "swap"]),
            [Some(4096), Some(12), None, None]
        );
    }

    #[test]
    fn numbers_that_overflow_or_are_not_numbers_are_refused() {
        assert_eq!(number(b"18446744073709551615"), Some(u64::MAX));
        for bad in [&b"18446744073709551616"[..], b"", b"-1", b"1a"] {
            assert_eq!(number(bad), None);
        }
    }
}
