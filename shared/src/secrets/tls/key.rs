//! The public key of a certificate, and the one that belongs to a private key.

use aws_lc_rs::agreement::{self, ECDH_P256, ECDH_P384, ECDH_P521};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use x509_parser::asn1_rs::{Any, Class, FromDer, Oid, Tag};
use x509_parser::{num_bigint::BigUint, x509::SubjectPublicKeyInfo};

use super::{Cause, Fault};

const RSA: &str = "1.2.840.113549.1.1.1";
const ECDSA: &str = "1.2.840.10045.2.1";
const ED25519: &str = "1.3.101.112";
const P224: &str = "1.3.132.0.33";
/// Each curve's identifier, and the bytes in one of its private keys.
const CURVES: [(&str, &agreement::Algorithm, usize); 3] = [
    ("1.2.840.10045.3.1.7", &ECDH_P256, 32),
    ("1.3.132.0.34", &ECDH_P384, 48),
    ("1.3.132.0.35", &ECDH_P521, 66),
];
/// Room for RSA of 16,384 bits. It bounds the arithmetic that a request can ask of the webhook.
const MAX_KEY_BYTES: usize = 12_000;

const DAMAGED: Fault = Fault::Key(Cause::Damaged);

#[derive(PartialEq, Eq)]
pub enum PublicKey {
    Rsa { modulus: BigUint, exponent: BigUint },
    Ecdsa { curve: String, point: Vec<u8> },
    Ed25519(Vec<u8>),
}

pub fn of_certificate(info: &SubjectPublicKeyInfo) -> Result<PublicKey, Fault> {
    let bytes: &[u8] = &info.subject_public_key.data;
    match info.algorithm.algorithm.to_id_string().as_str() {
        RSA => match &sequence(bytes).unwrap_or_default()[..] {
            [modulus, exponent] => Ok(PublicKey::Rsa {
                modulus: number(modulus),
                exponent: number(exponent),
            }),
            _ => Err(Fault::Certificate(Cause::Damaged)),
        },
        ECDSA => {
            let curve = info.algorithm.parameters.as_ref().and_then(identifier);
            // Go takes only uncompressed points, which start with 4.
            match (curve, bytes) {
                (Some(curve), [4, ..]) => Ok(PublicKey::Ecdsa {
                    curve,
                    point: bytes.to_vec(),
                }),
                _ => Err(Fault::Uncheckable),
            }
        }
        ED25519 => Ok(PublicKey::Ed25519(bytes.to_vec())),
        _ => Err(Fault::Uncheckable),
    }
}

/// Reads PKCS #1, PKCS #8 or SEC 1. As in Go, the content decides and not the PEM label.
pub fn of_private(der: &[u8]) -> Result<PublicKey, Fault> {
    if der.len() > MAX_KEY_BYTES {
        return Err(DAMAGED);
    }
    let fields = sequence(der).ok_or(DAMAGED)?;
    match &fields[..] {
        [_, second, ..] if second.tag() == Tag::Integer => rsa(&fields),
        [_, second, ..] if second.tag() == Tag::OctetString => ecdsa(&fields, None),
        [_, algorithm, key, ..] => {
            let algorithm = items(algorithm.data).ok_or(DAMAGED)?;
            let inner = || sequence(key.data).ok_or(DAMAGED);
            match algorithm
                .first()
                .and_then(identifier)
                .ok_or(DAMAGED)?
                .as_str()
            {
                RSA => rsa(&inner()?),
                ECDSA => ecdsa(&inner()?, algorithm.get(1).and_then(identifier)),
                ED25519 => ed25519(key.data).ok_or(DAMAGED),
                _ => Err(Fault::Uncheckable),
            }
        }
        _ => Err(DAMAGED),
    }
}

/// The key names its own public half, so the private numbers are checked against that.
fn rsa(fields: &[Any]) -> Result<PublicKey, Fault> {
    let integers = fields
        .iter()
        .take_while(|field| field.tag() == Tag::Integer);
    let integers: Vec<_> = integers.map(number).collect();
    let [_, modulus, exponent, private, p, q, dp, dq, q_inverse] = &integers[..] else {
        // DSA's own format is a list of integers too.
        return Err(Fault::Uncheckable);
    };
    let mut primes = vec![p.clone(), q.clone()];
    for other in fields
        .get(9)
        .and_then(|others| items(others.data))
        .unwrap_or_default()
    {
        primes.extend(items(other.data).ok_or(DAMAGED)?.first().map(number));
    }
    let one = BigUint::from(1_u8);
    let is_sound = primes.iter().all(|prime| *prime > one)
        && primes.iter().product::<BigUint>() == *modulus
        && primes
            .iter()
            .all(|prime| private * exponent % (prime - &one) == one)
        && private % (p - &one) == *dp
        && private % (q - &one) == *dq
        && q_inverse * q % p == one;
    let public = PublicKey::Rsa {
        modulus: modulus.clone(),
        exponent: exponent.clone(),
    };
    is_sound.then_some(public).ok_or(DAMAGED)
}

/// `curve` is the one that a PKCS #8 wrapping names.
fn ecdsa(fields: &[Any], curve: Option<String>) -> Result<PublicKey, Fault> {
    let optional = |tag: u32| {
        let is_it =
            |field: &&Any| field.class() == Class::ContextSpecific && field.tag() == Tag(tag);
        items(fields.iter().find(is_it)?.data)?.pop()
    };
    let curve = curve.or_else(|| identifier(&optional(0)?));
    let curve = curve.ok_or(Fault::Uncheckable)?;
    let point = match CURVES.iter().find(|(name, ..)| *name == curve) {
        Some((_, algorithm, size)) => {
            // Old writers drop leading zeros, or add some.
            let scalar = number(fields.get(1).ok_or(DAMAGED)?).to_bytes_be();
            let padding = vec![0; size.checked_sub(scalar.len()).ok_or(DAMAGED)?];
            let key =
                agreement::PrivateKey::from_private_key(algorithm, &[padding, scalar].concat());
            let public = key.ok().and_then(|key| key.compute_public_key().ok());
            public.ok_or(DAMAGED)?.as_ref().to_vec()
        }
        // aws-lc-rs cannot compute on this curve, but writers put the point beside the key.
        None if curve == P224 => match optional(1).map(|bits| bits.data) {
            Some([0, point @ ..]) => point.to_vec(),
            _ => return Err(Fault::Uncheckable),
        },
        None => return Err(Fault::Uncheckable),
    };
    Ok(PublicKey::Ecdsa { curve, point })
}

fn ed25519(wrapped_seed: &[u8]) -> Option<PublicKey> {
    let pair = Ed25519KeyPair::from_seed_unchecked(items(wrapped_seed)?.first()?.data).ok()?;
    Some(PublicKey::Ed25519(pair.public_key().as_ref().to_vec()))
}

/// The fields of the sequence that `der` starts with.
fn sequence(der: &[u8]) -> Option<Vec<Any<'_>>> {
    let (_, whole) = Any::from_der(der).ok()?;
    (whole.tag() == Tag::Sequence).then(|| items(whole.data))?
}

fn items(mut der: &[u8]) -> Option<Vec<Any<'_>>> {
    let mut items = Vec::new();
    while !der.is_empty() {
        let (rest, item) = Any::from_der(der).ok()?;
        items.push(item);
        der = rest;
    }
    Some(items)
}

fn number(field: &Any) -> BigUint {
    BigUint::from_bytes_be(field.data)
}

fn identifier(field: &Any) -> Option<String> {
    (field.tag() == Tag::Oid).then(|| Oid::new(field.data.into()).to_id_string())
}
