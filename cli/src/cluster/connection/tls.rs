//! Whom to trust, and the client certificate.

use std::sync::Arc;

use nodestamp_shared::input::invalid::Invalid;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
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

use super::crypto::provider;

/// Which servers' certificates to accept.
#[derive(Clone, Debug)]
pub enum Trust {
    /// Those that the operating system's authorities have signed.
    System,
    /// These certificates themselves, and those that they have signed as authorities.
    Listed(Vec<CertificateDer<'static>>),
    /// All: `insecure-skip-tls-verify`.
    Anyone,
}

impl Trust {
    /// From the PEM of `field`, if there is one. Blocks that are no certificates are skipped.
    pub fn new(field: &str, pem: Option<&[u8]>) -> Result<Self, Invalid> {
        let Some(pem) = pem else {
            return Ok(Self::System);
        };
        let mut listed = certificates(pem);
        listed.retain(|der| parse_x509_certificate(der).is_ok());
        match listed.is_empty() {
            true => Err(Invalid::new(format!(
                "the {field} holds no PEM certificate"
            ))),
            false => Ok(Self::Listed(listed)),
        }
    }

    pub fn config(&self, certificate: Option<ClientCertificate>) -> Result<ClientConfig, Error> {
        let provider = Arc::new(provider());
        let check = |listed| Check {
            listed,
            algorithms: provider.signature_verification_algorithms,
        };
        let verifier: Arc<dyn ServerCertVerifier> = match self {
            Self::System => Arc::new(rustls_platform_verifier::Verifier::new(provider.clone())?),
            Self::Listed(listed) => Arc::new(check(Some(listed.clone()))),
            Self::Anyone => Arc::new(check(None)),
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        Ok(match certificate {
            Some(ClientCertificate(key)) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
            }
            None => builder.with_no_client_auth(),
        })
    }
}

#[derive(Clone)]
pub struct ClientCertificate(Arc<CertifiedKey>);

impl ClientCertificate {
    /// Takes an X.509 version 1 certificate too, as MicroK8s issues and rustls alone refuses.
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
        let key = provider().key_provider.load_private_key(key).map_err(|_| {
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

impl PartialEq for ClientCertificate {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}

/// Checks a server's certificate as Go's `crypto/x509` does.
#[derive(Debug)]
struct Check {
    /// `None` accepts every server.
    listed: Option<Vec<CertificateDer<'static>>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Check {
    /// `verify` has the server prove that it holds the key of its certificate. When every server
    /// is accepted that proves nothing, and the certificate need not even be one that rustls reads.
    fn handshake(
        &self,
        verify: impl FnOnce() -> Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.listed {
            Some(_) => verify(),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }
}

impl ServerCertVerifier for Check {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(listed) = &self.listed else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(server)?;
        if listed.contains(server) {
            check_pinned(server, now)?;
        } else {
            let (roots, algorithms) = (authorities(listed, now), self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &roots,
                intermediates,
                now,
                algorithms,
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
        self.handshake(|| {
            crypto::verify_tls12_signature(message, server, signature, &self.algorithms)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.handshake(|| {
            crypto::verify_tls13_signature(message, server, signature, &self.algorithms)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Those of `listed` that may sign certificates now. rustls would not look at their dates or purpose.
fn authorities(listed: &[CertificateDer<'static>], now: UnixTime) -> RootCertStore {
    let may_sign = |der: &&CertificateDer<'_>| {
        parse_x509_certificate(der).is_ok_and(|(_, certificate)| {
            // Version 1 has no way to say that it is an authority.
            let is_authority = certificate.is_ca() || certificate.version() == X509Version::V1;
            is_authority && check_dates(&certificate, now).is_ok()
        })
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(listed.iter().filter(may_sign).cloned());
    roots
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
