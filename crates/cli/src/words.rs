//! Arguments that hold a list, and words that are typed in more ways than one.

use steptally_core::name::escape;

/// The items of one argument.
#[derive(Debug, Clone)]
pub struct List<T>(pub Vec<T>);

/// Items stand between commas or line breaks, or else between spaces.
pub fn list<T, E: ToString>(
    text: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<List<T>, String> {
    let mut items = Vec::new();
    let parts = text.split([',', '\n']).map(str::trim);
    for part in parts.filter(|it| !it.is_empty()) {
        match parse(part) {
            Ok(item) => items.push(item),
            Err(error) => {
                let words: Result<Vec<T>, E> = part.split_whitespace().map(&parse).collect();
                items.extend(words.map_err(|_| match part == text {
                    true => error.to_string(),
                    false => format!("{part:?}: {}", error.to_string()),
                })?);
            }
        }
    }
    if items.is_empty() {
        return Err("the list is empty".into());
    }
    Ok(List(items))
}

/// A list of names that Slurm's admins choose, such as accounts.
pub fn labels(text: &str) -> Result<List<String>, String> {
    list(text, |it| Ok::<_, String>(it.to_owned()))
}

/// Whether a job's label is among those wanted, if any are. A pending job may wait in several partitions.
pub fn has_label(
    label: &Option<String>,
    wanted: &[List<String>],
    same: fn(&str, &str) -> bool,
) -> bool {
    let labels = || label.iter().flat_map(|it| it.split(','));
    wanted.is_empty()
        || items(wanted).any(|it| labels().any(|label| same(label, &escape(it.as_bytes()))))
}

/// The items of an option that was given any number of times.
pub fn items<T>(lists: &[List<T>]) -> impl Iterator<Item = &T> + Clone {
    lists.iter().flat_map(|it| &it.0)
}

/// A word without its case and its gaps, so that `Idle GiB-h` and `idle_gib_h` are the same.
pub fn bare(text: &str) -> String {
    text.replace([' ', '_', '-'], "").to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_takes_any_gap_and_names_its_bad_item() {
        let read = |text| list(text, str::parse::<u8>).map(|it| it.0);
        assert_eq!(read("1, 2,\r\n3 4,"), Ok(vec![1, 2, 3, 4]));
        assert!(read("1,x").unwrap_err().starts_with("\"x\": "));
        assert!(read(" ,").is_err());
    }
}
