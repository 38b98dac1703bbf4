//! Throwaway certificates for the control plane and its users.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, SigningKey,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::{scratch_file, unique};

pub struct Ca(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, as PEM.
#[derive(Clone)]
pub struct Pair {
    pub cert: String,
    pub key: String,
}

pub(crate) fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("P-256 is supported")
}

impl Ca {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, unique("test-ca"));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Self(CertifiedIssuer::self_signed(params, new_key()).expect("valid parameters"))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A serving certificate for these DNS names and IP addresses.
    pub fn server(&self, hosts: &[&str]) -> Pair {
        let hosts: Vec<String> = hosts.iter().map(ToString::to_string).collect();
        self.sign(
            CertificateParams::new(hosts).expect("ASCII hosts"),
            ExtendedKeyUsagePurpose::ServerAuth,
        )
    }

    /// A client certificate that Kubernetes reads as this user, in at most two groups.
    pub fn client(&self, user: &str, groups: &[&str]) -> Pair {
        // rcgen keeps one value for each type, and has two ways to spell "organization".
        let slots = [
            DnType::OrganizationName,
            DnType::CustomDnType(vec![2, 5, 4, 10]),
        ];
        assert!(
            groups.len() <= slots.len(),
            "a test user has at most two groups"
        );
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, user);
        for (slot, group) in slots.into_iter().zip(groups) {
            params.distinguished_name.push(slot, *group);
        }
        self.sign(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// An X.509 version 1 client certificate, as `openssl x509 -req` makes without extensions.
    pub fn client_v1(&self, user: &str) -> Pair {
        let Pair { cert, key } = self.client(user, &[]);
        let certificate = certificates(&cert).remove(0);
        let parts = der_members(&certificate);
        // What lies between the version and the extensions.
        let signed = der(SEQUENCE, &der_members(parts[0])[1..7].concat());
        let signature = self.0.key().sign(&signed).expect("a usable key");
        let signature = der(BIT_STRING, &[&[0], &*signature].concat());
        let certificate = der(SEQUENCE, &[&signed, parts[1], &signature].concat());
        let cert = format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            BASE64_STANDARD.encode(certificate)
        );
        Pair { cert, key }
    }

    fn sign(&self, mut params: CertificateParams, usage: ExtendedKeyUsagePurpose) -> Pair {
        params.extended_key_usages = vec![usage];
        let key = new_key();
        let cert = params.signed_by(&key, &self.0).expect("valid parameters");
        Pair {
            cert: cert.pem(),
            key: key.serialize_pem(),
        }
    }
}

impl Pair {
    /// The paths of the certificate and of the key, as new files.
    pub fn files(&self) -> (String, String) {
        (
            scratch_file("tls.crt", &self.cert),
            scratch_file("tls.key", &self.key),
        )
    }

    pub fn server_config(&self) -> Arc<ServerConfig> {
        let (chain, key) = self.der();
        Arc::new(
            ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .expect("supported versions")
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .expect("a matching pair"),
        )
    }

    fn der(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        (
            certificates(&self.cert),
            PrivateKeyDer::from_pem_slice(self.key.as_bytes()).expect("a PEM key"),
        )
    }
}

const SEQUENCE: u8 = 0x30;
const BIT_STRING: u8 = 0x03;

fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = u16::try_from(content.len()).expect("a small certificate");
    let head = match length.to_be_bytes() {
        [0, short @ ..0x80] => vec![tag, short],
        [0, long] => vec![tag, 0x81, long],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [&head, content].concat()
}

/// The members of a DER sequence, each with its head.
fn der_members(sequence: &[u8]) -> Vec<&[u8]> {
    let lengths = |value: &[u8]| match value[1] {
        0x81 => (3, usize::from(value[2])),
        0x82 => (4, usize::from(u16::from_be_bytes([value[2], value[3]]))),
        short => (2, usize::from(short)),
    };
    let (mut rest, mut members) = (&sequence[lengths(sequence).0..], Vec::new());
    while !rest.is_empty() {
        let (head, content) = lengths(rest);
        members.extend(rest.split_off(..head + content));
    }
    members
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .collect::<Result<_, _>>()
        .expect("PEM certificates")
}

/// Trusts the CAs in `ca_pem`, and presents `identity`.
pub fn client_config(ca_pem: &str, identity: Option<&Pair>) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(ca_pem));
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("supported versions")
        .with_root_certificates(roots);
    match identity.map(Pair::der) {
        Some((chain, key)) => builder
            .with_client_auth_cert(chain, key)
            .expect("a matching pair"),
        None => builder.with_no_client_auth(),
    }
}
