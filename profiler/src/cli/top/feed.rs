//! The feed: prints a frame of JSON each second, for `--json` or for the process that draws.

use std::{
    io::{self, Write},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use faultscope_analysis::live::frame::Message;

use super::Args;
use crate::live::Fleet;

const TICK: Duration = Duration::from_secs(1);
/// Long enough for a watcher to start and collect its first second of data.
const FIRST_TICK: Duration = Duration::from_millis(1500);

pub fn run(args: &Args) -> Result<()> {
    let mut fleet = Fleet::new(args.pid, args.power.each_second(), args.feed)?;
    let (sender, requests) = mpsc::channel();
    // With `--json` no requests come, but the sender must live or the channel would close.
    let _sender = if args.feed {
        thread::spawn(move || {
            io::stdin()
                .lines()
                .map_while(Result::ok)
                .filter_map(|line| line.parse().ok())
                .try_for_each(|pid: u32| sender.send(pid))
        });
        None
    } else {
        Some(sender)
    };
    let (mut due, mut frames) = (Instant::now() + FIRST_TICK, 0);
    fleet.update();
    while args.count != Some(frames) && !fleet.is_over() {
        match requests.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(pid) => print(&Message::Saved {
                pid,
                trace: fleet.trace(pid).map_err(|error| format!("{error:#}")),
            })?,
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                fleet.update();
                if args.feed {
                    print(&Message::Frame(fleet.frame()))
                } else {
                    print(&fleet.frame())
                }?;
                (due, frames) = (Instant::now().max(due + TICK), frames + 1);
            }
        }
    }
    Ok(())
}

fn print(line: &impl serde::Serialize) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all((serde_json::to_string(line)? + "\n").as_bytes())?;
    out.flush()
}
