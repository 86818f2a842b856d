//! Fetches the data of an allocation from the node that ran it, which may be Nomad's own client.

use std::io::{self, ErrorKind, Read};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::alloc::EarlierData;
use crate::cluster::credentials::Credentials;
use crate::http::{Api, ApiSettings, Headers, encode};
use crate::model::{TlsConfig, printable, shorten};
use crate::plugin::Cancel;
use crate::rpc::{Call, Client, RpcError};
use crate::sys::isolation::Doing;
use crate::sys::shortage::is_shortage;
use crate::sys::thread::lock;

/// How long the other node may send nothing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub(in crate::cluster) struct SnapshotClient {
    pub(in crate::cluster) client: Client,
    pub(in crate::cluster) credentials: Arc<Credentials>,
    pub(in crate::cluster) region: String,
    /// A reload replaces it.
    pub(in crate::cluster) tls: Arc<Mutex<TlsConfig>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Reply {
    alloc: Option<Alloc>,
    node: Option<Node>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Alloc {
    #[serde(rename = "NodeID")]
    node_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    #[serde(rename = "HTTPAddr")]
    address: String,
    #[serde(rename = "TLSEnabled")]
    has_tls: bool,
}

impl SnapshotClient {
    fn ask<R: DeserializeOwned>(
        &self,
        method: &str,
        arguments: Value,
        cancel: &Cancel,
    ) -> Result<R, RpcError> {
        self.client.call(Call::new(method, &self.credentials.token()), &arguments, cancel)
    }

    fn node_of(&self, alloc_id: &str, cancel: &Cancel) -> Result<Option<Node>, RpcError> {
        let reply: Reply = self.ask("Alloc.GetAlloc", json!({ "AllocID": alloc_id }), cancel)?;
        let Some(Alloc { node_id }) = reply.alloc else { return Ok(None) };
        Ok(self.ask::<Reply>("Node.GetNode", json!({ "NodeID": node_id }), cancel)?.node)
    }

    fn api(&self, node: &Node) -> Result<Api, String> {
        let TlsConfig { ca_file, cert_file, key_file, .. } = lock(&self.tls).clone();
        let scheme = if node.has_tls { "https" } else { "http" };
        Api::new(&ApiSettings {
            address: format!("{scheme}://{}", node.address),
            ca_file,
            cert_file,
            key_file,
            server_name: Some(format!("client.{}.nomad", self.region)),
            ..ApiSettings::default()
        })
    }
}

impl EarlierData for SnapshotClient {
    fn open(&self, alloc_id: &str, token: &str, cancel: &Cancel) -> io::Result<Box<dyn Read>> {
        let node = match self.node_of(alloc_id, cancel) {
            Ok(Some(node)) if !node.address.is_empty() => node,
            Ok(Some(_)) => return Err(io::Error::other("its node advertises no HTTP address")),
            Ok(None) => return Err(io::Error::other("the servers have dropped it or its node")),
            Err(error) if error.is_transient() => {
                return Err(io::Error::new(ErrorKind::NotConnected, error));
            }
            // A server that has just started refuses the node's identity until it has its keys.
            Err(error) => return Err(io::Error::new(ErrorKind::HostUnreachable, error)),
        };
        let get = || {
            let mut headers = Headers::default();
            headers.set("X-Nomad-Token", token).map_err(io::Error::other)?;
            let target = format!("/v1/client/allocation/{}/snapshot", encode(alloc_id));
            let api = self.api(&node).map_err(io::Error::other)?;
            let (status, mut body) = match api.download(&target, &headers, IDLE_TIMEOUT, cancel) {
                Err(error) if !is_shortage(&error) => {
                    return Err(io::Error::new(ErrorKind::HostUnreachable, error));
                }
                answer => answer?,
            };
            if status == 200 {
                return Ok(body);
            }
            let mut text = Vec::new();
            body.by_ref().take(200).read_to_end(&mut text)?;
            let text = String::from_utf8_lossy(&text);
            let is_busy = matches!(status, 408 | 429 | 500..);
            let kind = if is_busy { ErrorKind::HostUnreachable } else { ErrorKind::Other };
            Err(io::Error::new(kind, format!("it answers {status} {:?}", text.trim())))
        };
        get().doing(format_args!("ask its node at {}", printable(&shorten(&node.address, 200))))
    }
}
