//! The least, the median and the most of some values.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Clone, Copy, Default, Serialize, JsonSchema)]
pub struct Spread<T> {
    pub min: T,
    pub median: T,
    pub max: T,
}

impl<T: Copy + Default + PartialOrd> Spread<T> {
    /// `None` if there are no values.
    pub fn of_any(values: impl Iterator<Item = T>) -> Option<Self> {
        let mut values = values.peekable();
        values.peek().is_some().then(|| Self::of(values))
    }

    pub fn of(values: impl Iterator<Item = T>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
        let last = values.len().saturating_sub(1);
        let [min, median, max] =
            [0, last / 2, last].map(|it| values.get(it).copied().unwrap_or_default());
        Self { min, median, max }
    }
}
