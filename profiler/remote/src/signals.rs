//! Handles the host's interrupts: they cancel a connection attempt, and later go to the device.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
};

use nix::{
    sys::signal::{SigSet, Signal, kill},
    unistd::Pid,
};

use super::channel::{Kind, Sender};

pub fn interrupts() -> SigSet {
    SigSet::from_iter([Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGHUP])
}

/// A signal came before the command started.
#[derive(Clone, Copy, Debug)]
pub struct Interrupted(Signal);

enum Stage {
    /// Holds the pid of adb or ssh.
    Connecting(Pid),
    Cancelled(Interrupted),
    Running(Sender),
}

#[derive(Clone)]
pub struct Forwarder(Arc<Mutex<Stage>>);

impl Forwarder {
    /// Every thread must have the interrupts blocked.
    pub fn start(link_pid: u32) -> Self {
        let forwarder =
            Self(Arc::new(Mutex::new(Stage::Connecting(Pid::from_raw(link_pid as i32)))));
        let shared = forwarder.clone();
        thread::spawn(move || {
            while let Ok(signal) = interrupts().wait() {
                let mut stage = shared.stage();
                match &*stage {
                    Stage::Connecting(link) => {
                        let _ = kill(*link, Signal::SIGTERM);
                        *stage = Stage::Cancelled(Interrupted(signal));
                    }
                    Stage::Cancelled(_) => {}
                    Stage::Running(agent) => {
                        drop(agent.send(Kind::Signal, signal.as_str().as_bytes()))
                    }
                }
            }
        });
        forwarder
    }

    pub fn check(&self) -> Result<(), Interrupted> {
        self.stage().check()
    }

    /// Sends the agent its `Start` message under the lock, so that no signal can be sent before it.
    pub fn start_run(&self, agent: &Sender, arguments: &[u8]) -> Result<(), Interrupted> {
        let mut stage = self.stage();
        stage.check()?;
        // A lost link is reported when the reply is read.
        let _ = agent.send(Kind::Start, arguments);
        *stage = Stage::Running(agent.clone());
        Ok(())
    }

    fn stage(&self) -> MutexGuard<'_, Stage> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Stage {
    fn check(&self) -> Result<(), Interrupted> {
        if let Self::Cancelled(interrupted) = self { Err(*interrupted) } else { Ok(()) }
    }
}

impl Interrupted {
    pub fn exit_code(&self) -> u8 {
        128 + self.0 as u8
    }
}

impl fmt::Display for Interrupted {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "stopped by {} before the command started", self.0)
    }
}

impl std::error::Error for Interrupted {}
