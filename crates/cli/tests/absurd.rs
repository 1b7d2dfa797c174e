//! A user can write anything in their own records, and an admin's command must survive reading it.

mod common;

use std::fs;

use common::Scratch;
use common::records::{VIEWS, job, shown, store};
use serde_json::{Value, json};

#[test]
fn no_number_in_a_record_panics_a_view() {
    fn fill(value: &mut Value, whole: u64, real: f64) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|it| fill(it, whole, real)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    match key {
                        _ if key.ends_with("_bytes") || key.ends_with("_ms") => {
                            *field = json!(whole)
                        }
                        _ if key.ends_with("seconds") => *field = json!(real),
                        _ if key == "cpus" => *field = json!(whole as u32),
                        _ => fill(field, whole, real),
                    }
                }
            }
            _ => {}
        }
    }
    for (whole, real) in [
        (0, 0.0),
        (u64::MAX, f64::MAX),
        (1, f64::MIN),
        (u64::MAX / 2, 1e-300),
        (1, 1e15),
    ] {
        let scratch = Scratch::new();
        let mut record = json!(job(1, "odd", 1));
        record["enforcers"] = json!(["over_memory_kill"]);
        record["events"] = json!([{
            "seconds": 0, "kind": "over_limit", "scope": "job", "limit_bytes": 0, "used_bytes": 0,
            "killed": whole == 1, "scene": { "memory_bytes": 0, "climb_from_bytes": 0 },
        }]);
        fill(&mut record, whole, real);
        fs::write(store(&scratch, &job(1, "odd", 1)), record.to_string()).unwrap();
        for view in VIEWS {
            assert!(!shown(&scratch, view).is_empty(), "{view}");
        }
    }
}
