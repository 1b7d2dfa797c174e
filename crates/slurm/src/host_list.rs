//! Slurm's lists of nodes, such as `cpu[01-16,20],gpu1`.

/// Slurm allows no more nodes than this.
const MOST_HOSTS: usize = 1 << 16;

/// The names in a list. `None` if it is malformed or too long.
pub fn expand(list: &str) -> Option<Vec<String>> {
    let mut is_in_brackets = false;
    let items = list.split(|letter| {
        is_in_brackets = letter == '[' || is_in_brackets && letter != ']';
        letter == ',' && !is_in_brackets
    });
    let mut hosts = Vec::new();
    for mut rest in items {
        let mut starts = vec![String::new()];
        while let Some((text, more)) = rest.split_once('[') {
            let (ranges, more) = more.split_once(']')?;
            let numbers = numbers(ranges).filter(|it| it.len() * starts.len() <= MOST_HOSTS)?;
            let with = |start: &String| {
                Vec::from_iter(numbers.iter().map(|it| format!("{start}{text}{it}")))
            };
            (starts, rest) = (starts.iter().flat_map(with).collect(), more);
        }
        hosts.extend(starts.into_iter().map(|it| it + rest));
        if hosts.len() > MOST_HOSTS {
            return None;
        }
    }
    Some(hosts)
}

fn numbers(ranges: &str) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, all) = (
            first.len().min(20),
            first.parse::<u64>().ok()?..=last.parse().ok()?,
        );
        let room = (MOST_HOSTS + 1).saturating_sub(numbers.len());
        numbers.extend(all.take(room).map(|it| format!("{it:0width$}")));
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_zeros_and_multiply() {
        let hosts = expand("n[08-10,3],gpu1,r[1-2]c[1-2]x").unwrap();
        assert_eq!(
            hosts.join(" "),
            "n08 n09 n10 n3 gpu1 r1c1x r1c2x r2c1x r2c2x"
        );
        for bad in ["n[1-", "n[a]", "n[1-99999999999]", "n[1-999]m[1-999]"] {
            assert_eq!(expand(bad), None, "{bad}");
        }
    }
}
