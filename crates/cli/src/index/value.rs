//! How the fields of a row are kept in SQLite.

use std::collections::BTreeMap;

use rusqlite::types::{Value, ValueRef};
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};
use steptally_core::assessment::NodeQuality;
use steptally_core::record::{Outcome, State};

pub trait Stored: Sized {
    const SQL_TYPE: &str;

    /// `None` if SQLite would not give the same value back.
    fn store(&self) -> Option<Value>;

    fn load(value: ValueRef<'_>) -> Option<Self>;
}

pub fn sql_type<T: Stored>(_: &T) -> &'static str {
    T::SQL_TYPE
}

impl<T: Stored> Stored for Option<T> {
    const SQL_TYPE: &str = T::SQL_TYPE;

    fn store(&self) -> Option<Value> {
        self.as_ref().map_or(Some(Value::Null), T::store)
    }

    fn load(value: ValueRef<'_>) -> Option<Self> {
        match value {
            ValueRef::Null => Some(None),
            value => T::load(value).map(Some),
        }
    }
}

/// `stored!(TYPES: SQL_TYPE, |field| store, |value| load)`
macro_rules! stored {
    ($($type:ty),+: $sql:literal, |$field:ident| $store:expr, |$value:ident| $load:expr) => {$(
        impl Stored for $type {
            const SQL_TYPE: &str = $sql;

            fn store(&self) -> Option<Value> {
                let $field = self;
                $store
            }

            fn load($value: ValueRef<'_>) -> Option<Self> {
                $load
            }
        }
    )+};
}

stored!(u32, u64, usize: "INTEGER",
    |it| i64::try_from(*it as u128).ok().map(Value::Integer),
    |it| it.as_i64().ok()?.try_into().ok());
stored!(bool: "INTEGER", |it| Some((*it).into()), |it| Some(it.as_i64().ok()? != 0));
// SQLite drops the sign of a zero, and has no NaN.
stored!(f64: "REAL",
    |it| (it.is_finite() && it.to_bits() != (-0.0_f64).to_bits()).then_some(Value::Real(*it)),
    |it| it.as_f64().ok());
stored!(String: "TEXT", |it| Some(it.clone().into()), |it| Some(it.as_str().ok()?.into()));
stored!(Outcome, State: "TEXT",
    |it| Some(serde_json::json!(it).as_str()?.to_owned().into()),
    |it| Self::deserialize(StrDeserializer::<Error>::new(it.as_str().ok()?)).ok());
stored!(Vec<String>, BTreeMap<String, NodeQuality>: "TEXT",
    |it| serde_json::to_string(it).ok().map(Value::Text),
    |it| serde_json::from_str(it.as_str().ok()?).ok());
