//! A minimal HTTP server for `/metrics`. A client that stalls or floods it does not block the
//! others.

use std::{collections::VecDeque, io, rc::Rc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::{JoinHandle, LocalSet, spawn_local},
    time::{MissedTickBehavior, interval, sleep, timeout},
};

use super::metrics::CONTENT_TYPE;

const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
/// Beyond this many connections, the oldest is dropped.
const MAX_CLIENTS: usize = 64;
const MAX_REQUEST_BYTES: usize = 8 << 10;
const TICK: Duration = Duration::from_secs(1);

pub trait Site {
    /// Called each second. Returns whether to keep serving.
    fn tick(&mut self) -> bool;

    /// Called at most once between two ticks.
    fn page(&self) -> String;
}

pub fn serve(listener: std::net::TcpListener, site: &mut dyn Site) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, async {
        let (listener, mut ticks) = (TcpListener::from_std(listener)?, interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut page, mut clients) = (None::<Rc<str>>, VecDeque::<JoinHandle<_>>::new());
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => match site.tick() {
                    true => page = None,
                    false => return Ok(()),
                },
                accepted = listener.accept() => {
                    let Ok((stream, _)) = accepted else {
                        // Probably out of file descriptors, so an immediate retry would spin.
                        sleep(TICK / 10).await;
                        continue;
                    };
                    clients.retain(|client| !client.is_finished());
                    clients.drain(..(clients.len() + 1).saturating_sub(MAX_CLIENTS)).for_each(|client| client.abort());
                    let page = page.get_or_insert_with(|| site.page().into()).clone();
                    clients.push_back(spawn_local(timeout(CLIENT_TIMEOUT, answer(stream, page))));
                    // Answer a client whose request has arrived before a flood of connections drops
                    // it.
                    tokio::task::yield_now().await;
                }
            }
        }
    })
}

async fn answer(mut stream: TcpStream, page: Rc<str>) -> io::Result<()> {
    let (mut request, mut filled) = (vec![0; MAX_REQUEST_BYTES], 0);
    let (status, body, wants_body) = loop {
        let length = stream.read(&mut request[filled..]).await?;
        filled += length;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut headers);
        match parsed.parse(&request[..filled]) {
            Ok(httparse::Status::Partial) if length > 0 => {}
            Ok(httparse::Status::Complete(_)) => {
                let path = parsed.path.and_then(|path| path.split('?').next());
                break match (parsed.method, path) {
                    (Some(method @ ("GET" | "HEAD")), Some("/metrics")) => {
                        ("200 OK", &*page, method == "GET")
                    }
                    (method, _) => ("404 Not Found", "GET /metrics\n", method != Some("HEAD")),
                };
            }
            _ => break ("400 Bad Request", "GET /metrics\n", true),
        }
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {CONTENT_TYPE}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all(head.as_bytes()).await?;
    stream.write_all(if wants_body { body.as_bytes() } else { &[] }).await
}
