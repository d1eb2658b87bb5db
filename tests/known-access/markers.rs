//! The marker protocol, written from its description alone.

use std::{
    io::{BufRead, BufReader, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixStream},
    },
};

fn connect() -> std::io::Result<UnixStream> {
    let address = match std::env::var_os("FAULTSCOPE_SOCKET") {
        Some(path) => SocketAddr::from_pathname(path),
        None => SocketAddr::from_abstract_name(format!("faultscope-{}", std::process::id())),
    };
    UnixStream::connect_addr(&address?)
}

/// From a thread of its own, sends phases of `count` names over and over. Only the first two answers
/// are read.
pub fn flood(count: usize) {
    let mut stream = connect().unwrap();
    let answers = BufReader::new(stream.try_clone().unwrap());
    std::thread::spawn(move || {
        (0..count).cycle().try_for_each(|number| writeln!(stream, "phase p{number}"))
    });
    answers.lines().nth(1).unwrap().unwrap();
}

/// Sends steps of one token as fast as they are answered.
pub fn steps(count: usize) {
    let Ok(stream) = connect() else { return };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut lines = std::io::BufWriter::new(&stream);
            (0..count).for_each(|_| writeln!(lines, "step tokens=1").unwrap());
        });
        assert_eq!(BufReader::new(&stream).lines().take(count).count(), count);
    });
}

/// Leaves many connections open in the middle of a line.
pub fn stall() {
    for _ in 0..100 {
        let mut stream = connect().unwrap();
        write!(stream, "pha").unwrap();
        std::mem::forget(stream);
    }
}

pub fn send(line: &str) {
    let Ok(mut stream) = connect() else { return };
    let mut answer = String::new();
    if writeln!(stream, "{line}")
        .and_then(|()| BufReader::new(stream).read_line(&mut answer))
        .is_ok()
    {
        assert!(matches!(answer.as_str(), "ok\n" | ""), "{answer}");
    }
}
