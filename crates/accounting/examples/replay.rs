//! Replays a trace from standard input, and prints the record that the accounting makes of it.
//! With `--actions` it prints every action instead, in order.

use std::io::{Read, Write};
use std::process::ExitCode;

use steptally_accounting::trace::Trace;

fn main() -> ExitCode {
    let result = match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [] => replay(false),
        [flag] if flag == "--actions" => replay(true),
        _ => Err("usage: replay [--actions] <TRACE".into()),
    };
    result.map_or_else(
        |error| {
            eprintln!("replay: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn replay(shows_actions: bool) -> Result<(), Box<dyn std::error::Error>> {
    let mut text = Vec::new();
    std::io::stdin().read_to_end(&mut text)?;
    let replay = Trace::parse(&text)?.replay();
    let mut out = std::io::stdout().lock();
    if shows_actions {
        replay
            .actions
            .iter()
            .try_for_each(|it| writeln!(out, "{it:?}"))?;
    } else {
        out.write_all(replay.record.to_line().as_bytes())?;
    }
    Ok(())
}
