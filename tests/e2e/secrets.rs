//! No credential and no prompt reaches any output. Every key in here is made up.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::Path,
    process::{Command, Stdio},
};

use crate::{
    devices::{Kind, with_device},
    support::*,
};

/// Every planted secret and prompt holds this, in one letter case or the other.
const PLANTED: &str = "planted";
const SETTINGS: &str = "-m model.gguf -c 512 -t 2 -ngl 0 --no-mmap --no-repack";
const FORMS: [&str; 18] = [
    "--api-key",
    "planted.one",
    "--hf-token=planted.two",
    "OPENAI_API_KEY=planted.three",
    "--model",
    "hf_planted0123456789abcdefghij",
    "--model-url",
    "https://me:planted4@models.example/m.gguf?sig=planted5",
    "-H",
    "Authorization: Bearer planted6",
    "--unheard-of",
    "planted7",
    "-p",
    "a planted prompt\nof two planted lines",
    "--system-prompt=planted.eight",
    "-pPlanted9",
    "a planted positional prompt",
    "planted",
];
const REPORTS: [&str; 10] = [
    "table",
    "json",
    "csv",
    "markdown",
    "html",
    "folded",
    "flamegraph",
    "d3",
    "speedscope",
    "perfetto",
];

/// A shell command with an engine's arguments, and with more secrets inside its `-c` script.
fn engine(actions: &str) -> Vec<String> {
    let known = program("known-access");
    let script = format!(
        ": --api-key planted10 -p 'planted eleven'; HF_TOKEN=planted12 {} {actions}; exit # planted",
        known.display()
    );
    let all = ["sh", "-c", &script].into_iter().chain(words(SETTINGS)).chain(FORMS);
    // The first word after the script is its `$0`.
    let mut all = Vec::from_iter(all.map(str::to_owned));
    all.insert(3, "sh".to_owned());
    all
}

/// A trace's chunks, inflated as `docs/internals/trace-format.md` says, or any other file as it is.
fn readable(bytes: &[u8]) -> String {
    let Some(mut chunks) = bytes.strip_prefix(b"FAULTSCP").map(|rest| &rest[4..]) else {
        return text(bytes);
    };
    let mut inflated = Vec::new();
    while !chunks.is_empty() {
        let length = u32::from_le_bytes(chunks[4..8].try_into().unwrap()) as usize;
        let (data, rest) = chunks[12..].split_at(length);
        flate2::read::DeflateDecoder::new(data).read_to_end(&mut inflated).unwrap();
        chunks = rest;
    }
    text(&inflated)
}

#[track_caller]
fn assert_clean(what: &str, bytes: &[u8]) {
    let found = readable(bytes).to_lowercase();
    let context = found.find(PLANTED).map(|at| found[at..].chars().take(80).collect::<String>());
    assert_eq!(context, None, "in {what}");
}

/// Returns the number of files checked.
fn assert_folder_clean(folder: &Path) -> usize {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let count = |path: std::path::PathBuf| match path.is_dir() {
        true => assert_folder_clean(&path),
        false => {
            assert_clean(&path.display().to_string(), &fs::read(&path).unwrap());
            1
        }
    };
    paths.map(count).sum()
}

/// Returns its stdout.
#[track_caller]
fn run_clean(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", text(&output.stderr));
    assert_clean("stdout", &output.stdout);
    assert_clean("stderr", &output.stderr);
    text(&output.stdout)
}

fn export_all(scratch: &Scratch, trace: &str) {
    fs::copy(scratch.path(trace), scratch.path("copy")).unwrap();
    let reports = REPORTS.map(|format| format!("report {trace} --format {format} -o out-{format}"));
    let others = [
        format!("budget {trace} -o budget.toml"),
        format!("check {trace} --baseline copy -o check.json --junit j.xml --markdown c.md"),
        format!("diff {trace} copy -o diff.json"),
        format!("fit {trace} --no-calibrate --json fit.json"),
        format!("import power.log --onto {trace} --interval 100ms --lead 0 -o powered.trace"),
    ];
    let reading = "RAM 2000/7600MB CPU [1%@729] VDD_IN 4000mW/4000mW\n";
    scratch.write("power.log", reading.repeat(600));
    for arguments in reports.iter().chain(&others) {
        run_clean(&mut scratch.faultscope(arguments));
    }
    fs::remove_file(scratch.path("copy")).unwrap();
}

fn stored_command(scratch: &Scratch, json: &str) -> String {
    let report = scratch.json(json);
    Vec::from_iter(items(&report["command"]).iter().map(|word| word.as_str().unwrap())).join(" ")
}

const WORK: &str = "open:model map phase:decode step:1 scan:0:2 step:1 scan:0:2";

#[test]
fn no_output_of_a_launched_command_holds_a_secret() {
    let scratch = Scratch::with_model(2);
    run_clean(scratch.tracer("--cold --model model --").args(engine(WORK)));
    export_all(&scratch, "faultscope.trace");
    assert!(assert_folder_clean(&scratch.path("")) >= 20);
    let stored = stored_command(&scratch, "run.json");
    assert!(stored.contains(SETTINGS) && stored.contains("-p <37 characters>"), "{stored}");

    for format in ["json", "csv", "html"] {
        let report = format!("report faultscope.trace --format {format} --omit command");
        assert!(!scratch.printed(&report).contains("--no-mmap"), "{format}");
    }
}

#[test]
fn no_view_of_a_running_process_holds_a_secret() {
    let scratch = Scratch::with_model(2);
    // The words after `wait` never run. `argv[0]` is a whole command line, as in some servers.
    let mut server = scratch.command(program("known-access"));
    std::os::unix::process::CommandExt::arg0(&mut server, "server --api-key planted13 -t 2");
    server.args(words("open:model map scan:0:2 say:ready wait")).args(FORMS);
    let server = Background(start(&mut server).0);
    for keep in ["", "--keep 1h"] {
        run_clean(&mut scratch.tracer(&format!("--pid {} --duration 100ms {keep}", server.0.id())));
    }
    assert_eq!(assert_folder_clean(&scratch.path("")), 4);
    let pid = server.0.id();
    let frames = run_clean(&mut scratch.faultscope(&format!("top --pid {pid} --json --count 2")));
    assert!(frames.contains("server --api-key"), "{frames}");

    let mut exporter = scratch.faultscope(&format!("metrics --pid {pid} --listen 127.0.0.1:0"));
    let mut exporter = Background(exporter.stderr(Stdio::piped()).spawn().unwrap());
    let said = BufReader::new(exporter.0.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    wait_until("the server is exported", || {
        let mut stream = TcpStream::connect(said.split('/').nth(2).unwrap()).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let page = std::io::read_to_string(stream).unwrap();
        assert_clean("the metrics", page.as_bytes());
        page.contains(&format!("pid=\"{pid}\""))
    });
}

#[test]
fn a_setting_that_is_taken_for_the_program_is_masked_in_the_error() {
    let output = Scratch::new().tracer("-- API_KEY=planted ./engine").output().unwrap();
    assert!(text(&output.stderr).contains("cannot run API_KEY=<secret>"), "{output:?}");
}

#[test]
fn no_trace_from_a_device_holds_a_secret() {
    for kind in [Kind::Board, Kind::Phone("root")] {
        with_device(kind, |device| {
            run_clean(device.tracer("-- true").args(FORMS));
            for name in ["faultscope.trace", "run.json"] {
                assert_clean(name, &fs::read(device.scratch.path(name)).unwrap());
            }
            assert!(stored_command(&device.scratch, "run.json").contains("--api-key <secret>"));
        });
    }
}

#[test]
fn a_sweeps_folder_holds_no_secret_and_can_still_be_resumed() {
    let scratch = Scratch::new();
    // Like an engine, it echoes what it was given. One point fails, so its last line is a note.
    let sweep = |prompt: &str| {
        let mut sweep = scratch.faultscope(
            "sweep -o out --warmup 0 --repeats 1 --axis key=planted14,planted15 --axis code=0,1",
        );
        sweep.args(["--setup", "true --password planted16", "--", "sh", "-c"]);
        sweep.args([r#"echo "$@"; exit {code}"#, "sh", "--token", "{key}", "--prompt", prompt]);
        // Not the last form: a short word masked only as unknown stays in the command's output.
        sweep.args(&FORMS[..FORMS.len() - 1]);
        sweep
    };
    run_clean(&mut sweep("planted A"));
    assert_eq!(assert_folder_clean(&scratch.path("out")), 6);
    assert_eq!(items(&scratch.json("out/sweep.json")["rows"]).len(), 4);
    assert!(text(&sweep("planted A").output().unwrap().stderr).contains("4 of 4 points are done"));
    crate::bad_input::assert_refused(&mut sweep("planted B"), 2, &["another command"]);
}

#[test]
fn a_sweep_of_an_earlier_release_resumes_and_loses_its_secrets() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("out")).unwrap();
    let journal = [
        r#"{"command":["true","--api-key","planted1","-p","{text}"],"setup":[],"trace":[],"captures":[]}"#,
        r#"{"point":[["text","planted2"]],"status":"ok","notes":["planted1"],"figures":{}}"#,
    ];
    scratch.write("out/runs.jsonl", journal.join("\n") + "\n");
    let again =
        "sweep -o out --repeats 1 --axis text=planted2 -- true --api-key planted1 -p {text}";
    run_clean(&mut scratch.faultscope(again));
    assert_eq!(scratch.json("out/sweep.json")["rows"][0]["runs"], 1);
    assert_eq!(assert_folder_clean(&scratch.path("out")), 4, "nothing ran, so there is no log");
}

#[test]
fn no_report_of_a_released_trace_holds_its_secrets() {
    let (scratch, released) = (Scratch::new(), in_repository("traces/llama-made-up-key.trace"));
    assert_eq!(readable(&fs::read(&released).unwrap()).matches(PLANTED).count(), 3);
    fs::copy(released, scratch.path("released")).unwrap();
    export_all(&scratch, "released");
    // A trace is untrusted input, so the command that it stores is never run.
    let mut verify = scratch.faultscope("fit released --verify");
    crate::bad_input::assert_refused(&mut verify, 2, &["after --"]);
    fs::remove_file(scratch.path("released")).unwrap();
    assert!(assert_folder_clean(&scratch.path("")) >= 17);
    let page = scratch.read("out-html");
    assert!(page.contains("--pin auto -- env") && page.contains("Put your own text"));
}
