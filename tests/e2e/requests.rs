//! A server's requests, evictions between them, and `--keep`.

use std::{thread::sleep, time::Duration};

use crate::support::*;

#[test]
fn the_request_after_an_eviction_pays_for_it_and_that_is_no_thrashing() {
    let scratch = Scratch::with_model(64);
    let mut server = Server::start(&scratch, "model", 64);
    for options in ["", "--passive", "--backend perf"] {
        let tracer = scratch.attach(server.pid, options);
        server.ask(7, 5);
        server.evict("model");
        server.ask(9, 4);
        server.ask(3, 6);
        let report = scratch.detach(tracer);
        assert_eq!(
            [report.per_request("prompt_tokens"), report.per_request("generated_tokens")],
            [[7, 9, 3], [5, 4, 6]]
        );
        let loaded = report.per_request("loaded_bytes");
        assert!(loaded[0] + loaded[2] < MIB && loaded[1] > 60 * MIB, "{options}: {loaded:?}");
        assert_eq!(report.finding_ids(), ["evicted"], "{options}");
        assert_eq!(report.json["evictions"][0]["cause"], "other_process");
        assert!(report.json["findings"][0]["message"].as_str().unwrap().contains("Request 2 paid"));
        assert!(report.stderr.contains("slowest"));
    }
    for (format, phrase) in
        [("csv", ",request,"), ("html", "first token"), ("perfetto", "request 3")]
    {
        assert!(
            scratch.printed(&format!("report faultscope.trace --format {format}")).contains(phrase),
            "{format}"
        );
    }
    for (limit, status) in [
        ("loaded_bytes.p50 = 1MiB", 0),
        ("loaded_bytes.p99 = 1MiB", 1),
        ("time_to_first_token_ns.p99 = 1us", 1),
    ] {
        scratch.write("budget", format!("[requests]\n{limit}"));
        let output = scratch.output("check faultscope.trace --budget budget");
        assert_eq!(output.status.code(), Some(status), "{output:?}");
    }
}

#[test]
fn an_eviction_before_the_trace_is_named_with_a_request_or_none() {
    let scratch = Scratch::with_model(64);
    let mut server = Server::start(&scratch, "model", 64);
    server.evict("model");
    let waiting =
        scratch.traced(&mut scratch.tracer(&format!("--pid {} --duration 1.6s", server.pid)));
    assert_eq!(
        (waiting.finding_ids(), waiting.phase_names()),
        (vec!["evicted"], vec!["startup", "idle"])
    );
    for expected in ["evicted", "healthy"] {
        let tracer = scratch.attach(server.pid, "");
        server.ask(7, 5);
        assert_eq!(scratch.detach(tracer).finding_ids(), [expected]);
    }
}

#[test]
fn a_server_that_does_not_fit_thrashes_at_its_limit() {
    let scratch = Scratch::with_model(64);
    let mut server = Server::thrashing(&scratch, "model", 64);
    let tracer = scratch.attach(server.pid, "");
    server.ask(7, 6);
    let report = scratch.detach(tracer);
    assert_eq!(report.finding_ids(), ["thrashing"]);
    assert_eq!(report.json["evictions"][0]["cause"], "cgroup_limit");
}

#[test]
fn markers_give_requests_to_any_program() {
    let actions = "open:model map phase:serve mark:request:a:tokens=4 scan:0:8 mark:answer:a mark:done:a:tokens=2";
    let report = Scratch::with_model(8).trace("--cold --model model", actions);
    let figures =
        ["prompt_tokens", "generated_tokens", "loaded_bytes"].map(|key| report.per_request(key)[0]);
    assert_eq!(figures, [4, 3, 8 * MIB]);
}

#[test]
fn keep_drops_the_old_part_and_the_rest_is_a_whole_trace() {
    let scratch = Scratch::with_model(16);
    let mut server = Server::start(&scratch, "model", 16);
    let tracer = scratch.attach(server.pid, "--keep 2s");
    server.ask(7, 5);
    sleep(Duration::from_secs(6));
    server.ask(9, 4);
    let report = scratch.detach(tracer);
    assert_eq!(report.per_request("prompt_tokens"), [9]);
    assert_eq!(report.json["complete"], true);
    assert!(number(&report.json["dropped_ns"]) > 2_000_000_000 && report.stderr.contains("--keep"));
    assert_within(2.0, &report.phase("decode")["working_set_bytes"], 16 * MIB);
    assert_eq!(items(&report.total()["tensors"]).len(), 15);
}
