//! kube's TLS settings, with what Go takes and rustls does not: a server's own certificate in the
//! place of its CA, and a client certificate of X.509 version 1, as MicroK8s issues.

use std::sync::Arc;

use kube::Config;
use kube::client::ConfigExt;
use nodestamp_shared::input::invalid::Invalid;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use x509_parser::certificate::X509Certificate;
use x509_parser::parse_x509_certificate;
use x509_parser::x509::X509Version;

/// ring, because aws-lc samples CPU jitter for its first random number, which takes several times
/// as long as a whole command. Only a variable at build time turns that off, and
/// `cargo install --git` sets none. Checking a signature needs no random number, and ring lacks P-521.
#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
fn provider() -> CryptoProvider {
    CryptoProvider {
        signature_verification_algorithms: aws_lc_rs::default_provider()
            .signature_verification_algorithms,
        // The first is the one that is used. ring's own, P-384, costs both ends far more.
        kx_groups: vec![X25519, SECP256R1, SECP384R1],
        ..ring::default_provider()
    }
}

pub fn config(
    config: &Config,
    certificate: Option<ClientCertificate>,
) -> kube::Result<ClientConfig> {
    // It fails only if this has run before.
    let _ = provider().install_default();
    let mut config = config.clone();
    let listed = config.root_cert.clone().unwrap_or_default();
    // rustls does not look at an authority's dates or purpose.
    if let Some(roots) = &mut config.root_cert {
        roots.retain(|der| may_sign(der));
    }
    let mut tls = config.rustls_client_config()?;
    if let Some(pinned) = Pinned::among(listed, &config) {
        tls.dangerous().set_certificate_verifier(Arc::new(pinned));
    }
    if let Some(ClientCertificate(key)) = certificate {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(key));
    }
    Ok(tls)
}

/// The certificates in the PEM of `field`. Other blocks, and damaged ones, are skipped.
pub fn authorities(field: &str, pem: &[u8]) -> Result<Vec<Vec<u8>>, Invalid> {
    let mut listed = Vec::from_iter(certificates(pem).iter().map(|der| der.to_vec()));
    listed.retain(|der| parse_x509_certificate(der).is_ok());
    match listed.is_empty() {
        true => Err(Invalid::new(format!(
            "the {field} holds no PEM certificate"
        ))),
        false => Ok(listed),
    }
}

#[derive(Clone)]
pub struct ClientCertificate(Arc<CertifiedKey>);

impl ClientCertificate {
    pub fn new(certificate: &[u8], key: &[u8]) -> Result<Self, Invalid> {
        let chain = certificates(certificate);
        let (_, leaf) = chain
            .first()
            .and_then(|leaf| parse_x509_certificate(leaf).ok())
            .ok_or_else(|| Invalid::new("the client certificate is not a PEM certificate"))?;
        // Go tells a key's format by its content, whatever the label of its PEM block says.
        let key = PrivateKeyDer::from_pem_slice(key)
            .ok()
            .and_then(|key| PrivateKeyDer::try_from(key.secret_der().to_vec()).ok())
            .ok_or_else(|| Invalid::new("the client key is not an unencrypted PEM private key"))?;
        let load = |from: CryptoProvider| from.key_provider.load_private_key(key.clone_key());
        let key = load(provider()).or_else(|_| load(aws_lc_rs::default_provider()));
        let key = key.map_err(|_| {
            Invalid::new("the client key is of a kind that cannot be used")
                .hint("use RSA of 2048 bits or more, ECDSA on P-256, P-384 or P-521, or Ed25519")
        })?;
        if key.public_key().as_deref() != Some(leaf.public_key().raw) {
            return Err(Invalid::new(
                "the client key is not the key of the client certificate",
            ));
        }
        Ok(Self(Arc::new(CertifiedKey::new(chain, key))))
    }
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}

/// Accepts one of `pins` itself, or a certificate that one of `roots` has signed.
#[derive(Debug)]
struct Pinned {
    pins: Vec<Vec<u8>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Pinned {
    /// `None` in the usual case, where nothing that is `listed` can be the server's own certificate.
    fn among(mut listed: Vec<Vec<u8>>, config: &Config) -> Option<Self> {
        let name = (config.tls_server_name.as_deref()).or(config.cluster_url.host())?;
        let name = ServerName::try_from(name.trim_matches(['[', ']'])).ok()?;
        let names_server = |der: &[u8]| {
            ParsedCertificate::try_from(&der.into())
                .is_ok_and(|parsed| verify_server_name(&parsed, &name).is_ok())
        };
        listed.retain(|der| !may_sign(der) || names_server(der));
        let mut roots = RootCertStore::empty();
        roots
            .add_parsable_certificates(config.root_cert.iter().flatten().map(|der| der[..].into()));
        (!listed.is_empty()).then(|| Self {
            pins: listed,
            roots,
            algorithms: provider().signature_verification_algorithms,
        })
    }
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(server)?;
        if self.pins.iter().any(|pin| pin == server.as_ref()) {
            check_pinned(server, now)?;
        } else {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, server, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, server, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn may_sign(der: &[u8]) -> bool {
    parse_x509_certificate(der).is_ok_and(|(_, certificate)| {
        // Version 1 has no way to say that it is an authority.
        let is_authority = certificate.is_ca() || certificate.version() == X509Version::V1;
        is_authority && check_dates(&certificate, UnixTime::now()).is_ok()
    })
}

/// A server's own certificate needs no issuer once it is listed, but must be in date and a server's.
fn check_pinned(server: &CertificateDer<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let (_, server) = parse_x509_certificate(server).map_err(|_| CertificateError::BadEncoding)?;
    check_dates(&server, now)?;
    match server.extended_key_usage() {
        Ok(None) => Ok(()),
        Ok(Some(usage)) if usage.value.server_auth || usage.value.any => Ok(()),
        _ => Err(CertificateError::InvalidPurpose),
    }
}

fn check_dates(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let (validity, now) = (certificate.validity(), now.as_secs().cast_signed());
    if now < validity.not_before.timestamp() {
        Err(CertificateError::NotValidYet)
    } else if now > validity.not_after.timestamp() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}
