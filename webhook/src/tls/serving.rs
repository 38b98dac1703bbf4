//! What handshakes use right now.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arc_swap::{ArcSwap, ArcSwapOption};
use jiff::Timestamp;
use nodestamp_certs::Certificate;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, ServerConfig};

#[derive(Clone)]
pub struct Tls {
    config: Arc<ArcSwap<ServerConfig>>,
    current: Arc<Current>,
}

/// A certificate chain with its key.
#[derive(Debug)]
pub(super) struct Identity {
    key: Arc<CertifiedKey>,
    pub certificate: Certificate,
}

/// Until it holds an identity, handshakes fail.
#[derive(Debug, Default)]
struct Current(ArcSwapOption<Identity>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.load().as_ref().map(|identity| identity.key.clone())
    }
}

impl Identity {
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self> {
        let chain = certificates(chain)?;
        let certificate = Certificate::from_der(&chain[0])?;
        // The parser's own error can quote the key.
        let key = PrivateKeyDer::from_pem_slice(key)
            .ok()
            .context("the key is not an unencrypted PEM private key")?;
        let key = CertifiedKey::from_der(chain, key, &default_provider())
            .context("the key does not fit the certificate")?;
        Ok(Self {
            key: Arc::new(key),
            certificate,
        })
    }
}

impl Tls {
    pub(super) fn new() -> Result<Self> {
        let current = Arc::<Current>::default();
        let config = server_config(current.clone(), WebPkiClientVerifier::no_client_auth())?;
        Ok(Self {
            config: Arc::new(ArcSwap::new(config)),
            current,
        })
    }

    pub fn config(&self) -> Arc<ServerConfig> {
        self.config.load_full()
    }

    pub fn is_ready(&self) -> bool {
        self.current.0.load().is_some()
    }

    pub fn expiry(&self) -> Option<Timestamp> {
        self.certificate().map(|certificate| certificate.expiry())
    }

    pub(super) fn certificate(&self) -> Option<Certificate> {
        self.current
            .0
            .load()
            .as_ref()
            .map(|identity| identity.certificate.clone())
    }

    pub(super) fn serve(&self, identity: Identity) {
        tracing::info!(expiry = %identity.certificate.expiry(), "serving a new certificate");
        self.current.0.store(Some(Arc::new(identity)));
    }

    /// From now on, a client must show a certificate from one of these CAs.
    pub(super) fn require_client(&self, ca_pem: &[u8]) -> Result<()> {
        let mut roots = RootCertStore::empty();
        for ca in certificates(ca_pem)? {
            roots.add(ca)?;
        }
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), default_provider().into())
                .build()?;
        // A new config also forgets the sessions of clients that the old CA admitted.
        self.config
            .store(server_config(self.current.clone(), verifier)?);
        Ok(())
    }
}

fn server_config(
    current: Arc<Current>,
    clients: Arc<dyn ClientCertVerifier>,
) -> Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(current);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

/// At least one.
fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem)
        .collect::<Result<_, _>>()
        .unwrap_or_default();
    ensure!(!all.is_empty(), "it holds no well-formed PEM certificate");
    Ok(all)
}
