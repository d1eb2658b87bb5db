//! NVIDIA's cards, through `nvidia-smi`: a static binary cannot load their library.

use std::{
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    sync::mpsc::{self, Receiver, TryRecvError},
    thread,
    time::Duration,
};

use faultscope_trace::power::{Quantity, Rail, Reading, Sensors};
use nix::sys::{prctl::set_pdeathsig, signal::Signal};

use super::Source;

const QUERY: &str =
    "--query-gpu=index,power.draw,temperature.gpu,clocks.sm,clocks_throttle_reasons.active";
/// Recent cards average `power.draw` over this long.
const AVERAGED_NS: u64 = 1_000_000_000;
const START_TIMEOUT: Duration = Duration::from_secs(3);
/// The power cap, the hardware's slowdown and brake, and both thermal slowdowns.
const THROTTLING: u64 = 0x4 | 0x8 | 0x20 | 0x40 | 0x80;

pub fn find(root: &Path, interval_ns: u64) -> Option<Source> {
    root.join("dev/nvidiactl").metadata().ok()?;
    let mut command = Command::new("nvidia-smi");
    command.args([
        QUERY,
        "--format=csv,noheader,nounits",
        "-lms",
        &(interval_ns / 1_000_000).max(20).to_string(),
    ]);
    command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    // SAFETY: the closure makes one system call. The program then ends with the calling thread.
    let mut child =
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) }.spawn().ok()?;
    let (sender, lines) = mpsc::channel();
    let output = BufReader::new(child.stdout.take()?);
    thread::spawn(move || {
        let _ = output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line));
        child.wait()
    });
    from_lines(lines, interval_ns)
}

/// A round of lines has one for each card.
pub(super) fn from_lines(lines: Receiver<String>, interval_ns: u64) -> Option<Source> {
    let (mut seen, mut cards) = (Vec::new(), Vec::new());
    while let Ok(line) = lines.recv_timeout(START_TIMEOUT) {
        let (card, fields) = parse(&line)?;
        if seen.contains(&card) {
            break;
        }
        seen.push(card);
        cards.extend(fields[0].map(|_| card));
    }
    cards.first()?;
    let rails = cards.iter().map(|card| Rail {
        source: "nvidia".to_owned(),
        name: format!("GPU{card}"),
        counted: true,
        quantity: Quantity::Watts,
        interval_ns: interval_ns.max(AVERAGED_NS),
    });
    let sensors = Sensors { rails: rails.collect(), ..Sensors::default() };
    let read = move |reading: &mut Reading| loop {
        let (card, [watts, celsius, mhz, reasons]) = match lines.try_recv().map(|line| parse(&line))
        {
            Ok(Some(parsed)) => parsed,
            Ok(None) => continue,
            Err(TryRecvError::Empty) => return,
            Err(TryRecvError::Disconnected) => {
                return reading.rails.extend((0..cards.len()).map(|rail| (rail, None)));
            }
        };
        reading
            .rails
            .extend(cards.iter().position(|&known| known == card).map(|rail| (rail, watts)));
        reading.celsius = reading.celsius.into_iter().chain(celsius).reduce(f64::max);
        reading.gpu_mhz = reading.gpu_mhz.into_iter().chain(mhz).reduce(f64::max);
        reading.throttled =
            reading.throttled.max(reasons.map(|bits| bits as u64 & THROTTLING != 0));
    };
    Some(Source { sensors, read: Box::new(read) })
}

/// A field that a card lacks reads `[N/A]`.
fn parse(line: &str) -> Option<(u32, [Option<f64>; 4])> {
    let mut fields = line.split(',').map(str::trim);
    let card = fields.next()?.parse().ok()?;
    let number = |field: &str| match field.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(|bits| bits as f64),
        None => field.parse().ok().filter(|number: &f64| number.is_finite()),
    };
    Some((card, [(); 4].map(|()| fields.next().and_then(number))))
}
