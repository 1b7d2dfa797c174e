//! The command's process: held until it is being measured, and then treated as a shell would.

use std::ffi::{OsString, c_int};
use std::io::{self, PipeWriter, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{
    Resource, Rlimit, WaitOptions, getpid, set_child_subreaper, setrlimit, wait,
};
use steptally_accounting::observation::Exit;
use steptally_linux::sys::signal_set;

const ENDINGS: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];
const MESSAGES: [c_int; 5] = [
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGXCPU,
    libc::SIGWINCH,
];

/// Rust's runtime ignores SIGPIPE before `main`, so the caller's choice is noted earlier still.
static CALLER_IGNORES_SIGPIPE: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = note_sigpipe;

extern "C" fn note_sigpipe() {
    // SAFETY: no handler is set yet, so the disposition is only swapped and put back.
    let before = unsafe {
        let before = libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        libc::signal(libc::SIGPIPE, before);
        before
    };
    CALLER_IGNORES_SIGPIPE.store(before == libc::SIG_IGN, Ordering::Relaxed);
}

pub struct Child {
    pid: i32,
    gate: Option<PipeWriter>,
    awaited: libc::sigset_t,
    was_cancelled: bool,
}

impl Child {
    /// Forks the command's process, which waits for `release`. Call it before any thread is
    /// started.
    pub fn fork_held(command: &[OsString]) -> io::Result<Self> {
        // Orphans then become our children, which is how they are found.
        set_child_subreaper(Some(getpid()))?;
        let (mut gate_exit, gate) = io::pipe()?;
        let awaited = signal_set(&[&ENDINGS[..], &MESSAGES, &[libc::SIGCHLD]].concat());
        let mut mask = signal_set(&[]);
        // SAFETY: the sets are initialised, and with one thread the child may do anything.
        let (pid, on_child) = unsafe {
            libc::sigprocmask(libc::SIG_BLOCK, &awaited, &mut mask);
            let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            (libc::fork(), on_child)
        };
        if pid != 0 {
            let child = Self {
                pid,
                gate: Some(gate),
                awaited,
                was_cancelled: false,
            };
            return if pid > 0 {
                Ok(child)
            } else {
                Err(io::Error::last_os_error())
            };
        }

        drop(gate);
        // With no byte the parent has given up, and the command must not run unattended.
        if gate_exit.read_exact(&mut [0]).is_err() {
            std::process::exit(125);
        }
        let restore = move || {
            let on_pipe = if CALLER_IGNORES_SIGPIPE.load(Ordering::Relaxed) {
                libc::SIG_IGN
            } else {
                libc::SIG_DFL
            };
            // SAFETY: these put back what our own caller gave us, none of which is a handler.
            unsafe {
                libc::signal(libc::SIGPIPE, on_pipe);
                libc::signal(libc::SIGCHLD, on_child);
                libc::sigprocmask(libc::SIG_SETMASK, &mask, null_mut());
            }
            Ok(())
        };
        let mut program = Command::new(&command[0]);
        // SAFETY: `restore` makes only calls that are safe between fork and exec.
        let error = unsafe { program.args(&command[1..]).pre_exec(restore) }.exec();
        log::error!("cannot run {}: {error}", command[0].display());
        std::process::exit(if error.kind() == io::ErrorKind::NotFound {
            127
        } else {
            126
        });
    }

    pub fn pid(&self) -> u32 {
        self.pid as u32
    }

    pub fn release(&mut self) {
        let _ = self.gate.take().map(|mut gate| gate.write_all(&[0]));
    }

    /// Whether we were asked to end while it ran.
    pub fn was_cancelled(&self) -> bool {
        self.was_cancelled
    }

    /// Passes on signals and waits for orphans, until the command itself ends.
    pub fn wait(&mut self, on_ending: impl Fn()) -> io::Result<Exit> {
        loop {
            let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
            // SAFETY: the set is initialised, and all zeros is a valid siginfo for it to fill.
            let (signal, info) = unsafe {
                (
                    libc::sigwaitinfo(&self.awaited, info.as_mut_ptr()),
                    info.assume_init(),
                )
            };
            if signal == libc::SIGCHLD {
                if let Some(exit) = self.reap()? {
                    return Ok(exit);
                }
            } else if signal > 0 {
                if !self.has_got_it_too(&info) {
                    // SAFETY: the pid is our child's and has not been waited for, so it is not reused.
                    unsafe { libc::kill(self.pid, signal) };
                }
                if ENDINGS.contains(&signal) {
                    self.was_cancelled = true;
                    on_ending();
                }
            }
        }
    }

    fn reap(&mut self) -> io::Result<Option<Exit>> {
        let mut exit = None;
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid.as_raw_nonzero().get() == self.pid => {
                    exit = Some(Exit::from_wait_status(status.as_raw()));
                }
                Ok(Some(_)) => {}
                Err(error) if exit.is_none() => return Err(error.into()),
                Ok(None) | Err(_) => break,
            }
        }
        // Slurm signals a step's processes one by one, and ours may be the later.
        self.was_cancelled |=
            exit == Some(Exit::Signal(libc::SIGTERM as u8)) && is_pending(libc::SIGTERM);
        Ok(exit)
    }

    /// A terminal signals the whole group, and Slurm every process of an srun step.
    fn has_got_it_too(&self, info: &libc::siginfo_t) -> bool {
        if info.si_code == libc::SI_KERNEL {
            return matches!(info.si_signo, libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH);
        }
        // SAFETY: a signal that a process sent carries the sender's pid.
        let sender = unsafe { info.si_pid() };
        let is_from_slurm =
            std::fs::read(format!("/proc/{sender}/comm")).is_ok_and(|name| name == b"slurmstepd\n");
        is_from_slurm && std::env::var_os("SLURM_STEP_ID").is_some()
    }
}

fn is_pending(signal: c_int) -> bool {
    let mut pending = signal_set(&[]);
    // SAFETY: the set is initialised.
    unsafe { libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, signal) == 1 }
}

/// Ends as the command did: by its signal, so that a shell's loop stops at Ctrl-C.
pub fn pass_on(exit: Exit) -> ExitCode {
    if let Exit::Signal(signal) = exit {
        // The command has written its own core file, if it was to.
        let _ = setrlimit(
            Resource::Core,
            Rlimit {
                current: Some(0),
                maximum: Some(0),
            },
        );
        let signal = c_int::from(signal);
        // SAFETY: nothing is left to do, so ending here loses nothing.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &signal_set(&[signal]), null_mut());
            libc::raise(signal);
        }
    }
    ExitCode::from(exit.shell_code())
}
