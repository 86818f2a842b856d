//! The plumbing of a small server in a test.

use std::io::{self, BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

/// Gives each connection a thread, until it is dropped.
pub struct Acceptor {
    pub port: u16,
    listener: TcpListener,
}

impl Acceptor {
    pub fn new(
        listener: TcpListener,
        serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (accepting, serve) = (listener.try_clone().unwrap(), Arc::new(serve));
        thread::spawn(move || {
            for stream in accepting.incoming().map_while(Result::ok) {
                let serve = serve.clone();
                thread::spawn(move || serve(stream));
            }
        });
        Self { port: listener.local_addr().unwrap().port(), listener }
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}

/// A request's head and body.
pub fn read_request(stream: impl Read) -> io::Result<String> {
    let (mut reader, mut text) = (BufReader::new(stream), String::new());
    while !text.ends_with("\r\n\r\n") && reader.read_line(&mut text)? > 0 {}
    let head = text.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut text)?;
    Ok(text)
}
