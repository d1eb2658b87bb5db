//! Announces phases and steps, and times them.

use std::fmt;
use std::time::{Duration, Instant};

use crate::markers::Markers;

#[derive(Default)]
pub struct Progress {
    markers: Markers,
    phases: Vec<Phase>,
    /// An index into `phases`, and when that span began.
    current: Option<(usize, Instant)>,
}

#[derive(Default)]
struct Phase {
    name: &'static str,
    time: Duration,
    tokens: usize,
}

impl Progress {
    /// Call before the phase's work begins.
    pub fn phase(&mut self, name: &'static str) {
        self.end_span();
        self.markers.send(&format!("phase {name}"));
        let index = self.phases.iter().position(|phase| phase.name == name).unwrap_or_else(|| {
            self.phases.push(Phase { name, ..Phase::default() });
            self.phases.len() - 1
        });
        self.current = Some((index, Instant::now()));
    }

    /// Call before a pass that has no tokens.
    pub fn step(&mut self) {
        self.markers.send("step");
    }

    /// Call before a pass over `tokens` tokens.
    pub fn token_step(&mut self, tokens: usize) {
        self.markers.send(&format!("step tokens={tokens}"));
        if let Some((index, _)) = self.current {
            self.phases[index].tokens += tokens;
        }
    }

    /// Call while the model is still mapped, so that the last working set can be measured.
    pub fn idle(&mut self) {
        self.end_span();
        self.markers.send("phase idle");
    }

    fn end_span(&mut self) {
        if let Some((index, start)) = self.current.take() {
            self.phases[index].time += start.elapsed();
        }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Phase { name, time, tokens } in &self.phases {
            let seconds = time.as_secs_f64();
            write!(formatter, "{name:<12} {seconds:8.3} s")?;
            if *tokens > 0 {
                write!(formatter, " {tokens:5} tokens {:8.2} tokens/s", *tokens as f64 / seconds)?;
            }
            writeln!(formatter)?;
        }
        Ok(())
    }
}
