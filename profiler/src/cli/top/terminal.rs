//! Draws `top` and handles its keys. The terminal is restored however `top` ends.

use std::{
    env,
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::SystemTime,
};

use anyhow::{Context, Result};
use faultscope_analysis::live::frame::Message;
use faultscope_host::output::{Kind, write_as};
use faultscope_report::screen::{Palette, Screen};
use nix::{
    sys::signal::{SigSet, Signal, kill},
    unistd::Pid,
};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

enum Input {
    Feed(Message),
    /// Bytes from the feed's stderr.
    FeedStderr(Vec<u8>),
    FeedEnded,
    Terminal(Event),
    Signal(Signal),
}

/// Restores the terminal when dropped.
struct TerminalGuard(ratatui::DefaultTerminal);

impl Drop for TerminalGuard {
    fn drop(&mut self) {
        let _ = ratatui::try_restore();
    }
}

/// Returns the exit status.
pub fn run() -> Result<u8> {
    let (sender, inputs) = mpsc::channel();
    let interrupts =
        SigSet::from_iter([Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGHUP]);
    interrupts.thread_block()?;
    let mut feed = start_feed(interrupts, &sender)?;
    let signalled = sender.clone();
    thread::spawn(move || {
        interrupts.wait().map(|signal| signalled.send(Input::Signal(signal)).is_ok())
    });
    let mut deferred_stderr = Vec::new();
    let shown = show(&mut feed, sender, &inputs, &mut deferred_stderr);
    drop(feed.stdin.take());
    if !matches!(shown, Ok(None)) {
        let _ = kill(Pid::from_raw(feed.id() as i32), Signal::SIGTERM);
    }
    let status = feed.wait()?;
    let _ = io::stderr().write_all(&deferred_stderr);
    Ok(shown?.unwrap_or(status.code().unwrap_or(1) as u8))
}

fn start_feed(interrupts: SigSet, inputs: &Sender<Input>) -> Result<Child> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["top", "--feed"]).args(env::args_os().skip(2));
    // SAFETY: changing the signal mask is async-signal-safe, so it may run between fork and exec.
    unsafe { command.pre_exec(move || Ok(interrupts.thread_unblock()?)) };
    let mut feed =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (stdout, mut stderr) =
        feed.stdout.take().zip(feed.stderr.take()).context("the feed has no pipes")?;
    let (on_stdout, on_stderr) = (inputs.clone(), inputs.clone());
    let stderr_reader = thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = stderr.read(&mut buffer) {
            let _ = on_stderr.send(Input::FeedStderr(buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        let messages =
            BufReader::new(stdout).lines().map_while(|line| serde_json::from_str(&line.ok()?).ok());
        let _ = messages.map(Input::Feed).try_for_each(|input| on_stdout.send(input).map_err(drop));
        let _ = stderr_reader.join();
        let _ = on_stdout.send(Input::FeedEnded);
    });
    Ok(feed)
}

/// Returns the exit status, or `None` if the feed ended first.
fn show(
    feed: &mut Child,
    keys: Sender<Input>,
    inputs: &Receiver<Input>,
    deferred_stderr: &mut Vec<u8>,
) -> Result<Option<u8>> {
    let has_colour = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let (mut screen, mut keys, mut terminal) =
        (Screen::new(Palette { has_colour }), Some(keys), None::<TerminalGuard>);
    for input in inputs {
        match input {
            Input::FeedEnded => break,
            Input::Signal(signal) => return Ok(Some(128 + signal as u8)),
            // Until the first frame, ssh may still need the terminal for a password.
            Input::FeedStderr(bytes) if terminal.is_none() => io::stderr().write_all(&bytes)?,
            Input::FeedStderr(bytes) => deferred_stderr.extend(bytes),
            Input::Feed(Message::Frame(frame)) => {
                if let Some(keys) = keys.take() {
                    terminal = Some(TerminalGuard(ratatui::try_init()?));
                    thread::spawn(move || {
                        while event::read()
                            .is_ok_and(|event| keys.send(Input::Terminal(event)).is_ok())
                        {
                        }
                    });
                }
                screen.show(frame);
            }
            Input::Feed(Message::Saved { pid, trace }) => {
                let saved = trace.map_err(anyhow::Error::msg).and_then(|trace| save(pid, &trace));
                screen.notice = Some(saved.map_or_else(
                    |error| format!("not saved: {error:#}"),
                    |path| format!("saved {}", path.display()),
                ));
            }
            Input::Terminal(Event::Key(key)) => {
                screen.notice = None;
                match key.code {
                    KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                        return Ok(Some(0));
                    }
                    KeyCode::Char('q') | KeyCode::Esc => return Ok(Some(0)),
                    KeyCode::Up | KeyCode::Char('k') => screen.choose(-1),
                    KeyCode::Down | KeyCode::Char('j') => screen.choose(1),
                    KeyCode::Char('m') => screen.next_model(),
                    KeyCode::Char('p' | ' ') => screen.is_paused ^= true,
                    KeyCode::Char('s') => {
                        // A failed write means that the feed has ended, which arrives as
                        // `FeedEnded`.
                        let _ = screen
                            .chosen()
                            .zip(feed.stdin.as_mut())
                            .map(|(pid, requests)| writeln!(requests, "{pid}"));
                    }
                    _ => {}
                }
            }
            // The redraw below handles a resize.
            Input::Terminal(_) => {}
        }
        if let Some(TerminalGuard(terminal)) = &mut terminal {
            terminal.draw(|canvas| screen.draw(canvas))?;
        }
    }
    Ok(None)
}

fn save(pid: u32, trace: &[u8]) -> Result<PathBuf> {
    let time =
        humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace([':', '-'], "");
    let path = PathBuf::from(format!("top-{pid}-{time}.trace"));
    write_as(Kind::Trace, Some(&path), |out| Ok(out.write_all(trace)?))?;
    Ok(path)
}
