//! TLS towards brokers and clients, and what its failures mean.

use std::io;
use std::sync::Arc;

use anyhow::ensure;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{AlertDescription as Alert, CertificateError, Error, RootCertStore};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_cert::der::Decode;

use crate::document::values::Secret;
use crate::tls::{ListenerTls, TlsConfig, TlsIdentity, crypto_provider};

pub fn connector(config: &TlsConfig) -> anyhow::Result<TlsConnector> {
    let roots = match &config.roots {
        Some(pem) => roots(certificates(pem)?),
        None => roots(rustls_native_certs::load_native_certs().certs),
    };
    ensure!(!roots.is_empty(), "this system has no root certificates; name some in kafka.tls.ca_file");
    let builder = rustls::ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let client = match &config.identity {
        Some(identity) => builder.with_client_auth_cert(certificates(&identity.chain)?, key(identity)?)?,
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(client).into())
}

pub fn acceptor(ListenerTls { identity, client_roots }: &ListenerTls) -> anyhow::Result<TlsAcceptor> {
    let verifier = match client_roots {
        Some(pem) => {
            WebPkiClientVerifier::builder_with_provider(roots(certificates(pem)?).into(), crypto_provider()).build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let server = rustls::ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(&identity.chain)?, key(identity)?)?;
    Ok(Arc::new(server).into())
}

fn certificates(pem: &Secret) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_slice_iter(pem.0.as_bytes()).collect::<Result<_, _>>()?)
}

fn key(identity: &TlsIdentity) -> anyhow::Result<PrivateKeyDer<'static>> {
    Ok(PrivateKeyDer::from_pem_slice(identity.key.0.as_bytes())?)
}

fn roots(certificates: Vec<CertificateDer>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots
}

/// Returns the certificate's subject as Kafka formats it (RFC 4514): `CN=billing,O=Shop`.
pub fn subject(certificate: &CertificateDer) -> Option<String> {
    let subject = x509_cert::Certificate::from_der(certificate).ok()?.tbs_certificate().subject().to_string();
    (!subject.is_empty()).then_some(subject)
}

fn cause_of(error: &io::Error) -> Option<&Error> {
    error.get_ref()?.downcast_ref()
}

fn is_about_a_certificate(alert: Alert) -> bool {
    matches!(
        alert,
        Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRequired
            | Alert::CertificateUnknown
            | Alert::UnknownCA
            | Alert::UnsupportedCertificate
    )
}

/// Explains an error of a connection to a broker, if it is one of TLS.
pub fn explain_broker_error(error: &io::Error) -> Option<String> {
    let cause = cause_of(error)?;
    let remedy = match cause {
        Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "weir does not trust its certificate; name its authority in kafka.tls.ca_file"
        }
        Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        ) => "its certificate must list its host as a subject alternative name",
        Error::InvalidCertificate(CertificateError::Other(_)) => {
            "its certificate must be X.509 v3, and not itself an authority"
        }
        Error::InvalidCertificate(_) => "its certificate is not valid",
        Error::AlertReceived(alert) if is_about_a_certificate(*alert) => {
            "it wants a client certificate that it trusts; check kafka.tls.cert_file"
        }
        Error::InvalidMessage(_) => "it does not speak TLS; remove kafka.tls, or use its TLS port",
        _ => "the two sides do not agree",
    };
    Some(format!("TLS with the broker failed: {remedy} ({cause})"))
}

/// Explains an error of a connection from a client, if it is one of TLS.
pub fn explain_client_error(error: &io::Error) -> Option<String> {
    let cause = cause_of(error)?;
    let remedy = match cause {
        Error::InvalidMessage(_) => "it does not speak TLS, but this listener does; check its security.protocol",
        Error::NoCertificatesPresented => "it has no certificate, and client_ca_file asks for one",
        Error::InvalidCertificate(_) => "its certificate is not valid under client_ca_file",
        Error::AlertReceived(alert) if is_about_a_certificate(*alert) => {
            "it does not trust weir's certificate; check its trust store, and the names in cert_file"
        }
        _ => "the two sides do not agree",
    };
    Some(format!("TLS with the client failed: {remedy} ({cause})"))
}
