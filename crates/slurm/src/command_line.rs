//! Reads the options of sbatch and srun as their `getopt_long` does, as far as resources go.

/// The options that advice may set or drop.
pub const RESOURCES: [&str; 14] = [
    "mem",
    "mem-per-cpu",
    "mem-per-gpu",
    "cpus-per-task",
    "cpus-per-gpu",
    "ntasks",
    "ntasks-per-node",
    "nodes",
    "time",
    "gres",
    "gpus",
    "gpus-per-node",
    "gpus-per-task",
    "gpus-per-socket",
];

const SHORT_NAMES: [(char, &str); 8] = [
    ('c', "cpus-per-task"),
    ('n', "ntasks"),
    ('N', "nodes"),
    ('t', "time"),
    ('w', "nodelist"),
    ('F', "nodefile"),
    ('G', "gpus"),
    ('B', "extra-node-info"),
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

/// The options among some words, up to the first word that is neither an option nor a value.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub resources: Vec<Given>,
    /// The others' long names and values, as far as they are known.
    pub others: Vec<(String, String)>,
    pub word_count: usize,
}

impl Options {
    pub fn among(words: &[impl AsRef<str>]) -> Self {
        let mut found = Self::default();
        while let Some(word) = words.get(found.word_count).map(AsRef::as_ref) {
            let next = words.get(found.word_count + 1).map(AsRef::as_ref);
            let (name, lead, takes_next) = match word.strip_prefix("--") {
                Some("") => break,
                Some(long) => long_option(word, long, next),
                None if word.len() > 1 && word.starts_with('-') => short_option(word),
                None => break,
            };
            let own_word = next.filter(|_| takes_next);
            let value = own_word.unwrap_or(&word[lead.len()..]).into();
            match RESOURCES.iter().find(|it| **it == name) {
                Some(name) => found.resources.push(Given {
                    name,
                    value,
                    word: found.word_count,
                    lead: lead.into(),
                    has_own_word: own_word.is_some(),
                }),
                None => found.others.push((name.into(), value)),
            }
            found.word_count += 1 + usize::from(own_word.is_some());
        }
        found
    }
}

/// Its long name, what precedes its value, and whether the value is the next word.
type Parsed<'a> = (&'a str, &'a str, bool);

fn long_option<'a>(word: &'a str, long: &'a str, next: Option<&str>) -> Parsed<'a> {
    let (typed, has_value) = long
        .split_once('=')
        .map_or((long, false), |(name, _)| (name, true));
    let lead = &word[..2 + typed.len() + usize::from(has_value)];
    // Slurm takes any start of a name that only one option has.
    let mut longer = RESOURCES.into_iter().filter(|it| it.starts_with(typed));
    let name = match (longer.next(), longer.next()) {
        _ if typed == "tasks-per-node" => "ntasks-per-node",
        (Some(only), None) => only,
        _ => typed,
    };
    // A plugin may add options that take no value, and few values look like an option.
    let is_flag = WITHOUT_VALUE.split(' ').any(|it| it == name)
        || next.is_some_and(|it| it.starts_with('-'))
            && !["comment", "job-name", "time"].contains(&name);
    (name, lead, !has_value && !is_flag)
}

fn short_option(word: &str) -> Parsed<'_> {
    let letters = word.char_indices().skip(1);
    let mut with_value = letters.filter(|(_, it)| !SHORT_WITHOUT_VALUE.contains(*it));
    let Some((at, letter)) = with_value.next() else {
        return (
            if word.contains('O') { "overcommit" } else { "" },
            word,
            false,
        );
    };
    let lead = &word[..at + letter.len_utf8()];
    let name = SHORT_NAMES
        .iter()
        .find(|it| it.0 == letter)
        .map_or("", |it| it.1);
    (
        name,
        lead,
        lead == word && !SHORT_WITH_OPTIONAL_VALUE.contains(letter),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(line: &str) -> String {
        let words: Vec<&str> = line.split(' ').collect();
        let options = Options::among(&words).resources.into_iter();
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
            found("--exclusive -k --from-a-plugin -c 2 --from-another --mem=1G"),
            "cpus-per-task=2 mem=1G"
        );
    }
}
