//! gRPC's own server with a health service, and TLS in front of it.

use std::future::poll_fn;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use grpcio::{
    Environment, GrpcSlice, Marshaller, MessageReader, Method, MethodType, RpcStatus,
    RpcStatusCode, ServerBuilder, ServerCredentials, ServiceBuilder,
};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::server::loopback;
use crate::support::acceptor::Acceptor;

#[expect(clippy::ptr_arg, reason = "the marshaller's type decides")]
fn write(message: &Vec<u8>, slice: &mut GrpcSlice) -> grpcio::Result<()> {
    *slice = GrpcSlice::from(message.clone());
    Ok(())
}

fn read(mut reader: MessageReader) -> grpcio::Result<Vec<u8>> {
    let mut message = Vec::new();
    reader.read_to_end(&mut message).unwrap();
    Ok(message)
}

const CHECK: Method<Vec<u8>, Vec<u8>> = Method {
    ty: MethodType::Unary,
    name: "/grpc.health.v1.Health/Check",
    req_mar: Marshaller { ser: write, de: read },
    resp_mar: Marshaller { ser: write, de: read },
};

/// The whole server and `up` are serving, `down` is not, and no other service is known.
pub fn health_server() -> (grpcio::Server, u16) {
    let service =
        ServiceBuilder::new().add_unary_handler(&CHECK, |context, request: Vec<u8>, sink| {
            let mut sent = match request.get(2..).unwrap_or_default() {
                b"" | b"up" => sink.success(vec![8, 1]),
                b"down" => sink.success(vec![8, 2]),
                _ => sink.fail(RpcStatus::new(RpcStatusCode::NOT_FOUND)),
            };
            context.spawn(poll_fn(move |task| Pin::new(&mut sent).poll(task).map(drop)));
        });
    let builder =
        ServerBuilder::new(Arc::new(Environment::new(1))).register_service(service.build());
    let mut server = builder.build().unwrap();
    let port = server.add_listening_port("127.0.0.1:0", ServerCredentials::insecure()).unwrap();
    server.start();
    (server, port)
}

/// Takes only clients that ask for HTTP/2, as gRPC's servers do.
pub fn with_tls(mut config: ServerConfig, port: u16) -> Acceptor {
    config.alpn_protocols = vec![b"h2".to_vec()];
    let config = Arc::new(config);
    Acceptor::new(loopback(), move |stream| {
        let mut outer = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
        outer.conn.complete_io(&mut outer.sock)?;
        outer.conn.alpn_protocol().ok_or(ErrorKind::Unsupported)?;
        let mut inner = TcpStream::connect(("127.0.0.1", port))?;
        for socket in [&outer.sock, &inner] {
            socket.set_read_timeout(Some(Duration::from_millis(10)))?;
        }
        while pass_on(&mut outer, &mut inner)? && pass_on(&mut inner, &mut outer)? {}
        Ok(())
    })
}

/// Returns whether `from` is still open.
fn pass_on(from: &mut impl Read, to: &mut impl Write) -> io::Result<bool> {
    let mut chunk = [0; 4096];
    match from.read(&mut chunk) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(true),
        count => {
            let count = count?;
            to.write_all(&chunk[..count]).map(|()| count > 0)
        }
    }
}
