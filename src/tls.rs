//! The `tls` tables of the config, for connections that weir opens and for its listeners.

use std::sync::Arc;

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;

use crate::document::declare::declare_table;
use crate::document::values::Secret;
use crate::document::{Item, Table};

declare_table! {
    pub mod tls_keys {
        /// A PEM file of the certificates to trust. By default the system's roots.
        ca_file: Text,
        /// A PEM file of weir's client certificate, and then of those that sign it.
        cert_file: Text,
        /// A PEM file of that certificate's private key, with no passphrase.
        key_file: Text,
    }
}

declare_table! {
    pub mod listener_tls_keys {
        /// A PEM file of the listener's certificate, and then of those that sign it.
        cert_file: Text => Required("tls.crt"),
        /// A PEM file of that certificate's private key, with no passphrase.
        key_file: Text => Required("tls.key"),
        /// A PEM file of certificate authorities. If set, every client needs a certificate that one of them has signed.
        client_ca_file: Text,
    }
}

/// The TLS settings of a client: the checked contents of its files, as PEM, which both rustls and librdkafka take.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TlsConfig {
    /// The certificates to trust, or `None` for the system's roots. They are secret, as their file may hold a key too.
    pub roots: Option<Secret>,
    pub identity: Option<TlsIdentity>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TlsIdentity {
    /// The chain, with weir's own certificate first and then those that sign it.
    pub chain: Secret,
    pub key: Secret,
}

/// Returns the process's provider, which is ring's unless an embedding program has chosen another.
pub fn crypto_provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is far quicker to build than aws-lc")]
    let ring = rustls::crypto::ring::default_provider();
    ring.clone().install_default().ok();
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ring))
}

impl TlsConfig {
    pub fn read(table: &Table) -> Self {
        let roots = table.get(tls_keys::ca_file).and_then(|item| roots(table, item));
        let identity = match (table.get(tls_keys::cert_file), table.get(tls_keys::key_file)) {
            (Some(chain), Some(key)) => identity(table, chain, key),
            (None, None) => None,
            (Some(item), None) | (None, Some(item)) => {
                item.problem("a certificate and its key go together".to_owned(), "give both cert_file and key_file")
            }
        };
        Self { roots, identity }
    }
}

#[derive(Debug, Clone)]
pub struct ListenerTls {
    pub identity: TlsIdentity,
    /// The authorities of client certificates. If set, every client needs a certificate that one of them has signed.
    pub client_roots: Option<Secret>,
}

impl ListenerTls {
    pub fn read(table: &Table) -> Option<Self> {
        let client_roots = table.get(listener_tls_keys::client_ca_file).and_then(|item| roots(table, item));
        let chain = table.require(listener_tls_keys::cert_file);
        let key = table.require(listener_tls_keys::key_file);
        Some(Self { identity: identity(table, chain?, key?)?, client_roots })
    }
}

/// Reads a PEM file of certificates to trust.
pub fn roots(table: &Table, item: Item) -> Option<Secret> {
    let check = |root: &CertificateDer| RootCertStore::empty().add(root.clone()).is_ok();
    certificates(table, item, |all| all.iter().all(check)).map(|(pem, _)| pem)
}

fn identity(table: &Table, chain_item: Item, key_item: Item) -> Option<TlsIdentity> {
    let chain = certificates(table, chain_item, |all| ParsedCertificate::try_from(&all[0]).is_ok());
    let key = contents(table, key_item)?;
    let Ok(parsed_key) = PrivateKeyDer::from_pem_slice(key.0.as_bytes()) else {
        return key_item.problem("the file holds no private key".to_owned(), "name a PEM key that has no passphrase");
    };
    let (chain, parsed_chain) = chain?;
    match CertifiedKey::from_der(parsed_chain, parsed_key, &crypto_provider()) {
        Ok(_) => Some(TlsIdentity { chain, key }),
        Err(rustls::Error::InconsistentKeys(_)) => key_item.problem(
            "the key does not belong to the certificate".to_owned(),
            "name the key of the first certificate in cert_file",
        ),
        Err(_) => key_item.problem(
            "the key cannot be used".to_owned(),
            "use RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519",
        ),
    }
}

fn certificates(
    table: &Table,
    item: Item,
    are_valid: impl Fn(&[CertificateDer]) -> bool,
) -> Option<(Secret, Vec<CertificateDer<'static>>)> {
    let pem = contents(table, item)?;
    match CertificateDer::pem_slice_iter(pem.0.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(all) if !all.is_empty() && are_valid(&all) => Some((pem, all)),
        _ => item.problem(
            "the file holds no certificate, or an invalid one".to_owned(),
            "name a PEM file of X.509 v3 certificates, each starting with -----BEGIN CERTIFICATE-----",
        ),
    }
}

fn contents(table: &Table, item: Item) -> Option<Secret> {
    let name = item.text()?;
    // The message below would print it.
    if name.contains("-----BEGIN") {
        return item.problem("this is the content of a file".to_owned(), "give the file's path");
    }
    let path = table.folder().join(name);
    match std::fs::read(&path) {
        Ok(bytes) => Some(Secret(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())),
        Err(error) => item.problem(
            format!("{} cannot be read: {error}", path.display()),
            "name a PEM file; a relative path starts at the config file",
        ),
    }
}
