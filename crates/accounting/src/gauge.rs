//! Gauges: numbers that are read for each process, and totalled by command and by step.
//!
//! No limit or memory figure depends on one. docs/gauges.md says how to add one.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// How the values of several processes make one total.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Combine {
    /// For a counter. The total adds the last value of every process, live or dead.
    Sum,
    /// For a level. The total is the highest value that any one process showed.
    Highest,
}

macro_rules! gauges {
    ($($gauge:ident: $name:literal, $combine:ident;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Gauge {
            $($gauge,)*
        }

        impl Gauge {
            pub const ALL: [Self; [$($name,)*].len()] = [$(Self::$gauge,)*];

            /// The gauge's key in JSON.
            pub fn name(self) -> &'static str {
                [$($name,)*][self as usize]
            }

            pub fn combine(self) -> Combine {
                [$(Combine::$combine,)*][self as usize]
            }
        }
    };
}

// A JSON name ends in its unit, unless it is a plain count. A released name never changes.
gauges! {
    MajorFaults: "major_faults", Sum;
    Threads: "threads", Highest;
}

/// A value for each gauge that was measured. In JSON it is a map by name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Gauges([Option<u64>; Gauge::ALL.len()]);

impl Gauges {
    pub fn from_fn(value: impl FnMut(Gauge) -> Option<u64>) -> Self {
        Self(Gauge::ALL.map(value))
    }

    pub fn get(&self, gauge: Gauge) -> Option<u64> {
        self.0[gauge as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.measured().next().is_none()
    }

    /// Joins two readings of one process. A value outlasts a later reading that lacks it.
    pub fn higher(self, other: Self) -> Self {
        Self::from_fn(|gauge| self.get(gauge).max(other.get(gauge)))
    }

    /// Joins the values of different processes.
    pub fn combined(self, other: Self) -> Self {
        Self::from_fn(|gauge| match (self.get(gauge), other.get(gauge)) {
            (Some(a), Some(b)) if gauge.combine() == Combine::Sum => Some(a.saturating_add(b)),
            (a, b) => a.max(b),
        })
    }

    /// The form that a record holds, which keeps names that its reader does not know.
    pub fn by_name(&self) -> BTreeMap<String, u64> {
        let owned = |(name, value): (&str, u64)| (name.to_owned(), value);
        self.measured().map(owned).collect()
    }

    fn measured(&self) -> impl Iterator<Item = (&'static str, u64)> {
        (Gauge::ALL.into_iter()).filter_map(|gauge| Some((gauge.name(), self.get(gauge)?)))
    }
}

impl Serialize for Gauges {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.measured())
    }
}

impl<'de> Deserialize<'de> for Gauges {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let by_name = BTreeMap::<String, u64>::deserialize(from)?;
        Ok(Self::from_fn(|gauge| by_name.get(gauge.name()).copied()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_leaves_out_absent_gauges_and_ignores_unknown_ones() {
        let gauges: Gauges = serde_json::from_str(r#"{"threads":0,"unknown_ns":7}"#).unwrap();
        assert_eq!(gauges.get(Gauge::Threads), Some(0));
        assert_eq!(gauges.get(Gauge::MajorFaults), None);
        assert_eq!(serde_json::to_string(&gauges).unwrap(), r#"{"threads":0}"#);
        assert!(!gauges.is_empty() && Gauges::default().is_empty());
    }

    #[test]
    fn no_two_gauges_have_one_name() {
        let all = Gauges::from_fn(|_| Some(1));
        assert_eq!(all.by_name().len(), Gauge::ALL.len());
    }
}
