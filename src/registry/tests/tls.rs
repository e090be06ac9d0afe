use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use base64::Engine;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, SignatureScheme, StreamOwned};

use super::*;
use crate::tls::crypto_provider;

const SEQUENCE: u8 = 0x30;

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let [high, low] = (content.len() as u16).to_be_bytes();
    let length = match content.len() {
        0..128 => vec![low],
        128..256 => vec![0x81, low],
        _ => vec![0x82, high, low],
    };
    [vec![tag], length, content].concat()
}

/// A new Ed25519 key, with a certificate for 127.0.0.1 that it signs itself.
struct Party {
    key: PrivateKeyDer<'static>,
    certificate: CertificateDer<'static>,
}

impl Party {
    /// Creates a party, and writes `name.key` and `name.pem`.
    fn new(folder: &Path, name: &str) -> Self {
        let object_id = |id: &[u8]| der(6, &[id]);
        let ed25519 = der(SEQUENCE, &[&object_id(&[43, 101, 112])]);
        let seed: [u8; 32] = std::array::from_fn(|_| fastrand::u8(..));
        let key = der(SEQUENCE, &[&der(2, &[&[0]]), &ed25519, &der(4, &[&der(4, &[&seed])])]);
        let key = PrivateKeyDer::Pkcs8(key.into());
        let signing = crypto_provider().key_provider.load_private_key(key.clone_key()).unwrap();

        let common_name = der(SEQUENCE, &[&object_id(&[85, 4, 3]), &der(12, &[name.as_bytes()])]);
        let subject = der(SEQUENCE, &[&der(0x31, &[&common_name])]);
        let validity = der(SEQUENCE, &[&der(0x17, &[b"200101000000Z"]), &der(0x18, &[b"99991231235959Z"])]);
        let address = der(4, &[&der(SEQUENCE, &[&der(0x87, &[&[127, 0, 0, 1]])])]);
        let extensions = der(0xa3, &[&der(SEQUENCE, &[&der(SEQUENCE, &[&object_id(&[85, 29, 17]), &address])])]);
        let version = der(0xa0, &[&der(2, &[&[2]])]);
        let serial = der(2, &[&[1]]);
        let public = signing.public_key().unwrap();
        let signed = der(SEQUENCE, &[&version, &serial, &ed25519, &subject, &validity, &subject, &public, &extensions]);
        let signature = signing.choose_scheme(&[SignatureScheme::ED25519]).unwrap().sign(&signed).unwrap();
        let certificate = der(SEQUENCE, &[&signed, &ed25519, &der(3, &[&[0], &signature])]);

        for (ending, label, bytes) in [("key", "PRIVATE KEY", key.secret_der()), ("pem", "CERTIFICATE", &certificate)] {
            let text = base64::prelude::BASE64_STANDARD.encode(bytes);
            let pem = format!("-----BEGIN {label}-----\n{text}\n-----END {label}-----");
            std::fs::write(folder.join(format!("{name}.{ending}")), pem).unwrap();
        }
        Self { key, certificate: certificate.into() }
    }
}

/// Serves a schema on one connection, if it is that client's.
fn serve_once(server: &Party, client: &Party) -> String {
    let mut roots = RootCertStore::empty();
    roots.add(client.certificate.clone()).unwrap();
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto_provider()).build().unwrap();
    let config = ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![server.certificate.clone()], server.key.clone_key());
    let connection = ServerConnection::new(config.unwrap().into()).unwrap();
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", socket.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut stream = StreamOwned::new(connection, socket.accept()?.0);
        BufReader::new(&mut stream)
            .lines()
            .find(|line| !line.as_ref().is_ok_and(|line| !line.is_empty()))
            .transpose()?;
        let body = json!({ "schema": LONG }).to_string();
        write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
        stream.flush()
    });
    url
}

#[tokio::test]
async fn both_ends_must_show_the_right_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let [server, client, _] = ["server", "client", "other"].map(|name| Party::new(folder.path(), name));
    for (files, works) in [
        ("ca_file = 'server.pem', cert_file = 'client.pem', key_file = 'client.key'", true),
        ("ca_file = 'other.pem', cert_file = 'client.pem', key_file = 'client.key'", false),
        ("ca_file = 'server.pem'", false),
    ] {
        let keys = format!("retries = 0\ntls = {{ {files} }}");
        let config = config(&serve_once(&server, &client), &keys, folder.path().join("proxy.toml")).unwrap();
        assert!(!format!("{config:?}").contains("BEGIN"));
        let response = Registry::new(&config, &Metrics::default()).unwrap().fetch(&schema(1)).await;
        assert_eq!(response.is_ok(), works, "{files}: {response:?}");
    }
}

#[test]
fn a_file_that_cannot_be_used_is_a_problem_at_its_line() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a", "b"] {
        Party::new(folder.path(), name);
    }
    std::fs::write(folder.path().join("cut.pem"), "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----")
        .unwrap();
    for (files, message) in [
        ("ca_file = 'absent.pem'", "absent.pem cannot be read"),
        ("ca_file = 'a.key'", "no certificate"),
        ("ca_file = 'cut.pem'", "an invalid one"),
        ("cert_file = 'a.pem'", "give both"),
        ("cert_file = 'cut.pem', key_file = 'a.key'", "an invalid one"),
        ("cert_file = 'a.pem', key_file = 'a.pem'", "no private key"),
        ("cert_file = 'a.pem', key_file = 'b.key'", "does not belong"),
        ("cert_file = 'a.pem', key_file = '-----BEGIN PRIVATE KEY'", "give the file's path"),
    ] {
        let report =
            config("https://r", &format!("tls = {{ {files} }}"), folder.path().join("proxy.toml")).unwrap_err();
        assert!(report.contains("proxy.toml:3:") && report.contains(message), "{files}: {report}");
    }
}
