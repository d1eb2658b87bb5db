//! The markers that a profiler receives. The socket is per process, hence a separate test binary.
#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::{fs, process, thread};

use clap::Parser;
use faultscope_workloads::{RunArgs, run_to, write_seeded_model};

#[derive(Parser)]
struct CommandLine {
    #[command(flatten)]
    args: RunArgs,
}

/// Answers up to `limit` lines, noting with each whether the model was mapped, then goes away.
fn listen(listener: UnixListener, limit: usize) -> thread::JoinHandle<Vec<(String, bool)>> {
    thread::spawn(move || {
        let (stream, _) = listener.accept().unwrap();
        drop(listener);
        let answer = |line: std::io::Result<String>| {
            let mapped = fs::read_to_string("/proc/self/maps").unwrap().contains("marked.gguf");
            (&stream).write_all(b"ok\n").unwrap();
            (line.unwrap(), mapped)
        };
        BufReader::new(&stream).lines().take(limit).map(answer).collect()
    })
}

#[test]
fn phases_and_steps_are_announced_and_the_profiler_may_go_away() {
    let folder = tempfile::tempdir().unwrap();
    let (model, socket) = (folder.path().join("marked.gguf"), folder.path().join("socket"));
    write_seeded_model(&model, 1 << 20, 0).unwrap();
    let line = ["run", "text", "-m", model.to_str().unwrap(), "-p", "123", "-n", "3"];
    let args = CommandLine::parse_from(line).args;
    let run = || {
        let mut output = Vec::new();
        run_to(&args, &mut output).unwrap();
        output
    };
    let expected = [
        ("phase load", false),
        ("phase prefill", true),
        // The first token, a space and three digits.
        ("step tokens=5", true),
        ("phase decode", true),
        ("step tokens=1", true),
        ("step tokens=1", true),
        ("phase idle", true),
    ]
    .map(|(line, mapped)| (line.to_owned(), mapped));

    // SAFETY: this is the only test in the process, and it has started no thread yet.
    unsafe { std::env::set_var("FAULTSCOPE_SOCKET", &socket) };
    let by_path = listen(UnixListener::bind(&socket).unwrap(), usize::MAX);
    let text = run();
    assert_eq!(by_path.join().unwrap(), expected);

    let own = SocketAddr::from_abstract_name(format!("faultscope-{}", process::id())).unwrap();
    let leaving = listen(UnixListener::bind_addr(&own).unwrap(), 3);
    assert_eq!(run(), text);
    assert_eq!(leaving.join().unwrap(), expected[..3]);
}
