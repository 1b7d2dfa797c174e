//! `steptally top`.

mod choice;
mod feed;
mod frame;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};
use steptally_core::record::Outcome;
use steptally_core::report::Report;

use self::choice::{Choice, choose};
use self::feed::Feed;
use self::frame::frame;
use crate::arguments::TopOptions;
use crate::job_spec::JobSpec;
use crate::places::Places;
use crate::print::{print_json, print_lines};
use crate::show::report::WithFindings;
use crate::terminal::wrap;
use crate::{history, lookup};

const REFRESH: Duration = Duration::from_secs(1);
const KEY_WAIT: Duration = Duration::from_millis(100);

pub fn show(options: &TopOptions) -> Result<ExitCode> {
    let places = Places::find(options.reading.dir.as_deref());
    let running = || places.reads_site.then(feed::newest_running_id).flatten();
    let spec = match &options.choice.jobs()[..] {
        [] => running().map_or_else(|| lookup::last_job(&places), |it| Ok(JobSpec::whole(it)))?,
        [spec] => spec.clone(),
        _ => bail!("top shows one job; name only one"),
    };
    if options.serve {
        let job_id = spec.target.id().context("--serve takes a plain job id")?;
        return feed::serve(&places, job_id).map(|()| ExitCode::SUCCESS);
    }
    let node = options.node.as_deref();
    let Choice { job, note } = choose(&places, &spec, &options.choice.clusters(), node)?;
    let is_whole_job = job.step.is_none();
    let mut feed = Feed::open(places.clone(), job, node)?;
    let mut report = feed.next()?;
    let is_interactive = io::stdout().is_terminal() && io::stdin().is_terminal();
    // An allocation may go on between its steps. A view that follows it would ask Slurm each second.
    if is_whole_job && (options.once || options.reading.json || !is_interactive) {
        history::settle(&places, &mut report);
    }
    if options.reading.json {
        note.iter().for_each(|it| log::warn!("{it}"));
        return print_json(&WithFindings::of(&report)).map(|()| ExitCode::SUCCESS);
    }
    let note: Vec<String> = note.iter().flat_map(|it| wrap("", "", it)).collect();
    if !options.once && is_interactive {
        match watch(feed, report, &note)? {
            Some(ended) => report = ended,
            None => return Ok(ExitCode::SUCCESS),
        }
    }
    print_lines([note, frame(&report, usize::MAX)].concat()).map(|()| ExitCode::SUCCESS)
}

/// Returns the job's last report if it ends, and `None` if the user leaves first.
fn watch(mut feed: Feed, mut report: Report, note: &[String]) -> Result<Option<Report>> {
    let (send, reports) = mpsc::channel();
    let (stop, stopped) = mpsc::channel::<()>();
    thread::scope(|scope| {
        // On a thread, so that keys work while a node is slow to answer.
        scope.spawn(move || {
            while stopped.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                let _ = send.send(feed.next());
            }
        });
        let (_stop, screen) = (stop, Screen::enter()?);
        let mut is_stale = true;
        while report.outcome == Outcome::Running {
            if is_stale {
                screen.draw(&report, note)?;
            }
            is_stale = event::poll(KEY_WAIT)?;
            if is_stale && is_quit(&event::read()?) {
                return Ok(None);
            }
            if let Ok(next) = reports.try_recv() {
                (report, is_stale) = (next?, true);
            }
        }
        Ok(Some(report))
    })
}

fn is_quit(event: &Event) -> bool {
    event
        .as_key_press_event()
        .is_some_and(|key| match key.code {
            KeyCode::Char('q') | KeyCode::Esc => true,
            KeyCode::Char('c' | 'd') => key.modifiers.contains(KeyModifiers::CONTROL),
            _ => false,
        })
}

/// The whole terminal, which is restored however the view ends.
struct Screen;

impl Screen {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(
            io::stdout(),
            terminal::EnterAlternateScreen,
            terminal::DisableLineWrap,
            cursor::Hide
        )?;
        Ok(screen)
    }

    fn draw(&self, report: &Report, note: &[String]) -> io::Result<()> {
        let last_row = terminal::size()?.1.saturating_sub(1);
        let room = usize::from(last_row).saturating_sub(note.len());
        let mut lines = [note, &frame(report, room)].concat();
        lines.resize(last_row.into(), String::new());
        lines.push("q: quit".into());
        let mut text = Vec::new();
        for (row, line) in (0..=last_row).zip(lines) {
            queue!(text, cursor::MoveTo(0, row), Clear(ClearType::UntilNewLine))?;
            text.extend(line.bytes());
        }
        let mut out = io::stdout().lock();
        out.write_all(&text).and_then(|()| out.flush())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(
            io::stdout(),
            cursor::Show,
            terminal::EnableLineWrap,
            terminal::LeaveAlternateScreen
        );
        let _ = terminal::disable_raw_mode();
    }
}
