//! The client against servers that misbehave. `tests/cluster` has it against real ones.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded};
use serde_json::{Value, json};

use super::*;
use crate::model::TlsConfig;
use crate::plugin::Cancel;

fn frame(kind: u8, flags: u8, id: u32, length: usize) -> Vec<u8> {
    [[0, kind, 0, flags], id.to_be_bytes(), (length as u32).to_be_bytes()].concat()
}

fn values(all: &[Value]) -> Vec<u8> {
    all.iter().flat_map(|value| rmp_serde::to_vec(value).unwrap()).collect()
}

/// Answers pings, and hands each data frame to `answer`, until that returns `None`.
fn talk(
    mut socket: TcpStream,
    answer: &mut dyn FnMut(u32, Vec<u8>) -> Option<Vec<u8>>,
) -> io::Result<()> {
    socket.read_exact(&mut [0])?;
    loop {
        let mut header = [0; 12];
        socket.read_exact(&mut header)?;
        let word = |at: usize| u32::from_be_bytes(header[at..at + 4].try_into().unwrap());
        match header[1] {
            0 => {
                let mut body = vec![0; word(8) as usize];
                socket.read_exact(&mut body)?;
                match answer(word(4), body) {
                    Some(bytes) => socket.write_all(&bytes)?,
                    None => return io::copy(&mut socket, &mut io::sink()).map(drop),
                }
            }
            2 => socket.write_all(&frame(2, 2, 0, 0))?,
            _ => {}
        }
    }
}

/// A server for one connection: its address, and a channel that disconnects with it.
fn server(
    mut answer: impl FnMut(u32, Vec<u8>) -> Option<Vec<u8>> + Send + 'static,
) -> (String, Receiver<()>) {
    let (listener, (alive, ended)) = (TcpListener::bind("127.0.0.1:0").unwrap(), bounded(0));
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        let socket = listener.accept().unwrap().0;
        drop(listener);
        let _ = talk(socket, &mut answer);
        drop(alive);
    });
    (address, ended)
}

fn on_stream(id: u32, bytes: &[u8]) -> Vec<u8> {
    [&frame(0, 0, id, bytes.len()), bytes].concat()
}

fn replying(error: &'static str) -> (String, Receiver<()>) {
    server(move |id, _| Some(on_stream(id, &values(&[json!({"Error": error}), json!("done")]))))
}

/// A client that tries `first` first.
fn client(first: &str, others: &[&str]) -> Client {
    let client = Client::new(vec![first.into()], "global", &TlsConfig::default()).unwrap();
    client.set_servers(others.iter().map(|it| it.to_string()).collect());
    client
}

fn call(client: &Client) -> Result<String, RpcError> {
    client.call(Call::new("Status.Ping", "secret"), &(), &Cancel::never())
}

#[test]
fn a_call_moves_on_from_a_server_that_is_silent_or_has_no_leader() {
    for (bad, closed) in [server(|_, _| None), replying("rpc error: No cluster leader")] {
        let good = replying("").0;
        let client = client(&bad, &[&good]);
        assert_eq!(call(&client), Ok("done".into()));
        assert_eq!(client.current_server(), Some(good));
        assert!(closed.recv_timeout(Duration::from_secs(60)).unwrap_err().is_disconnected());
    }
}

#[test]
fn a_refusal_keeps_the_connection_and_is_printable() {
    let address = replying("rpc error: rpc error: Permission denied\x1b").0;
    let client = client(&address, &[]);
    for _ in 0..2 {
        assert_eq!(call(&client), Err(RpcError::Refused(r"Permission denied\u{1b}".into())));
    }
}

#[test]
fn a_blocking_call_ends_when_it_is_cancelled_or_the_client_is_closed() {
    let (asked, request) = bounded(2);
    let address = server(move |_, body| asked.send(body).ok().map(|()| Vec::new())).0;
    let (client, (canceller, cancel)) = (client(&address, &[]), Cancel::new());
    let watch = |cancel: Cancel| {
        let (client, call) = (client.clone(), Call::new("Node.GetClientAllocs", "").blocking(7));
        thread::spawn(move || client.call::<Ignored>(call, &json!({"NodeID": "n"}), &cancel))
    };
    let (cancelled, closed) = (watch(cancel), watch(Cancel::never()));
    for body in request.iter().take(2) {
        let mut rest = &body[1..];
        let _: Value = rmp_serde::from_read(&mut rest).unwrap();
        let sent: Value = rmp_serde::from_read(&mut rest).unwrap();
        assert_eq!((&sent["NodeID"], &sent["MinQueryIndex"]), (&json!("n"), &json!(7)));
    }
    drop(canceller);
    assert_eq!(cancelled.join().unwrap().err(), Some(RpcError::Cancelled));
    client.close();
    assert_eq!(closed.join().unwrap().err(), Some(RpcError::Cancelled));
}

#[test]
fn an_endless_reply_is_refused() {
    let reply = [values(&[json!({})]), vec![0xdb, 0xff, 0xff, 0xff, 0xff]].concat();
    let address = server(move |id, _| Some(on_stream(id, &reply))).0;
    assert_eq!(call(&client(&address, &[])), Err(RpcError::OverLimit("67108864 bytes".into())));
}

#[test]
fn a_server_is_told_that_its_request_is_over_the_limit() {
    let (answered, answers) = bounded(1);
    let (address, _) = server(move |id, body| {
        if id == 2 {
            return answered.send(body).ok().map(|()| Vec::new());
        }
        // The head of a string of 1 MiB.
        let mut request = values(&[json!(1), json!({"ServiceMethod": "A"})]);
        request.extend([0xdb, 0, 0x10, 0, 0]);
        let reply = values(&[json!({}), json!("done")]);
        Some([frame(1, 1, 2, 0), on_stream(2, &request), on_stream(id, &reply)].concat())
    });
    let client = client(&address, &[]);
    call(&client).unwrap();
    let bytes = answers.recv_timeout(Duration::from_secs(60)).unwrap();
    let header: Value = rmp_serde::from_read(&bytes[..]).unwrap();
    assert_eq!(header["Error"], "a message is over the limit of 1048576 bytes");
}

#[test]
fn a_server_gets_an_answer_to_a_known_call_and_an_error_for_another() {
    let (answered, answers) = bounded(2);
    let (address, _) = server(move |id, body| {
        if id == 2 {
            return answered.send(body).ok().map(|()| Vec::new());
        }
        let header = |method| json!({"ServiceMethod": method, "Seq": 5});
        let requests = values(&[json!(1), header("A.Echo"), json!([3]), header("B"), json!({})]);
        let reply = values(&[json!({}), json!("done")]);
        Some([frame(1, 1, 2, 0), on_stream(2, &requests), on_stream(id, &reply)].concat())
    });
    let (client, mut calls) = (client(&address, &[]), Calls::default());
    calls.add("A.Echo", |request: Value, _: &Cancel| Ok(json!({"Got": request})));
    client.serve(calls);
    call(&client).unwrap();
    let header = |method, error| json!({"ServiceMethod": method, "Seq": 5, "Error": error});
    let unknown = "this node runs hostler, which does not answer B";
    for expected in [[header("A.Echo", ""), json!({"Got": [3]})], [header("B", unknown), json!({})]]
    {
        let bytes = answers.recv_timeout(Duration::from_secs(60)).unwrap();
        let mut rest = &bytes[..];
        assert_eq!(
            [(); 2].map(|()| rmp_serde::from_read::<_, Value>(&mut rest).unwrap()),
            expected
        );
    }
}
