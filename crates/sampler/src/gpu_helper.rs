//! The process that reads a step's GPUs, as its host sees it.
//!
//! A driver can block for good, and a process with such a thread cannot exit. So drivers are only
//! ever called in `steptally gpu-helper`, and nothing here waits for it.

use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use steptally_accounting::gpu::{GpuMessage, GpuOrder, GpuSetup, ToHelper};
use steptally_core::record::{GpuDevice, GpuPart};
use steptally_linux::cgroup::leave_job_cgroups;
use steptally_linux::detached::{Channel, Received};

/// Later processes are found as these ones' descendants.
const MOST_MEMBERS: usize = 4096;

#[derive(Debug)]
pub struct GpuHelper {
    /// `None` once either side has ended.
    channel: Option<Channel>,
    /// Why there never was a channel.
    failure: Option<io::Error>,
    /// Whether its latest message was a problem, which then explains its end.
    has_given_cause: bool,
    order: GpuOrder,
    members: Vec<u32>,
    buffer: Vec<u8>,
}

impl GpuHelper {
    /// Starts the first of `programs` that runs. Call it before the host becomes a subreaper or
    /// counts its children's usage. With `leaves_job`, the helper leaves the job's cgroups.
    pub fn start(programs: &[PathBuf], order: GpuOrder, leaves_job: bool) -> Self {
        let mut commands = Vec::from_iter(programs.iter().map(Command::new));
        for command in &mut commands {
            command.arg0("steptally").arg("gpu-helper");
            if leaves_job {
                command.current_dir("/");
            }
        }
        let started = Channel::to_orphan(|| {
            let message = match leaves_job.then(leave_job_cgroups) {
                Some(Err(error)) => format!("its helper cannot leave the job's cgroups: {error}"),
                _ => exec_any(&mut commands),
            };
            let problem =
                serde_json::to_vec(&GpuMessage::problem_of_all(message)).unwrap_or_default();
            let _ = Channel::on_stdin().and_then(|it| it.send(&problem, true));
        });
        let (channel, failure) = match started {
            Ok(channel) => (Some(channel), None),
            Err(error) => (None, Some(error)),
        };
        Self {
            channel,
            failure,
            has_given_cause: false,
            order,
            members: Vec::new(),
            buffer: Vec::new(),
        }
    }

    pub(crate) fn setup(&self, idle_notice_ns: Option<u64>) -> GpuSetup {
        let allocated = self.order.allocation.iter().flat_map(|allocation| {
            allocation.slots.iter().map(|slot| GpuDevice {
                index: Some(slot.index),
                part: match allocation.is_shared {
                    true => GpuPart::Shard,
                    false => GpuPart::Whole,
                },
                ..GpuDevice::default()
            })
        });
        GpuSetup {
            allocated: allocated.collect(),
            idle_notice_ns,
        }
    }

    /// Has it begin to read.
    pub fn order(&self) {
        self.send(&ToHelper::Order(self.order.clone()));
    }

    /// `pids` has the oldest first.
    pub(crate) fn set_members(&mut self, mut pids: Vec<u32>) {
        pids.truncate(MOST_MEMBERS);
        if pids != self.members && self.send(&ToHelper::Members(pids.clone())) {
            self.members = pids;
        }
    }

    /// Readable when there is a message.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.channel.as_ref().map(Channel::fd)
    }

    /// The next message that has arrived. The helper's end is the last.
    pub fn receive(&mut self) -> Option<GpuMessage> {
        if let Some(error) = self.failure.take() {
            return Some(GpuMessage::problem_of_all(format!(
                "its helper cannot be started: {error}"
            )));
        }
        let cause = match self.channel.as_ref()?.receive(&mut self.buffer, false) {
            Received::Nothing => return None,
            Received::Message(bytes) => match serde_json::from_slice(bytes) {
                Ok(message) => {
                    self.has_given_cause = matches!(message, GpuMessage::Problem { .. });
                    return Some(message);
                }
                Err(_) => "its helper is from another release of steptally",
            },
            Received::Closed => "its helper ended early, as when the driver's library crashes",
        };
        self.channel = None;
        (!self.has_given_cause).then(|| GpuMessage::problem_of_all(cause.into()))
    }

    fn send(&self, message: &ToHelper) -> bool {
        let bytes = serde_json::to_vec(message).unwrap_or_default();
        (self.channel.as_ref()).is_some_and(|it| it.send(&bytes, false).is_ok())
    }
}

/// Returns only if none of them runs, with the first one's failure.
fn exec_any(commands: &mut [Command]) -> String {
    let failures = commands.iter_mut().map(|command| {
        let error = command.exec();
        format!(
            "its helper {} cannot be run: {error}",
            command.get_program().display()
        )
    });
    Vec::from_iter(failures)
        .into_iter()
        .next()
        .unwrap_or_default()
}
