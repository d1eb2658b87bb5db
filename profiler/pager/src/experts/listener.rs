//! Finds out which experts an engine is about to use.
//!
//! A breakpoint gives each layer's route just before the layer touches its experts. Page faults are
//! sampled too until the first route arrives, which never happens with an unknown engine.

use std::time::Duration;

use faultscope_phases::ggml;
use faultscope_sys::{perf_event::Registers, proc, scheduling};
use faultscope_trace::Route;

use crate::{hits::Hits, watch::Watch};

#[derive(Default)]
pub struct RouteListener {
    pid: Option<u32>,
    calls: Option<Hits>,
    faults: Option<Hits>,
    /// Whether opening the fault events has been tried for this pid.
    has_tried_faults: bool,
}

#[derive(Default)]
pub struct Heard {
    /// The newest route, with its `CLOCK_MONOTONIC` time.
    pub route: Option<(u64, Route)>,
    /// The address of each fault.
    pub faults: Vec<u64>,
}

impl RouteListener {
    /// Returns as soon as there is a route or a fault, or after `timeout`.
    pub fn listen(&mut self, watch: &Watch, wants_faults: bool, timeout: Duration) -> Heard {
        let pid = watch.engine().map(|engine| engine.pid);
        if pid != self.pid {
            scheduling::hasten_this_thread();
            let calls = pid.and_then(|pid| Hits::of_calls(pid, ggml::GATHER_FUNCTION));
            *self = Self { pid, calls, ..Self::default() };
        }
        if wants_faults && !std::mem::replace(&mut self.has_tried_faults, true) {
            self.faults = pid.and_then(Hits::of_faults);
        }
        let mut all = Vec::from_iter(self.calls.iter_mut().chain(&mut self.faults));
        if watch.has_run_lately() {
            all.iter_mut().for_each(|hits| hits.add_new_threads());
        }
        Hits::await_any(all, timeout);
        let mut heard =
            Heard { route: self.calls.as_mut().and_then(newest_route), faults: Vec::new() };
        self.faults.take_if(|_| heard.route.is_some() || !wants_faults);
        self.faults
            .iter_mut()
            .for_each(|faults| faults.drain_faults(|address| heard.faults.push(address)));
        heard
    }
}

/// The engine keeps running, and soon reuses the memory that holds a route. So only the newest call
/// is read, and the result is trusted only if no later call has arrived meanwhile.
fn newest_route(calls: &mut Hits) -> Option<(u64, Route)> {
    let pid = calls.pid;
    let memory = |address, buffer: &mut [u8]| proc::read_into(pid, address, buffer);
    let mut route = None;
    loop {
        let mut samples = Vec::new();
        calls.drain(|stamp, fields| samples.push((stamp, Registers::in_sample(fields).arguments)));
        samples.retain(|(_, arguments)| ggml::is_first_thread(arguments, &memory) == Some(true));
        let Some((stamp, arguments)) = samples.iter().max_by_key(|(stamp, _)| stamp.time_ns) else {
            return route;
        };
        route = ggml::route(arguments, &memory).map(|route| (stamp.time_ns, route));
    }
}
