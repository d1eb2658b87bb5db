//! The marker protocol, written from its description alone.

use std::{
    io::{BufRead, BufReader, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixStream},
    },
};

pub fn send(line: &str) {
    let address = match std::env::var_os("FAULTSCOPE_SOCKET") {
        Some(path) => SocketAddr::from_pathname(path),
        None => SocketAddr::from_abstract_name(format!("faultscope-{}", std::process::id())),
    };
    let Ok(mut stream) = UnixStream::connect_addr(&address.unwrap()) else { return };
    let mut answer = String::new();
    if writeln!(stream, "{line}")
        .and_then(|()| BufReader::new(stream).read_line(&mut answer))
        .is_ok()
    {
        assert!(matches!(answer.as_str(), "ok\n" | ""), "{answer}");
    }
}
