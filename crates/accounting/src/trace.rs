//! A trace: every input of one step, as lines of JSON after a header.
//!
//! It holds pids, process names and counters, but no arguments, environment or paths. Its format
//! belongs to the release that wrote it, and is no interface.

use serde::{Deserialize, Serialize};
use steptally_core::record::{Event, Record};

use crate::action::Action;
use crate::input::{Input, Setup};
use crate::tracker::Tracker;

const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
struct Header {
    steptally_trace: u32,
    /// The version of steptally that wrote it.
    version: String,
    setup: Setup,
}

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("not a steptally trace: {0}")]
    NoHeader(serde_json::Error),
    #[error("the trace has format {0}, from steptally {1}, and this one reads format {FORMAT}")]
    OtherFormat(u32, String),
    #[error("line {0} of the trace is damaged: {1}")]
    Damaged(usize, serde_json::Error),
}

pub fn header_line(setup: Setup) -> Vec<u8> {
    line(&Header {
        steptally_trace: FORMAT,
        version: env!("CARGO_PKG_VERSION").into(),
        setup,
    })
}

pub fn input_line(input: &Input) -> Vec<u8> {
    line(input)
}

fn line(value: &impl Serialize) -> Vec<u8> {
    // Nothing in a trace can fail to serialise: it has no map with keys other than text.
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    line
}

#[derive(Debug, Clone, PartialEq)]
pub struct Trace {
    pub setup: Setup,
    pub inputs: Vec<Input>,
}

/// What the accounting made of a trace.
#[derive(Debug, Clone, PartialEq)]
pub struct Replay {
    /// The figures and the announced events. What only the host knows, such as the job, is empty.
    pub record: Record,
    pub actions: Vec<Action>,
}

impl Trace {
    /// A last line that is cut short, as when the writer was killed, is left out.
    pub fn parse(text: &[u8]) -> Result<Self, TraceError> {
        let mut lines = text.split_inclusive(|byte| *byte == b'\n');
        let header: Header = serde_json::from_slice(lines.next().unwrap_or_default())
            .map_err(TraceError::NoHeader)?;
        if header.steptally_trace != FORMAT {
            return Err(TraceError::OtherFormat(
                header.steptally_trace,
                header.version,
            ));
        }
        let inputs = (2..)
            .zip(lines)
            .filter(|(_, line)| line.ends_with(b"\n"))
            .map(|(number, line)| {
                serde_json::from_slice(line).map_err(|error| TraceError::Damaged(number, error))
            });
        Ok(Self {
            setup: header.setup,
            inputs: inputs.collect::<Result<_, _>>()?,
        })
    }

    pub fn replay(&self) -> Replay {
        let mut tracker = Tracker::new(self.setup);
        let actions: Vec<Action> = self.inputs.iter().flat_map(|it| tracker.step(it)).collect();
        let announced = |action: &Action| match action {
            Action::Announce(event) => Some(Event::clone(event)),
            _ => None,
        };
        let mut record = Record {
            events: actions.iter().filter_map(announced).collect(),
            shared_left_bytes: Some(tracker.account().memory().shared_left_bytes()),
            ..Record::default()
        };
        tracker.fill(&mut record, false);
        Replay { record, actions }
    }
}
