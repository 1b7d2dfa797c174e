//! What editors and web pages do to a file that Slurm cannot read past, and that does not show.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const MOST_BYTES: u64 = 4 << 20;

/// Words such as "is UTF-16", to follow the file's name.
pub fn flaw(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    let file = File::open(path.is_file().then_some(path)?).ok()?;
    file.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
    flaw_in(&bytes)
}

fn flaw_in(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    let has_hard_space = |line: &str| {
        let settings = line.split(['#', '"']).next().unwrap_or_default();
        settings.contains(|it: char| it.is_whitespace() && !it.is_ascii())
    };
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        Some("is UTF-16".into())
    } else if text.starts_with('\u{feff}') {
        Some("starts with a byte order mark".into())
    } else if text.trim_end().contains('\r') && !text.contains('\n') {
        Some("ends its lines with carriage returns alone".into())
    } else {
        let index = text.lines().position(has_hard_space)?;
        Some(format!(
            "has a no-break space or the like on line {}",
            index + 1
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_slurm_misreads_is_a_flaw() {
        for (text, words) in [
            ("\u{feff}A=1\n", Some("byte order mark")),
            ("# limits\rA=1\r", Some("carriage returns")),
            ("A=1\nB=2\u{a0}\n", Some("line 2")),
            ("A=1 # a\u{a0}b\r\nReason=\"a\u{a0}b\"\r\n", None),
        ] {
            let found = flaw_in(text.as_bytes());
            assert_eq!(found.is_some(), words.is_some(), "{text:?}");
            assert!(
                found
                    .unwrap_or_default()
                    .contains(words.unwrap_or_default())
            );
        }
        assert_eq!(flaw_in(b"\xff\xfeA\0").unwrap(), "is UTF-16");
    }
}
