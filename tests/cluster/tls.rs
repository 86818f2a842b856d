//! The files by which a node and its servers know each other.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::servers::{Cluster, Kind};
use crate::support::{NomadVersion, wait_until};

#[test]
fn a_clients_certificate_passes_as_a_servers_only_if_the_file_says_so() {
    let cluster = Cluster::builder(NomadVersion::New).tls().start();
    let (cert, key) = cluster.certificate("client");
    cluster.servers[0]
        .configure(&format!("tls {{\n cert_file = {cert:?}\n key_file = {key:?}\n }}"));
    cluster.start_server(0);
    cluster.leader();
    let node = cluster.node(Kind::Hostler, "");
    node.launch();
    wait_until("the refusal", || node.log().contains("is not for server.global.nomad"));
    assert!(node.log().contains("verify_server_hostname = false"));
    assert_eq!(node.try_node(), None);
    node.configure("tls {\n verify_server_hostname = false\n }");
    node.started();
}

#[test]
fn certificates_and_the_introduction_token_may_be_as_an_editor_saves_them() {
    let strict = "server {\n client_introduction {\n enforcement = \"strict\"\n }\n }";
    let cluster = Cluster::builder(NomadVersion::New).acl().tls().server_hcl(strict).start();
    let token: Value =
        serde_json::from_str(&cluster.cli(["node", "intro", "create", "-json"])).unwrap();
    let (cert, key) = cluster.certificate("client");
    let ca = cluster.files().path("tls/nomad-agent-ca.pem");
    let saves: [fn(&str) -> Vec<u8>; 2] = [
        |text| format!("\u{feff}\r\n{}", text.replace('\n', " \r\n")).into_bytes(),
        |text| {
            format!("\u{feff}{}", text.trim()).encode_utf16().flat_map(u16::to_le_bytes).collect()
        },
    ];
    for save in saves {
        let node = cluster.node(Kind::Hostler, "");
        let copy = |key: &str, file: &Path| {
            fs::write(node.path(key), save(&fs::read_to_string(file).unwrap())).unwrap();
            format!("{key} = {:?}\n", node.path(key))
        };
        let files = [copy("ca_file", &ca), copy("cert_file", &cert), copy("key_file", &key)];
        node.configure(&format!("tls {{\n {} }}", files.concat()));
        let dir = node.data_dir().join("client");
        fs::create_dir_all(&dir).unwrap();
        let line = format!("{}\n", token["JWT"].as_str().unwrap());
        fs::write(dir.join("intro_token.jwt"), save(&line)).unwrap();
        node.started();
    }
}
