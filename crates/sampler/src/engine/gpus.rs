//! Takes the GPU helper's messages into the accounting, and tells it the step's processes.

use steptally_accounting::gpu::GpuMessage;
use steptally_accounting::input::Input;

use super::state::Engine;

/// More than a socket holds, so that only a helper gone wild is cut short.
const MOST_MESSAGES_AT_ONCE: usize = 2000;

impl Engine {
    pub(super) fn begin_gpus(&mut self) {
        if let Some(helper) = &self.gpus {
            helper.order();
            let idle_notice_ns = self.config.gpu_idle_notice.map(|it| it.as_nanos() as u64);
            self.step(Input::GpusOrdered(helper.setup(idle_notice_ns)));
        }
    }

    pub(super) fn share_members(&mut self) {
        if let Some(helper) = &mut self.gpus {
            let tracker = self.tracker.lock();
            let live = tracker.account().table().iter().filter(|it| it.is_live());
            let pids = Vec::from_iter(live.map(|it| it.id.pid));
            drop(tracker);
            helper.set_members(pids);
        }
    }

    pub fn collect_gpus(&mut self) {
        for _ in 0..MOST_MESSAGES_AT_ONCE {
            let Some(message) = self.gpus.as_mut().and_then(|it| it.receive()) else {
                return;
            };
            if let GpuMessage::Readings { cpu_ns, .. } = message {
                self.recording.count_gpu_readings(cpu_ns);
                // A suspended job's time counts for nothing.
                if self.recording.record.is_suspended() {
                    continue;
                }
            }
            self.step(Input::Gpus(message));
        }
    }

    pub(super) fn end_gpus(&mut self) {
        self.collect_gpus();
        self.gpus = None;
    }
}
