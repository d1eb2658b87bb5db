//! `faultscope top`, in a real terminal and as JSON.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use serde_json::Value;

use crate::{
    backends,
    devices::{Kind, with_device},
    support::*,
};

/// A tmux server of the test's own, with one window.
struct Terminal<'a>(&'a Scratch);

impl<'a> Terminal<'a> {
    /// After `command`, the shell prints its status, and `restored` if the tty is as before.
    fn running(scratch: &'a Scratch, command: &str) -> Self {
        let script = format!(
            "stty -g > before; {command}; echo status $?; stty -g | cmp - before && echo restored; read line"
        );
        run(Self::tmux(scratch, "new-session -d -x 80 -y 24").arg(script));
        Self(scratch)
    }

    fn tmux(scratch: &Scratch, arguments: &str) -> Command {
        let mut tmux = scratch.command("tmux");
        tmux.args(words("-u -f /dev/null -S tmux"))
            .args(words(arguments))
            .env("SHELL", "/bin/sh")
            .env("LC_ALL", "C.UTF-8")
            .env_remove("NO_COLOR");
        tmux
    }

    fn ask(&self, arguments: &str) -> String {
        text(&Self::tmux(self.0, arguments).output().unwrap().stdout)
    }

    /// Returns the screen once it shows `phrase`.
    #[track_caller]
    fn wait_for(&self, phrase: &str) -> String {
        let (started, mut screen) = (std::time::Instant::now(), String::new());
        while !screen.contains(phrase) {
            assert!(started.elapsed().as_secs() < 60, "no {phrase} in\n{screen}");
            std::thread::sleep(std::time::Duration::from_millis(100));
            screen = self.ask("capture-pane -p");
        }
        screen
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.ask("kill-server");
    }
}

fn top(options: &str) -> String {
    format!("{} top {options}", program("faultscope").display())
}

/// The screen without what differs from run to run: figures, and the shapes of the curves.
fn layout(screen: &str) -> String {
    let is_figure = |word: &&str| {
        word.contains(|letter: char| {
            letter.is_ascii_digit() || ('▁'..='▓').contains(&letter) || letter == '·'
        })
    };
    let lines = screen.lines().map(|line| {
        Vec::from_iter(line.split_whitespace().filter(|word| !is_figure(word))).join(" ")
    });
    Vec::from_iter(lines.filter(|line| !line.is_empty())).join("\n") + "\n"
}

#[test]
fn an_idle_server_shows_its_request_and_then_its_eviction() {
    let scratch = Scratch::with_model(64);
    let mut server = Server::start(&scratch, "model", 64);
    let terminal = Terminal::running(&scratch, &top(""));
    terminal.wait_for("idle: ");
    server.ask(7, 5);
    terminal.wait_for("       7       5 ");
    let screen = terminal.wait_for("idle: ");
    assert_eq!(layout(&screen), include_str!("screens/idle.txt"), "{screen}");
    assert!(screen.contains(&"█".repeat(80)) && screen.contains("100%"), "{screen}");
    assert_eq!(status_field(server.pid, "TracerPid").unwrap(), "0");

    server.evict("model");
    assert!(terminal.wait_for("another process").contains(&"·".repeat(80)));
    terminal.ask("resize-window -x 120 -y 30");
    terminal.wait_for(&"·".repeat(120));
    terminal.ask("resize-window -x 9 -y 3");
    terminal.wait_for("faultscop");
    terminal.ask("resize-window -x 80 -y 24");
    terminal.ask("send-keys p");
    terminal.wait_for("paused");
    terminal.ask("send-keys s");
    let saved = terminal.wait_for("saved top-");
    let report = scratch.replay(saved.split_whitespace().last().unwrap());
    assert_eq!(report.finding_ids(), ["evicted"]);
    assert_eq!(report.json["requests"][0]["generated_tokens"], 5);
    terminal.ask("send-keys q");
    assert!(terminal.wait_for("restored").starts_with("status 0"));
}

#[test]
fn a_thrashing_server_is_named_without_colour_and_a_signal_restores_the_terminal() {
    let scratch = Scratch::with_model(64);
    write_gguf(&scratch.path("calm"), 4);
    let (_calm, mut server) =
        (Server::start(&scratch, "calm", 4), Server::thrashing(&scratch, "model", 64));
    let terminal =
        Terminal::running(&scratch, &format!("NO_COLOR=1 sh -c 'echo $$ > pid; exec {}'", top("")));
    terminal.wait_for("idle: ");
    server.send(7, 5000);
    terminal.ask("send-keys Down");
    let screen = terminal.wait_for("thrashing: ");
    assert_eq!(
        layout(screen.split_once("thrashing: ").unwrap().0),
        include_str!("screens/thrashing.txt"),
        "{screen}"
    );
    assert!(!terminal.ask("capture-pane -p -e").contains("\x1b[38"));
    signal(scratch.read("pid").trim().parse().unwrap(), libc::SIGTERM);
    assert!(terminal.wait_for("restored").starts_with("status 143"));
}

fn last_frame(top: &mut Command) -> Value {
    let output = top.output().unwrap();
    assert_eq!(text(&output.stdout).lines().count(), 2, "{output:?}");
    serde_json::from_str(text(&output.stdout).lines().last().unwrap()).unwrap()
}

#[test]
fn a_server_under_the_pager_is_not_told_to_use_it() {
    let scratch = Scratch::with_model(128);
    let mut server = Server::thrashing(&scratch, "model", 128);
    server.send(7, 50_000);
    let advises_pager = || {
        let tracer = scratch.attach(server.pid, "");
        let mut top = scratch.faultscope("top --json");
        let mut top = Background(top.stdout(Stdio::piped()).spawn().unwrap());
        let frames = BufReader::new(top.0.stdout.take().unwrap()).lines().take(60);
        let live = frames
            .map(|frame| serde_json::from_str::<Value>(&frame.unwrap()).unwrap())
            .map(|frame| frame["processes"][0]["finding"].clone())
            .find(|finding| finding["id"] == "thrashing")
            .expect("top names the thrashing");
        let report = scratch.detach(tracer);
        let findings = items(&report.json["findings"]);
        let traced = findings.iter().find(|finding| finding["id"] == "thrashing").unwrap();
        [&live["message"], &traced["advice"]]
            .map(|text| text.to_string().contains("faultscope pin"))
    };
    assert_eq!(advises_pager(), [true, true]);
    let _pager = Background(start(&mut scratch.faultscope(&format!("pin --pid {}", server.pid))).0);
    assert_eq!(advises_pager(), [false, false]);
}

#[test]
fn a_model_that_was_read_is_found_and_a_power_sensor_is_shown() {
    let scratch = Scratch::with_model(16);
    let rail = scratch.path("root/sys/class/power_supply/battery");
    fs::create_dir_all(&rail).unwrap();
    for (name, value) in [
        ("type", "Battery"),
        ("status", "Discharging"),
        ("voltage_now", "4000000"),
        ("current_now", "1500000"),
    ] {
        fs::write(rail.join(name), value).unwrap();
    }
    let reader = |actions| Background(scratch.start("known-access", actions).0);
    let (engine, _copier) = (
        reader("open:model read-copy:0:16 say:ready wait"),
        reader("open:model read say:ready wait"),
    );
    let frame = last_frame(&mut scratch.faultscope("top --json --count 2 --sensor-root root"));
    let [process] = items(&frame["processes"]) else { panic!("{frame}") };
    assert_eq!(process["pid"], engine.0.id());
    assert_eq!(process["finding"]["id"], "inconclusive");
    assert!((real(&process["watts"]) - 6.0).abs() < 0.01, "{process}");
    fs::write(rail.join("status"), "Charging").unwrap();
    let frame = last_frame(&mut scratch.faultscope("top --json --count 2 --sensor-root root"));
    let reason = frame["processes"][0]["unmeasured"]["watts"].as_str().unwrap();
    assert!(reason.contains("external power"), "{reason}");
}

#[test]
fn without_root_it_shows_the_cache_and_says_what_it_lacks() {
    let scratch = Scratch::with_model(16);
    std::os::unix::fs::chown(scratch.path("model"), Some(NOBODY), None).unwrap();
    let mut top = backends::as_nobody(&scratch, "top --json --count 2");
    let mut engine = scratch.command(scratch.path("known-access"));
    engine.uid(NOBODY).gid(NOBODY);
    let _engine = Background(start(engine.args(words("open:model populate say:ready wait"))).0);
    let frame = last_frame(&mut top);
    let process = &frame["processes"][0];
    assert_eq!(process["cached_share"], 1.0, "{frame}");
    assert!(process["stall_share"].is_null() && process["unmeasured"]["stall_share"].is_string());
    assert!(frame["warnings"][0].as_str().unwrap().contains("sudo"));
}

#[test]
fn it_watches_a_device_over_ssh_and_adb() {
    for kind in [Kind::Board, Kind::Phone("root")] {
        with_device(kind, |device| {
            let mut engine = device.tracer(
                "--quiet --passive --ready ready -- ./known-access open:model populate wait",
            );
            let _engine = Background(engine.stdin(std::process::Stdio::piped()).spawn().unwrap());
            wait_until("the recording begins", || device.scratch.path("ready").exists());
            let frame = last_frame(device.faultscope("top").args(words("--json --count 2")));
            assert_eq!(frame["processes"][0]["program"], "known-access", "{frame}");
        });
    }
}
