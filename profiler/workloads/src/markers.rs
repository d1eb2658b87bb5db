//! The client side of the marker protocol: send a line, wait for the answer.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

#[derive(Default)]
pub struct Markers {
    profiler: Option<BufReader<UnixStream>>,
}

impl Markers {
    /// Sends a marker, if a profiler is listening. Each call looks for the profiler again, since it
    /// can attach late.
    pub fn send(&mut self, line: &str) {
        let profiler = self.profiler.take().or_else(|| connect().map(BufReader::new));
        self.profiler = profiler.and_then(|profiler| exchange(profiler, line).ok());
    }
}

fn exchange(mut profiler: BufReader<UnixStream>, line: &str) -> io::Result<BufReader<UnixStream>> {
    profiler.get_mut().write_all(format!("{line}\n").as_bytes())?;
    match profiler.read_line(&mut String::new())? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(profiler),
    }
}

fn connect() -> Option<UnixStream> {
    let launched = std::env::var_os("FAULTSCOPE_SOCKET");
    launched.and_then(|path| UnixStream::connect(path).ok()).or_else(connect_by_pid)
}

#[cfg(any(target_os = "linux", target_os = "android"))]
fn connect_by_pid() -> Option<UnixStream> {
    #[cfg(target_os = "android")]
    use std::os::android::net::SocketAddrExt;
    #[cfg(target_os = "linux")]
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::SocketAddr;

    let name = format!("faultscope-{}", std::process::id());
    UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).ok()?).ok()
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn connect_by_pid() -> Option<UnixStream> {
    None
}
