//! One certificate, and one with its key.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use x509_parser::pem::Pem;
use x509_parser::prelude::{GeneralName, X509Certificate};

use crate::Error;

/// A certificate is valid from this long before it is issued, for clocks that run behind.
const BACKDATING: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq)]
pub struct Certificate {
    der: Vec<u8>,
    not_before: Timestamp,
    not_after: Timestamp,
}

impl Certificate {
    pub fn from_der(der: &[u8]) -> Result<Self, Error> {
        let (_, parsed) =
            x509_parser::parse_x509_certificate(der).map_err(|_| Error::NotACertificate)?;
        // "Never expires" is written as the last second of 9999, just past what a Timestamp holds.
        let [not_before, not_after] = [parsed.validity().not_before, parsed.validity().not_after]
            .map(|time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX));
        Ok(Self {
            der: der.to_vec(),
            not_before,
            not_after,
        })
    }

    /// The first certificate in `pem`, and those after it.
    pub(crate) fn from_pem(pem: &[u8]) -> Result<(Self, Vec<Self>), Error> {
        let mut all = Pem::iter_from_buffer(pem)
            .map(|block| Self::from_der(&block.map_err(|_| Error::NotACertificate)?.contents));
        Ok((
            all.next().ok_or(Error::NotACertificate)??,
            all.collect::<Result<_, _>>()?,
        ))
    }

    pub fn pem(&self) -> String {
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        pem::encode_config(&pem::Pem::new("CERTIFICATE", self.der.clone()), config)
    }

    pub fn expiry(&self) -> Timestamp {
        self.not_after
    }

    pub(crate) fn issued(&self) -> Timestamp {
        later(self.not_before, BACKDATING)
    }

    /// Two thirds through its own life. The configured lifetime plays no part, so replicas whose
    /// settings differ during an upgrade do not renew against each other.
    pub(crate) fn renewal(&self) -> Timestamp {
        let life =
            Duration::try_from(self.not_after.duration_since(self.issued())).unwrap_or_default();
        later(self.issued(), life * 2 / 3).min(self.not_after)
    }

    pub(crate) fn is_due(&self, now: Timestamp) -> bool {
        now >= self.renewal() || now < self.not_before
    }

    pub(crate) fn hosts(&self) -> Vec<String> {
        let parsed = self.parsed();
        let names = parsed.subject_alternative_name().ok().flatten();
        let host = |name: &GeneralName| match *name {
            GeneralName::DNSName(name) => Some(name.to_owned()),
            GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
                .ok()
                .map(|address| address.to_string()),
            _ => None,
        };
        names
            .iter()
            .flat_map(|names| &names.value.general_names)
            .filter_map(host)
            .collect()
    }

    pub(crate) fn is_signed_by(&self, ca: &Self) -> bool {
        self.parsed()
            .verify_signature(Some(ca.parsed().public_key()))
            .is_ok()
    }

    fn parsed(&self) -> X509Certificate<'_> {
        x509_parser::parse_x509_certificate(&self.der)
            .expect("it was parsed on construction")
            .1
    }
}

/// It has no `Debug`, so that its key cannot reach a log.
#[derive(Clone, PartialEq)]
pub struct Pair {
    certificate: Certificate,
    key_pem: String,
}

impl Pair {
    pub(crate) fn new(certificate: Certificate, key_pem: &[u8]) -> Result<Self, Error> {
        let key_pem = str::from_utf8(key_pem).map_err(|_| Error::NotAKey)?;
        let key = KeyPair::from_pem(key_pem).map_err(|_| Error::NotAKey)?;
        if key.der_bytes() != &*certificate.parsed().public_key().subject_public_key.data {
            return Err(Error::WrongKey);
        }
        Ok(Self {
            certificate,
            key_pem: key_pem.to_owned(),
        })
    }

    pub(crate) fn new_ca(now: Timestamp, lifetime: Duration) -> Result<Self, Error> {
        let name = format!("nodestamp CA {}", now.as_second());
        let mut params = parameters(&name, &[], now, later(now, lifetime))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Self::generate(|key| params.self_signed(key))
    }

    /// A serving certificate from this CA, which it does not outlive.
    pub(crate) fn sign(
        &self,
        hosts: &[String],
        now: Timestamp,
        lifetime: Duration,
    ) -> Result<Self, Error> {
        let mut params = parameters(
            "nodestamp",
            hosts,
            now,
            later(now, lifetime).min(self.certificate.not_after),
        )?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let issuer =
            Issuer::from_ca_cert_pem(&self.certificate.pem(), KeyPair::from_pem(&self.key_pem)?)?;
        Self::generate(|key| params.signed_by(key, &issuer))
    }

    fn generate(
        sign: impl FnOnce(&KeyPair) -> Result<rcgen::Certificate, rcgen::Error>,
    ) -> Result<Self, Error> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(Self {
            certificate: Certificate::from_der(sign(&key)?.der())?,
            key_pem: key.serialize_pem(),
        })
    }

    pub fn certificate(&self) -> &Certificate {
        &self.certificate
    }

    pub fn key_pem(&self) -> &str {
        &self.key_pem
    }
}

fn parameters(
    name: &str,
    hosts: &[String],
    now: Timestamp,
    expiry: Timestamp,
) -> Result<CertificateParams, Error> {
    let date = |time: Timestamp| {
        rcgen::date_time_ymd(1970, 1, 1)
            + Duration::from_secs(time.as_second().try_into().unwrap_or_default())
    };
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = date(now) - BACKDATING;
    params.not_after = date(expiry);
    Ok(params)
}

pub(crate) fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}
