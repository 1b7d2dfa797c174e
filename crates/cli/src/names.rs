//! Job names as `--name` takes them: lists, and patterns as in a shell.

use std::collections::BTreeSet;

use glob::Pattern;
use steptally_core::name::escape;

/// A record keeps so many bytes of a name.
const LONGEST_NAME: usize = 256;

/// One name or pattern.
#[derive(Debug, Clone)]
struct Name {
    /// As a record would hold it, if it was typed raw, or copied from what we print.
    spellings: [String; 2],
    pattern: Option<Pattern>,
}

/// One argument, which may be one name even though it has commas.
#[derive(Debug, Clone)]
pub struct Names {
    whole: Name,
    parts: Vec<Name>,
}

impl Name {
    fn new(text: &str) -> Self {
        let spelled = |bytes: &[u8]| escape(&bytes[..bytes.len().min(LONGEST_NAME)]);
        // A table marks the cut in a long name with a `+`.
        let pattern = match text.strip_suffix('+') {
            Some(start) if !start.is_empty() => Some(Pattern::escape(start) + "*"),
            _ => text.contains(['*', '?', '[']).then(|| {
                // The glob crate takes `**` for folders, and only `!` to negate.
                let mut letters: Vec<char> = text.replace("[^", "[!").chars().collect();
                letters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
                letters.into_iter().collect()
            }),
        };
        Self {
            spellings: [spelled(text.as_bytes()), spelled(&unescape(text))],
            pattern: pattern.and_then(|it| Pattern::new(&it).ok()),
        }
    }

    fn is(&self, name: &str) -> bool {
        self.spellings.iter().any(|it| it == name)
    }

    fn may_mean(&self, name: &str) -> bool {
        self.is(name) || self.pattern.as_ref().is_some_and(|it| it.matches(name))
    }

    /// Where a job has this very name, it is no pattern.
    fn choose<'a>(&self, names: &BTreeSet<&'a str>) -> BTreeSet<&'a str> {
        let (exact, alike): (BTreeSet<&str>, _) =
            (names.iter().filter(|it| self.may_mean(it))).partition(|it| self.is(it));
        if exact.is_empty() {
            return alike;
        }
        if !alike.is_empty() {
            let name = &self.spellings[0];
            log::warn!("a job is named \"{name}\" itself, so that is not taken as a pattern");
        }
        exact
    }
}

impl Names {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let parts = text.split([',', '\n']).flat_map(|it| [it, it.trim()]);
        let parts: BTreeSet<&str> = parts.filter(|it| !it.is_empty() && *it != text).collect();
        Ok(Self {
            whole: Name::new(text),
            parts: parts.into_iter().map(Name::new).collect(),
        })
    }

    /// Whether [`Names::choose`] could choose this name.
    pub fn may_mean(&self, name: &str) -> bool {
        self.whole.may_mean(name) || self.parts.iter().any(|it| it.may_mean(name))
    }

    /// Those of the jobs' names that the argument means as one name, and those that it means as a list.
    pub fn choose<'a>(&self, names: &BTreeSet<&'a str>) -> [BTreeSet<&'a str>; 2] {
        let listed = self.parts.iter().flat_map(|it| it.choose(names));
        [self.whole.choose(names), listed.collect()]
    }

    /// It is a list only if no job has it as its name.
    pub fn choose_as_one<'a>(&self, names: &BTreeSet<&'a str>) -> BTreeSet<&'a str> {
        let [whole, listed] = self.choose(names);
        if whole.is_empty() { listed } else { whole }
    }
}

impl std::fmt::Display for Names {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.whole.spellings[0])
    }
}

/// Undoes [`escape`].
pub fn unescape(text: &str) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    let digit = |it: &u8| char::from(*it).to_digit(16);
    while let [first, more @ ..] = rest {
        let escaped = match rest {
            [b'\\', b'\\', more @ ..] => Some((b'\\', more)),
            [b'\\', b'x', high, low, more @ ..] => {
                (digit(high).zip(digit(low))).map(|(high, low)| ((high * 16 + low) as u8, more))
            }
            _ => None,
        };
        let (byte, more) = escaped.unwrap_or((*first, more));
        bytes.push(byte);
        rest = more;
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_name_comes_before_a_pattern() {
        let names = [
            "a",
            "a*",
            "a,b",
            "a1",
            "a[",
            "a[1]",
            "b",
            r"c\x0a\\",
            "wf-A_(x/y)",
            "x|y",
        ];
        for (text, meant) in [
            ("wf-A**", "wf-A_(x/y)"),
            ("wf-A+", "wf-A_(x/y)"),
            ("a*", "a*"),
            ("a[1]", "a[1]"),
            ("a[", "a["),
            ("a[0-9]", "a1"),
            ("a[^0-9]", "a* a["),
            ("a,b", "a,b a b"),
            ("b, wf*", "b wf-A_(x/y)"),
            (r"a\x2cb", "a,b"),
            (r"x\x7cy", "x|y"),
            ("c\n\\", r"c\x0a\\"),
            (r"c\x0a\\", r"c\x0a\\"),
            ("A", ""),
        ] {
            let wanted = Names::parse(text).unwrap();
            let chosen = Vec::from_iter(wanted.choose(&names.into()).into_iter().flatten());
            assert_eq!(chosen.join(" "), meant, "{text}");
            assert!(chosen.iter().all(|it| wanted.may_mean(it)), "{text}");
        }
    }
}
