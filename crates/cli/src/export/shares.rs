//! Divides a job's CPUs or memory among its nodes. sacct has only the sum, and the records
//! know only the nodes that ran a step.

/// What the records say of one node's part.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    Exactly(u64),
    AtLeast(u64),
}

/// Parts that add up to `total`, if that leaves each node at least 1. Claims that exceed it are dropped.
pub fn divide(total: u64, claims: &[Claim]) -> Vec<u64> {
    let total = total.max(claims.len() as u64);
    let only_exact = |it: &Claim| match it {
        Claim::Exactly(_) => *it,
        Claim::AtLeast(_) => Claim::AtLeast(1),
    };
    fill(total, claims)
        .or_else(|| fill(total, &Vec::from_iter(claims.iter().map(only_exact))))
        .or_else(|| fill(total, &vec![Claim::AtLeast(1); claims.len()]))
        .unwrap_or_default()
}

/// Raises the smallest of the parts that may grow, until `total` is used up.
fn fill(total: u64, claims: &[Claim]) -> Option<Vec<u64>> {
    let are_all_exact = claims.iter().all(|it| matches!(it, Claim::Exactly(_)));
    let part = |claim: &Claim, level: u64| match *claim {
        Claim::Exactly(part) if !are_all_exact => part.max(1),
        Claim::Exactly(part) | Claim::AtLeast(part) => part.max(level),
    };
    let spare =
        |level| (claims.iter()).try_fold(total, |left, it| left.checked_sub(part(it, level)));
    let (mut level, mut highest) = (1, total);
    while level < highest {
        let middle = level + (highest - level).div_ceil(2);
        match spare(middle) {
            Some(_) => level = middle,
            None => highest = middle - 1,
        }
    }
    let mut spare = spare(level)?;
    let with_spare = |claim: &Claim| {
        let extra = spare.min(part(claim, level.saturating_add(1)) - part(claim, level));
        spare -= extra;
        part(claim, level) + extra
    };
    Some(claims.iter().map(with_spare).collect())
}

#[cfg(test)]
mod tests {
    use super::Claim::{AtLeast, Exactly};
    use super::*;

    #[test]
    fn what_is_left_goes_to_the_nodes_that_are_not_known() {
        assert_eq!(divide(9, &[Exactly(2), AtLeast(0), AtLeast(0)]), [2, 4, 3]);
        assert_eq!(divide(9, &[Exactly(1), AtLeast(6), AtLeast(0)]), [1, 6, 2]);
        assert_eq!(divide(9, &[Exactly(7), Exactly(2)]), [7, 2]);
    }

    #[test]
    fn no_claim_changes_the_sum_or_makes_a_part_zero() {
        assert_eq!(divide(4, &[Exactly(1), AtLeast(50)]), [1, 3]);
        assert_eq!(divide(4, &[Exactly(u64::MAX), Exactly(u64::MAX)]), [2, 2]);
        assert_eq!(divide(4, &[Exactly(0), Exactly(1)]), [2, 2]);
        assert_eq!(divide(0, &[Exactly(0), AtLeast(0)]), [1, 1]);
        assert_eq!(divide(u64::MAX, &[AtLeast(0)]), [u64::MAX]);
    }
}
