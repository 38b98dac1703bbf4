//! The cryptography under TLS: aws-lc's, but for the steps that need random numbers.
//!
//! For its first random number aws-lc samples CPU jitter, which takes several times as long as a
//! whole command. Only a variable at build time turns that off, and `cargo install --git` sets none.
//! So nonces, key shares and signatures come from libraries that ask the kernel.

use std::sync::Arc;

use ml_kem::{Decapsulate, DecapsulationKey, KeyExport, MlKem768, Seed};
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
use rustls::crypto::{
    ActiveKeyExchange, CryptoProvider, KeyProvider, SecureRandom, SharedSecret, SupportedKxGroup,
    aws_lc_rs, ring,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::SigningKey;
use rustls::{Error, NamedGroup, PeerMisbehaved, ProtocolVersion};

pub fn provider() -> CryptoProvider {
    CryptoProvider {
        kx_groups: vec![&X25519MlKem768, SECP384R1, X25519, SECP256R1],
        secure_random: kernel_random(),
        key_provider: &RingFirst,
        ..aws_lc_rs::default_provider()
    }
}

#[expect(deprecated, reason = "for its key exchanges, which are not taken")]
fn kernel_random() -> &'static dyn SecureRandom {
    ring::default_provider().secure_random
}

/// Leaves to aws-lc only the keys that ring cannot load, such as P-521.
#[derive(Debug)]
struct RingFirst;

impl KeyProvider for RingFirst {
    fn load_private_key(&self, key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        ring::sign::any_supported_type(&key).or_else(|_| aws_lc_rs::sign::any_supported_type(&key))
    }
}

/// A client's side of the post-quantum key exchange, which ring lacks. Each share, and the secret,
/// is ML-KEM's followed by X25519's, so it is at least as strong as X25519 alone.
#[derive(Debug)]
struct X25519MlKem768;

struct Started {
    ml_kem: DecapsulationKey<MlKem768>,
    x25519: Box<dyn ActiveKeyExchange>,
    share: Vec<u8>,
}

impl SupportedKxGroup for X25519MlKem768 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let mut seed = Seed::default();
        kernel_random().fill(&mut seed)?;
        let ml_kem = DecapsulationKey::<MlKem768>::from_seed(seed);
        let x25519 = X25519.start()?;
        let share = [&ml_kem.encapsulation_key().to_bytes(), x25519.pub_key()].concat();
        Ok(Box::new(Started {
            ml_kem,
            x25519,
            share,
        }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519MLKEM768
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        version == ProtocolVersion::TLSv1_3
    }
}

impl ActiveKeyExchange for Started {
    fn complete(self: Box<Self>, server_share: &[u8]) -> Result<SharedSecret, Error> {
        let invalid = || Error::from(PeerMisbehaved::InvalidKeyShare);
        let (ciphertext, x25519) = server_share.split_last_chunk::<32>().ok_or_else(invalid)?;
        let first = self
            .ml_kem
            .decapsulate_slice(ciphertext)
            .map_err(|_| invalid())?;
        let second = self.x25519.complete(x25519)?;
        Ok([&first, second.secret_bytes()].concat().into())
    }

    /// Offered as a share of its own, it saves a round trip with a server that has no ML-KEM.
    fn hybrid_component(&self) -> Option<(NamedGroup, &[u8])> {
        Some((self.x25519.group(), self.x25519.pub_key()))
    }

    fn complete_hybrid_component(self: Box<Self>, share: &[u8]) -> Result<SharedSecret, Error> {
        self.x25519.complete(share)
    }

    fn pub_key(&self) -> &[u8] {
        &self.share
    }

    fn group(&self) -> NamedGroup {
        X25519MlKem768.name()
    }
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::pem::PemObject;

    use super::*;

    #[test]
    fn it_has_aws_lcs_key_exchanges_and_agrees_with_each() {
        let (ours, theirs) = (provider().kx_groups, aws_lc_rs::DEFAULT_KX_GROUPS);
        assert_eq!(ours.len(), theirs.len());
        for (ours, theirs) in ours.into_iter().zip(theirs) {
            assert_eq!(ours.name(), theirs.name());
            let client = ours.start().unwrap();
            let server = theirs.start_and_complete(client.pub_key()).unwrap();
            let secret = client.complete(&server.pub_key).unwrap();
            assert_eq!(secret.secret_bytes(), server.secret.secret_bytes());
        }
    }

    #[test]
    fn a_server_without_ml_kem_can_take_the_x25519_share() {
        let client = X25519MlKem768.start().unwrap();
        let (_, share) = client.hybrid_component().unwrap();
        let server = aws_lc_rs::kx_group::X25519
            .start_and_complete(share)
            .unwrap();
        let secret = client.complete_hybrid_component(&server.pub_key).unwrap();
        assert_eq!(secret.secret_bytes(), server.secret.secret_bytes());
    }

    #[test]
    fn both_halves_of_a_share_are_fresh() {
        let [first, second] = [(); 2].map(|()| X25519MlKem768.start().unwrap().pub_key().to_vec());
        assert_ne!(first.first_chunk::<32>(), second.first_chunk());
        assert_ne!(first.last_chunk::<32>(), second.last_chunk());
    }

    #[test]
    fn a_share_of_the_wrong_length_is_refused() {
        for length in [0, 32, 1119, 1121] {
            let outcome = X25519MlKem768.start().unwrap().complete(&vec![9; length]);
            assert_eq!(outcome.err(), Some(PeerMisbehaved::InvalidKeyShare.into()));
        }
    }

    #[test]
    fn a_key_that_ring_lacks_still_loads() {
        let key = include_bytes!("../../../../tests/fixtures/tls/P-521.key");
        let key = PrivateKeyDer::from_pem_slice(key).unwrap();
        assert!(ring::sign::any_supported_type(&key).is_err());
        provider().key_provider.load_private_key(key).unwrap();
    }
}
