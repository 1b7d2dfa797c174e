//! Where the numbers of events stand above a chart, so that no two touch.

/// The least distance between two numbers in a row, in percent of the plot's width. On a phone
/// that is a number's own width.
const GAP: f64 = 8.0;
/// So many fit in two rows.
pub const MOST: usize = 20;
const MOST_IN_A_ROW: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Place {
    /// In percent of the plot's width.
    pub x: f64,
    /// 0 is next to the plot.
    pub row: usize,
}

/// Each number as near to its moment as the others allow. `moments` rise from 0 to 100.
pub fn places(moments: &[f64]) -> Vec<Place> {
    let rows = moments.len().div_ceil(MOST_IN_A_ROW).max(1);
    let gap = GAP / rows as f64;
    // Numbers that would touch form a group, which is centred on its moments.
    let mut groups: Vec<(usize, f64)> = Vec::new();
    let start = |(count, sum): (usize, f64)| {
        let width = (count - 1) as f64 * gap;
        (sum / count as f64 - width / 2.0)
            .min(100.0 - width)
            .max(0.0)
    };
    for moment in moments {
        let mut group = (1, *moment);
        while let Some(last) = groups.pop_if(|it| start(*it) + it.0 as f64 * gap > start(group)) {
            group = (last.0 + group.0, last.1 + group.1);
        }
        groups.push(group);
    }
    let spread = |group: (usize, f64)| (0..group.0).map(move |it| start(group) + it as f64 * gap);
    let place = |(index, x): (usize, f64)| Place {
        x,
        row: index % rows,
    };
    let xs = groups.into_iter().flat_map(spread);
    xs.enumerate().map(place).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_moves_only_to_make_room() {
        let xs = |moments: &[f64]| Vec::from_iter(places(moments).iter().map(|it| it.x));
        assert_eq!(xs(&[0.0, 30.0, 100.0]), [0.0, 30.0, 100.0]);
        assert_eq!(xs(&[10.0, 50.0, 50.0]), [10.0, 46.0, 54.0]);
        assert_eq!(xs(&[0.0, 0.0, 99.0, 100.0]), [0.0, 8.0, 92.0, 100.0]);
    }

    #[test]
    fn numbers_stay_apart_in_order_and_above_the_plot_however_they_crowd() {
        for count in 1..=MOST {
            for (first, step) in [
                (0.0, 0.0),
                (100.0, 0.0),
                (50.0, 0.1),
                (3.0, 5.0),
                (60.0, 9.0),
            ] {
                let moments = (0..count).map(|it| f64::min(first + step * it as f64, 100.0));
                let places = places(&Vec::from_iter(moments));
                assert_eq!(places.len(), count);
                for (index, a) in places.iter().enumerate() {
                    assert!((0.0..=100.0).contains(&a.x), "{places:?}");
                    for b in &places[index + 1..] {
                        let least = if a.row == b.row { GAP } else { GAP / 2.0 };
                        assert!(b.x - a.x > least - 1e-9, "{places:?}");
                    }
                }
            }
        }
    }
}
