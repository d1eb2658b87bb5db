use super::*;

const SECOND: u64 = 1_000_000_000;

fn work(name: &str, tokens: u64) -> Vec<Cue> {
    vec![Cue::enter(name), Cue::Step { tokens: Some(tokens) }, Cue::StepEnded]
}

/// What is recorded for batches of cues that come `gap_ns` apart.
fn facts(mut tracker: Tracker, gap_ns: u64, batches: &[Vec<Cue>]) -> Vec<Fact> {
    let cues = (0..).zip(batches).flat_map(|(n, batch)| batch.iter().map(move |cue| (n, cue)));
    let actions =
        cues.flat_map(|(n, cue)| tracker.cue(n * gap_ns, PhaseSource::Uprobes, cue.clone()));
    let facts = actions.filter_map(|action| match action {
        Action::Record(fact) | Action::RecordAt(_, fact) => Some(fact),
        Action::EndSpan => None,
    });
    facts.collect()
}

/// The spans' final names.
fn spans(gap_ns: u64, batches: &[Vec<Cue>]) -> Vec<String> {
    let mut names = Vec::new();
    for fact in facts(Tracker::default(), gap_ns, batches) {
        match fact {
            Fact::Phase { name, .. } => names.push(name),
            Fact::Rename { name } => *names.last_mut().unwrap() = name,
            _ => {}
        }
    }
    names
}

#[test]
fn only_a_short_first_step_that_is_thrown_away_is_a_warm_up() {
    let load = vec![Cue::enter("load")];
    let reset = vec![Cue::Reset { warmup_tokens: 2 }];
    let (two, one) = (work("prefill", 2), work("decode", 1));
    let usual = [&load, &load, &two, &reset, &reset, &two, &one, &one, &reset].map(Vec::clone);
    assert_eq!(spans(1, &usual), ["load", "warmup", "prefill", "decode"]);
    let without_bos = [&load, &one, &reset, &two].map(Vec::clone);
    assert_eq!(spans(1, &without_bos), ["load", "warmup", "prefill"]);
    assert_eq!(spans(1, &[load, work("prefill", 9), reset.clone()]), ["load", "prefill"]);
    assert_eq!(spans(1, &[two, reset]), ["prefill"], "an attached server is past its warm-up");
}

#[test]
fn a_long_pause_between_steps_is_idle() {
    let steps = [work("decode", 1), work("decode", 1)];
    assert_eq!(spans(SECOND / 2, &steps), ["decode"]);
    assert_eq!(spans(2 * SECOND, &steps), ["decode", "idle", "decode"]);
}

/// Queues one step on the device at 10 ms, then sends each cue at its time in ms. Returns the ms at
/// which the step ends, and how many steps have no known end.
fn queued_step(device: Device, cues: &[(u64, Cue)]) -> (u64, u64) {
    const MS: u64 = 1_000_000;
    let mut tracker = Tracker::default();
    tracker.set_device(device);
    let start =
        [(0, Cue::enter("prefill")), (0, Cue::Step { tokens: None }), (10, Cue::StepQueued)];
    let mut actions = Vec::new();
    for (ms, cue) in start.iter().chain(cues) {
        actions.extend(tracker.tick(ms * MS));
        actions.extend(tracker.cue(ms * MS, PhaseSource::Uprobes, cue.clone()));
    }
    let end_ms = tracker.step_ended_ns.unwrap() / MS;
    actions.extend(tracker.finish(60 * SECOND));
    let unawaited = actions.iter().map(|action| match action {
        Action::Record(Fact::Unawaited { steps }) => *steps,
        _ => 0,
    });
    (end_ms, unawaited.sum())
}

fn wait(from_ms: u64, to_ms: u64) -> [(u64, Cue); 2] {
    [(from_ms, Cue::WaitBegan), (to_ms, Cue::WaitEnded)]
}

#[test]
fn a_queued_step_lasts_until_a_wait_for_it_returns() {
    let on_gpu = |cues: &[_]| queued_step(Device::Hardware, cues);
    assert_eq!(on_gpu(&wait(11, 5000)), (5000, 0));
    assert_eq!(on_gpu(&wait(2000, 5000)), (5000, 0), "the device outlasted the caller's pause");
    assert_eq!(on_gpu(&wait(11, 11)), (10, 0), "it had finished already");
    assert_eq!(on_gpu(&[wait(11, 500), wait(9000, 9005)].concat()), (500, 0));
}

#[test]
fn a_step_that_is_not_waited_for_in_time_has_no_known_end() {
    assert_eq!(queued_step(Device::Hardware, &[]), (10, 1));
    assert_eq!(queued_step(Device::Hardware, &wait(9000, 9001)), (10, 1));
    assert_eq!(queued_step(Device::NotSeen, &[]), (10, 0), "on the CPU, a return is the end");
    let second = |at_ms| [(at_ms, Cue::Step { tokens: None }), (at_ms + 9, Cue::StepQueued)];
    assert_eq!(queued_step(Device::Hardware, &second(11)), (20, 2));
    assert_eq!(queued_step(Device::Hardware, &[second(11), wait(21, 90)].concat()), (90, 0));
    assert_eq!(queued_step(Device::Hardware, &[second(511), wait(521, 590)].concat()), (590, 1));
}

#[test]
fn only_a_software_device_shows_its_work_in_the_processs_cpu_time() {
    let cues = [(2000, Cue::Busy { since_ns: 0 }), (4000, Cue::Quiet { since_ns: 3 * SECOND })];
    assert_eq!(queued_step(Device::Software, &cues), (3000, 0));
    assert_eq!(queued_step(Device::Hardware, &cues), (10, 1));
}

#[test]
fn work_that_was_only_started_ends_when_the_target_falls_quiet() {
    let (quiet, busy) = (vec![Cue::Quiet { since_ns: 0 }], vec![Cue::Busy { since_ns: 0 }]);
    assert_eq!(spans(1, &[vec![Cue::enter("generate")], quiet, busy]), ["generate", "idle"]);
}

#[test]
fn a_server_that_waits_after_loading_is_idle() {
    let load = vec![Cue::enter("load")];
    let (quiet, busy) = (vec![Cue::Quiet { since_ns: 0 }], vec![Cue::Busy { since_ns: 0 }]);
    let waits = [&load, &busy, &quiet, &quiet, &work("prefill", 5), &quiet].map(Vec::clone);
    assert_eq!(spans(1, &waits), ["load", "idle", "prefill"]);
    assert_eq!(spans(1, &[load, quiet, busy]), ["load", "idle", "load"]);
}

#[test]
fn long_work_between_steps_is_warned_of_once() {
    let warnings = |since_ns| {
        let busy = vec![Cue::Busy { since_ns }];
        let cues = [work("decode", 1), busy.clone(), busy];
        let recorded = facts(Tracker::default(), 4 * SECOND, &cues);
        recorded.iter().filter(|fact| matches!(fact, Fact::Warning { .. })).count()
    };
    assert_eq!([warnings(0), warnings(7 * SECOND)], [1, 0]);
}

#[test]
fn a_call_continues_the_step_before_unless_the_engine_had_gone_idle() {
    let more = vec![Cue::Continue { name: "compute".into() }, Cue::StepEnded];
    let cues = [vec![Cue::enter("load")], more.clone(), work("decode", 1), more];
    assert_eq!(spans(1, &cues), ["load", "compute", "decode"]);
    assert!(facts(Tracker::default(), 1, &cues).contains(&Fact::StepResumed));
    assert_eq!(spans(2 * SECOND, &cues[2..]), ["decode", "idle", "compute"]);
}

#[test]
fn markers_silence_the_other_sources() {
    let mut tracker = Tracker::default();
    tracker.cue(0, PhaseSource::Markers, Cue::Begin { name: "mine".into(), tokens: None });
    assert_eq!(tracker.cue(1, PhaseSource::Uprobes, Cue::enter("load")), []);
    assert_eq!(tracker.phase(), "mine");
}
