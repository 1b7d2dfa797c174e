//! Plays a history: the kernel acts, and each step's sampler watches.

use std::collections::VecDeque;

use steptally_accounting::input::Input;
use steptally_core::limit::Limits;
use steptally_core::units::MILLISECOND_NS;

use super::exchange::Exchange;
use super::history::{Machine, Op, Turn};
use super::kernel::Kernel;
use super::sampler::{Node, Sampler};

/// The time before each sample that a history calls for.
const SAMPLE_GAP_NS: u64 = 200 * MILLISECOND_NS;

#[derive(Debug)]
pub struct Job {
    node: Node,
    pub samplers: Vec<Sampler>,
}

impl Job {
    /// Starts each step with its limits, and samples it once before it runs.
    pub fn start(machine: Machine, limits: impl Fn(usize) -> Limits) -> Self {
        let mut job = Self {
            node: Node {
                kernel: Kernel::new(machine),
                exchange: Exchange::default(),
            },
            samplers: Vec::new(),
        };
        for step in 0..machine.steps {
            job.samplers
                .push(Sampler::start(&mut job.node, step, limits(step)));
            job.play(&[Turn::Sample(step)], |_, _| ());
        }
        job
    }

    pub fn kernel(&self) -> &Kernel {
        &self.node.kernel
    }

    pub fn killed_steps(&self) -> usize {
        self.samplers.iter().filter(|it| it.has_killed()).count()
    }

    pub fn change_limits(&mut self, limits: Limits) {
        for sampler in &mut self.samplers {
            sampler.input(&mut self.node, Input::LimitsChanged(limits));
        }
    }

    /// Calls `check` after each sample.
    pub fn play(&mut self, turns: &[Turn], mut check: impl FnMut(&Kernel, &Sampler)) {
        // A count takes the ops that come next, and the turns between those come after it.
        let mut taken_ops = 0;
        for (index, turn) in turns.iter().enumerate() {
            let (now_ns, check) = (self.node.kernel.now_ns, &mut check);
            match *turn {
                Turn::Act(..) if taken_ops > 0 => taken_ops -= 1,
                Turn::Act(who, op) => {
                    self.node.kernel.act(who, op);
                    for sampler in &mut self.samplers {
                        sampler.check_limit(&mut self.node);
                        sampler.check_presence(&mut self.node);
                    }
                }
                Turn::Sample(step) => self.sample(step, now_ns + SAMPLE_GAP_NS, (0, &[]), check),
                Turn::InterruptedSample(step, first, ref ops) => {
                    self.sample(step, now_ns + SAMPLE_GAP_NS, (first, ops), check);
                }
                Turn::Scan(step) => drop(self.samplers[step].work_on_scan(&mut self.node)),
                Turn::Pause(ms) => self.pause(now_ns + ms * MILLISECOND_NS, check),
            }
            for sampler in self.samplers.iter_mut().filter(|it| it.is_counting) {
                let next = turns[index + 1..]
                    .iter()
                    .take_while(|it| !matches!(it, Turn::InterruptedSample(..)));
                let acts = next.filter_map(|it| match *it {
                    Turn::Act(who, op) => Some((who, op)),
                    _ => None,
                });
                let mut ops: VecDeque<_> = acts.skip(taken_ops).collect();
                let offered = ops.len();
                sampler.count(&mut self.node, &mut ops);
                taken_ops += offered - ops.len();
            }
        }
    }

    fn pause(&mut self, until_ns: u64, check: &mut impl FnMut(&Kernel, &Sampler)) {
        while let Some(due_ns) = self
            .samplers
            .iter()
            .filter_map(|it| it.due_ns(&self.node))
            .min()
        {
            let at_ns = due_ns.max(self.node.kernel.now_ns + MILLISECOND_NS);
            if at_ns > until_ns {
                break;
            }
            for step in 0..self.samplers.len() {
                if self.samplers[step]
                    .due_ns(&self.node)
                    .is_some_and(|it| it <= at_ns)
                {
                    while self.samplers[step].work_on_scan(&mut self.node) {}
                    self.sample(step, at_ns, (0, &[]), check);
                    self.samplers[step].count(&mut self.node, &mut VecDeque::new());
                }
            }
        }
        self.node.kernel.advance_to(until_ns);
    }

    fn sample(
        &mut self,
        step: usize,
        at_ns: u64,
        interruption: (usize, &[(usize, Op)]),
        check: &mut impl FnMut(&Kernel, &Sampler),
    ) {
        if !self.node.exchange.members[step].has_left {
            self.node.kernel.advance_to(at_ns);
            self.samplers[step].sample(&mut self.node, interruption);
            check(&self.node.kernel, &self.samplers[step]);
        }
    }
}
