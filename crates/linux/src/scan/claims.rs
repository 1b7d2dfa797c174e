//! A step's list of claims as text: a line for each object, with its key and the claim's fields.

use std::collections::{BTreeMap, BTreeSet};

use steptally_accounting::memory::{Claim, Rival};

use super::object::ObjectKey;
use crate::procfs::{lines, number, words};
use crate::siblings::Claims;

pub fn to_text(claims: impl Iterator<Item = (ObjectKey, Claim)>) -> String {
    let line = |(key, it): (ObjectKey, Claim)| {
        let is_by_touch = u8::from(it.is_by_touch);
        format!("{key} {} {} {is_by_touch}\n", it.firm_bytes, it.since_ns)
    };
    claims.map(line).collect()
}

/// The other live steps' claims on these objects.
pub fn rivals(
    claims: Option<&Claims>,
    keys: &BTreeSet<ObjectKey>,
) -> BTreeMap<ObjectKey, Vec<Rival>> {
    let mut rivals: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let lists = claims.filter(|_| !keys.is_empty()).map(Claims::others);
    for list in lists.into_iter().flatten() {
        let listed = lines(&list.text).filter_map(parse_line);
        for (key, claim) in listed.filter(|(key, _)| keys.contains(key)) {
            rivals.entry(key).or_default().push(Rival {
                claim,
                is_sibling: list.is_sibling,
                wins_ties: list.wins_ties,
            });
        }
    }
    rivals
}

fn parse_line(line: &[u8]) -> Option<(ObjectKey, Claim)> {
    let mut fields = words(line);
    let key = ObjectKey::parse(fields.next()?)?;
    let claim = Claim {
        firm_bytes: number(fields.next()?)?,
        since_ns: number(fields.next()?)?,
        is_by_touch: fields.next()? == b"1",
    };
    Some((key, claim))
}
