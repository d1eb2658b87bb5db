//! `faultscope metrics`, scraped directly and by Debian's Prometheus.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
};

use serde_json::Value;

use crate::{engines::cached, support::*};

struct Exporter {
    _process: Background,
    address: String,
}

impl Exporter {
    fn start(scratch: &Scratch) -> Self {
        let mut child = scratch
            .faultscope("metrics --listen 127.0.0.1:0")
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
        Self { _process: Background(child), address: line.split('/').nth(2).unwrap().to_owned() }
    }

    fn page(&self) -> String {
        get(&self.address, "/metrics").unwrap()
    }

    /// The sum of the series whose lines have this name and these labels.
    fn sum(&self, name: &str, labels: &str) -> f64 {
        let page = self.page();
        let lines = page.lines().filter(|line| {
            line.starts_with(&format!("faultscope_{name}{{")) && line.contains(labels)
        });
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    fn wait_for(&self, server: &Server) {
        let series = format!("pid=\"{}\"", server.pid);
        wait_until("the server is watched", || {
            self.page().lines().any(|line| line.contains(&series) && line.contains("decode"))
        });
    }
}

fn get(address: &str, path: &str) -> Option<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    stream.read_to_string(&mut answer).ok()?;
    Some(answer.split_once("\r\n\r\n")?.1.to_owned())
}

#[test]
fn the_counters_agree_with_a_trace_and_follow_a_restart() {
    let scratch = Scratch::with_model(64);
    let exporter = Exporter::start(&scratch);
    let mut server = Server::thrashing(&scratch, "model", 64);
    exporter.wait_for(&server);
    let stalled = Vec::from_iter((0..200).map(|_| TcpStream::connect(&exporter.address).unwrap()));
    let tracer = scratch.attach(server.pid, "--passive");
    server.ask(7, 20);
    let report = scratch.detach(tracer);
    wait_until("the last token is counted", || exporter.sum("tokens_total", "") == 26.0);
    std::thread::sleep(std::time::Duration::from_secs(2));
    for (name, key, scale) in [
        ("model_loaded_bytes_total", "loaded_bytes", 1.0),
        ("model_reloaded_bytes_total", "reloaded_bytes", 1.0),
        ("major_faults_total", "major_faults", 1.0),
        ("major_fault_seconds_count", "major_faults", 1.0),
        ("stall_seconds_total", "stall_ns", 1e9),
    ] {
        assert_within(1.0, &report.total()[key], (exporter.sum(name, "") * scale) as u64);
    }
    assert_eq!(exporter.sum("tokens_total", "phase=\"decode\""), 19.0);
    assert_eq!(exporter.sum("first_token_seconds_count", ""), 1.0);
    let request = &report.json["requests"][0];
    assert_within(
        5.0,
        &request["time_to_first_token_ns"],
        (exporter.sum("first_token_seconds_sum", "") * 1e9) as u64,
    );
    assert_within(
        25.0,
        &request["time_account"]["storage_ns"],
        (exporter.sum("time_seconds_total", "storage") * 1e9) as u64,
    );
    assert_eq!(exporter.sum("finding", ""), 1.0);
    assert!(!exporter.page().contains("faultscope_energy_joules_total{"));

    drop((server, stalled));
    write_gguf(&scratch.path("other"), 8);
    let mut server = Server::start(&scratch, "other", 8);
    exporter.wait_for(&server);
    server.ask(4, 2);
    wait_until("the new server is counted", || {
        exporter.sum("tokens_total", "model=\"other\"") == 5.0
    });
    assert_eq!(exporter.sum("tokens_total", "model=\"model\""), 26.0);
}

#[test]
#[ignore = "needs cargo xtask test"]
fn prometheus_takes_the_examples_and_alerts_on_thrashing() {
    const NAME: &str = "a\"b\\c";
    let (scratch, examples) = (Scratch::new(), in_repository("examples/prometheus"));
    write_gguf(&scratch.path(NAME), 64);
    let exporter = Exporter::start(&scratch);
    let mut server = Server::thrashing(&scratch, NAME, 64);
    exporter.wait_for(&server);
    server.send(7, 5000);
    run(Command::new(cached("prometheus/usr/bin/promtool"))
        .args(["check", "config"])
        .arg(examples.join("prometheus.yml")));
    scratch.write("page", exporter.page());
    run(Command::new(cached("prometheus/usr/bin/promtool"))
        .args(["check", "metrics"])
        .stdin(fs::File::open(scratch.path("page")).unwrap()));

    for name in ["prometheus.yml", "alerts.yml"] {
        let hurried = fs::read_to_string(examples.join(name))
            .unwrap()
            .replace("15s", "1s")
            .replace("[1m]", "[4s]")
            .replace("3m", "2s");
        scratch.write(name, hurried.replace("127.0.0.1:9464", &exporter.address));
    }
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut prometheus = scratch.command(cached("prometheus/usr/bin/prometheus"));
    prometheus
        .args(words("--config.file prometheus.yml --storage.tsdb.path data --web.listen-address"))
        .arg(&address);
    let _prometheus = Background(prometheus.stderr(Stdio::null()).spawn().unwrap());
    let ask = |path: &str| serde_json::from_str::<Value>(&get(&address, path)?).ok();
    let alerts =
        || ask("/api/v1/alerts").map_or(Value::Null, |answer| answer["data"]["alerts"].clone());
    wait_until("an alert fires", || alerts()[0]["state"] == "firing");
    let fired = alerts();
    assert_eq!(items(&fired).len(), 1);
    assert_eq!(
        ["alertname", "model"].map(|key| fired[0]["labels"][key].clone()),
        ["ModelThrashing", NAME]
    );

    let dashboard: Value =
        serde_json::from_slice(&fs::read(examples.join("dashboard.json")).unwrap()).unwrap();
    for panel in items(&dashboard["panels"]) {
        let query = panel["targets"][0]["expr"]
            .as_str()
            .unwrap()
            .replace("$instance", ".*")
            .replace("$__rate_interval", "4s");
        let answer = ask(&format!(
            "/api/v1/query?query={}",
            String::from_iter(query.bytes().map(|byte| format!("%{byte:02x}")))
        ))
        .unwrap();
        // There is no power sensor here.
        assert_eq!(
            items(&answer["data"]["result"]).len(),
            usize::from(panel["title"] != "Power"),
            "{query}"
        );
    }
}
