//! Reads the options of sbatch and srun as their `getopt_long` does, as far as resources go.

/// The options that advice may set or drop, with their short forms.
pub const RESOURCES: [(&str, Option<char>); 9] = [
    ("mem", None),
    ("mem-per-cpu", None),
    ("mem-per-gpu", None),
    ("cpus-per-task", Some('c')),
    ("cpus-per-gpu", None),
    ("ntasks", Some('n')),
    ("ntasks-per-node", None),
    ("nodes", Some('N')),
    ("time", Some('t')),
];
/// A word after one of these is not its value.
const WITHOUT_VALUE: &str = "async bcast bell compress consolidate-segments contiguous \
    disable-status exact exclusive external external-launcher get-user-env hold ignore-pbs immediate \
    interactive kill-command kill-on-bad-exit label multi-prog nice no-allocate no-bell no-kill \
    no-requeue no-shell oom-kill-step overcommit overlap oversubscribe parsable preserve-env propagate \
    pty quiet quit-on-interrupt reboot requeue resv-ports send-libs spread-job spread-segments stepmgr \
    test-only unbuffered use-min-nodes verbose wait wait-for-children whole x11";
const SHORT_WITHOUT_VALUE: &str = "EHOQVWXZhlsuv";
/// These take a value only in the same word.
const SHORT_WITH_OPTIONAL_VALUE: &str = "IKk";

/// One resource option among some words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Given {
    pub name: &'static str,
    pub value: String,
    /// The index of its first word.
    pub word: usize,
    /// What that word has before the value, such as `--mem=` or `-Hc`.
    pub lead: String,
    /// The value is the next word.
    pub has_own_word: bool,
}

/// The resource options in `words`, up to the first word that is neither an option nor a value,
/// and how many words come before that one.
pub fn resource_options(words: &[impl AsRef<str>]) -> (Vec<Given>, usize) {
    let mut found = Vec::new();
    let mut index = 0;
    while let Some(word) = words.get(index).map(AsRef::as_ref) {
        let (name, lead, takes_next) = match word.strip_prefix("--") {
            Some("") => break,
            Some(long) => long_option(word, long),
            None if word.len() > 1 && word.starts_with('-') => short_option(word),
            None => break,
        };
        let next = words.get(index + 1).map(AsRef::as_ref);
        // An option that we do not know may take no value.
        let has_own_word = takes_next && next.is_some_and(|it| name.is_some() || !is_resource(it));
        found.extend(name.map(|name| {
            Given {
                name,
                value: next
                    .filter(|_| has_own_word)
                    .unwrap_or(&word[lead.len()..])
                    .into(),
                word: index,
                lead: lead.into(),
                has_own_word,
            }
        }));
        index += 1 + usize::from(has_own_word);
    }
    (found, index)
}

fn is_resource(word: &str) -> bool {
    word.starts_with("--") && !resource_options(&[word]).0.is_empty()
}

/// Its name if it is a resource, what precedes its value, and whether the value is the next word.
type Parsed<'a> = (Option<&'static str>, &'a str, bool);

fn long_option<'a>(word: &'a str, long: &str) -> Parsed<'a> {
    let (typed, has_value) = long
        .split_once('=')
        .map_or((long, false), |(name, _)| (name, true));
    let typed_name = if typed == "tasks-per-node" {
        "ntasks-per-node"
    } else {
        typed
    };
    let names = || RESOURCES.iter().map(|(name, _)| *name);
    // Slurm takes any start of a name that only one option has.
    let mut longer = names().filter(|it| it.starts_with(typed_name));
    let name = names()
        .find(|it| *it == typed_name)
        .or(longer.next().filter(|_| longer.next().is_none()));
    let is_flag = name.is_none() && WITHOUT_VALUE.split(' ').any(|it| it == typed);
    (
        name,
        &word[..2 + typed.len() + usize::from(has_value)],
        !has_value && !is_flag,
    )
}

fn short_option(word: &str) -> Parsed<'_> {
    let mut letters = word.char_indices().skip(1);
    let Some((at, letter)) = letters.find(|(_, it)| !SHORT_WITHOUT_VALUE.contains(*it)) else {
        return (None, word, false);
    };
    let lead = &word[..at + letter.len_utf8()];
    let name = RESOURCES.iter().find(|(_, short)| *short == Some(letter));
    let takes_next = lead == word && !SHORT_WITH_OPTIONAL_VALUE.contains(letter);
    (name.map(|(name, _)| *name), lead, takes_next)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(line: &str) -> String {
        let words: Vec<&str> = line.split(' ').collect();
        let options = resource_options(&words).0.into_iter();
        Vec::from_iter(options.map(|it| format!("{}={}", it.name, it.value))).join(" ")
    }

    #[test]
    fn every_spelling_is_read() {
        assert_eq!(
            found("-c4 --mem 4G -n 2 -HN3 --tasks-per-node=5 --mem-per-c=1G -t1:00"),
            "cpus-per-task=4 mem=4G ntasks=2 nodes=3 ntasks-per-node=5 mem-per-cpu=1G time=1:00"
        );
    }

    #[test]
    fn values_similar_names_and_a_programs_options_are_not_resources() {
        for line in [
            "-J -c4",
            "-Jc4 --comment -n2",
            "--time-min=5 --mem-bind=local --ntasks-per-core=1 --nodelist=a",
            "--exact make -n 4",
            "-l -p main python -c pass",
            "-- -c 4",
        ] {
            assert_eq!(found(line), "", "{line}");
        }
        assert_eq!(
            found("--exclusive -k -c 2 --from-a-plugin --mem=1G"),
            "cpus-per-task=2 mem=1G"
        );
    }
}
