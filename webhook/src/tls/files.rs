//! The certificate and the client CA from files.
//!
//! They are read again by path and compared by content, which sees the kubelet's swap of a
//! symlink as well as a write in place.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tracing::warn;

use super::serving::Identity;
use super::{Flags, Tls};
use crate::telemetry::logging;

const INTERVAL: Duration = Duration::from_secs(1);

pub struct Files {
    tls: Tls,
    pair: Option<Watched<2>>,
    client_ca: Option<Watched<1>>,
}

impl Files {
    /// Files that are bad from the start are an error.
    pub fn load(flags: &Flags, tls: Tls) -> Result<Self> {
        let pair = flags
            .tls_cert
            .clone()
            .zip(flags.tls_key.clone())
            .map(|paths| Watched::new(paths.into()));
        let client_ca = flags.client_ca.clone().map(|path| Watched::new([path]));
        let mut files = Self {
            tls,
            pair,
            client_ca,
        };
        files.reload_pair()?;
        files.reload_client_ca()?;
        Ok(files)
    }

    pub async fn keep_reloading(&mut self) {
        if self.pair.is_none() && self.client_ca.is_none() {
            return;
        }
        loop {
            tokio::time::sleep(INTERVAL).await;
            for error in [self.reload_pair(), self.reload_client_ca()]
                .into_iter()
                .filter_map(Result::err)
            {
                warn!(
                    error = %logging::cause(&error),
                    "keeping the certificate in use"
                );
            }
        }
    }

    fn reload_pair(&mut self) -> Result<()> {
        let Some(pair) = &mut self.pair else {
            return Ok(());
        };
        pair.on_change(|[chain, key]| {
            let identity = Identity::from_pem(chain, key)?;
            let expiry = identity.certificate.expiry();
            ensure!(
                expiry > Timestamp::now(),
                "the certificate expired at {expiry}"
            );
            self.tls.serve(identity);
            Ok(())
        })
    }

    fn reload_client_ca(&mut self) -> Result<()> {
        let Some(client_ca) = &mut self.client_ca else {
            return Ok(());
        };
        client_ca.on_change(|[ca]| self.tls.require_client(ca))
    }
}

struct Watched<const N: usize> {
    paths: [PathBuf; N],
    last: Option<Result<[Vec<u8>; N], String>>,
}

impl<const N: usize> Watched<N> {
    fn new(paths: [PathBuf; N]) -> Self {
        Self { paths, last: None }
    }

    /// Each state of the files is tried, and so reported, once.
    fn on_change(&mut self, apply: impl FnOnce(&[Vec<u8>; N]) -> Result<()>) -> Result<()> {
        let reading = self.read();
        if self.last.as_ref() == Some(&reading) {
            return Ok(());
        }
        let contents = self
            .last
            .insert(reading)
            .as_ref()
            .map_err(|error| anyhow::Error::msg(error.clone()))?;
        let names = self.paths.each_ref().map(|path| path.display().to_string());
        apply(contents).with_context(|| format!("cannot use {}", names.join(" with ")))
    }

    fn read(&self) -> Result<[Vec<u8>; N], String> {
        let mut contents = [const { Vec::new() }; N];
        for (content, path) in contents.iter_mut().zip(&self.paths) {
            let bytes = std::fs::read(path)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            *content = bytes
                .strip_prefix("\u{feff}".as_bytes())
                .unwrap_or(&bytes)
                .to_vec();
        }
        Ok(contents)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use nodestamp_certs::{Keyring, Lifetimes, Wanted};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn pair(issued: Timestamp) -> [String; 2] {
        let wanted =
            Wanted::new(&["localhost".into()], Lifetimes::new(HOUR, HOUR).unwrap()).unwrap();
        let keyring = Keyring::issue(&wanted, issued, None).unwrap();
        [
            keyring.serving().certificate().pem(),
            keyring.serving().key_pem().to_owned(),
        ]
    }

    #[test]
    fn a_bad_pair_is_reported_once_and_keeps_the_old_one() {
        let dir = tempfile::tempdir().unwrap();
        let paths = ["tls.crt", "tls.key"].map(|name| dir.path().join(name));
        let mut files = Files {
            tls: Tls::new().unwrap(),
            pair: Some(Watched::new(paths.clone())),
            client_ca: None,
        };
        let write = |cert: &str, key: &str| {
            fs::write(&paths[0], cert)
                .and(fs::write(&paths[1], key))
                .unwrap()
        };
        let now = Timestamp::now();
        let ([cert, key], [next_cert, next_key], [old_cert, old_key]) =
            (pair(now), pair(now), pair(now - 2 * HOUR));

        assert!(
            files
                .reload_pair()
                .unwrap_err()
                .to_string()
                .starts_with("cannot read")
        );
        assert!(!files.tls.is_ready());
        write(&cert, &key);
        files.reload_pair().unwrap();
        for (bad_cert, bad_key, reason) in [
            (next_cert.as_str(), key.as_str(), "does not fit"),
            ("", &key, "no well-formed PEM certificate"),
            (&cert, &key[..80], "not an unencrypted PEM private key"),
            (&old_cert, &old_key, "expired"),
        ] {
            write(bad_cert, bad_key);
            let error = format!("{:#}", files.reload_pair().unwrap_err());
            assert!(
                error.contains(reason) && error.contains("tls.crt"),
                "{error}"
            );
            files.reload_pair().unwrap();
            assert_eq!(files.tls.certificate().unwrap().pem(), cert);
        }
        write(
            &format!("\u{feff}{}", next_cert.replace('\n', "\r\n")),
            &next_key,
        );
        files.reload_pair().unwrap();
        assert_eq!(files.tls.certificate().unwrap().pem(), next_cert);
    }
}
