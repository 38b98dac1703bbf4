//! Everything that the replicas share, and how it moves on in time.

use std::net::IpAddr;

use jiff::Timestamp;

use crate::certificate::later;
use crate::{Certificate, Error, Lifetimes, Pair};

/// The signing CA first, then those that it replaced.
const CA_CERT: &str = "ca.crt";
const CA_KEY: &str = "ca.key";
const CERT: &str = "tls.crt";
const KEY: &str = "tls.key";

#[derive(Clone, Debug)]
pub struct Wanted {
    hosts: Vec<String>,
    pub lifetimes: Lifetimes,
}

impl Wanted {
    pub fn new(hosts: &[String], lifetimes: Lifetimes) -> Result<Self, Error> {
        let is_label = |label: &str| {
            !label.is_empty()
                && label
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-_*".contains(&byte))
        };
        // Spelled as a certificate gives them back, or every comparison would call for a new one.
        let spell = |host: &String| match host.parse::<IpAddr>() {
            Ok(address) => Ok(address.to_string()),
            Err(_) if host.split('.').all(is_label) => Ok(host.to_ascii_lowercase()),
            Err(_) => Err(Error::Host(host.clone())),
        };
        Ok(Self {
            hosts: hosts.iter().map(spell).collect::<Result<_, _>>()?,
            lifetimes,
        })
    }
}

#[derive(Clone, PartialEq)]
pub struct Keyring {
    ca: Pair,
    /// Replaced CAs, still trusted while replicas serve certificates that they signed.
    retired: Vec<Certificate>,
    serving: Pair,
}

impl Keyring {
    /// A new CA and serving certificate. The CAs of `replaced` stay in the bundle for an overlap.
    pub fn issue(wanted: &Wanted, now: Timestamp, replaced: Option<&Self>) -> Result<Self, Error> {
        let ca = Pair::new_ca(now, wanted.lifetimes.ca)?;
        let serving = ca.sign(&wanted.hosts, now, wanted.lifetimes.serving)?;
        let retired = replaced
            .iter()
            .flat_map(|old| old.trusted())
            .filter(|ca| ca.expiry() > now)
            .cloned()
            .collect();
        Ok(Self {
            ca,
            retired,
            serving,
        })
    }

    /// Reads what [`Self::entries`] wrote.
    pub fn read<'a>(entry: impl Fn(&str) -> Option<&'a [u8]>) -> Result<Self, Error> {
        let pair = |cert, key| {
            let [cert_pem, key_pem] =
                [cert, key].map(|name| entry(name).ok_or(Error::Missing(name)));
            let (first, rest) = Certificate::from_pem(cert_pem?)
                .map_err(|error| Error::Read(cert, error.into()))?;
            Ok::<_, Error>((
                Pair::new(first, key_pem?).map_err(|error| Error::Read(key, error.into()))?,
                rest,
            ))
        };
        let ((ca, retired), (serving, _)) = (pair(CA_CERT, CA_KEY)?, pair(CERT, KEY)?);
        if !serving.certificate().is_signed_by(ca.certificate()) {
            return Err(Error::WrongIssuer);
        }
        Ok(Self {
            ca,
            retired,
            serving,
        })
    }

    /// The keys and values of a Secret.
    pub fn entries(&self) -> [(&'static str, String); 4] {
        [
            (CA_CERT, self.bundle()),
            (CA_KEY, self.ca.key_pem().to_owned()),
            (CERT, self.serving.certificate().pem()),
            (KEY, self.serving.key_pem().to_owned()),
        ]
    }

    /// What should be stored instead, if anything is due.
    pub fn renewed(&self, wanted: &Wanted, now: Timestamp) -> Result<Option<Self>, Error> {
        if self.ca.certificate().is_due(now) {
            return Self::issue(wanted, now, Some(self)).map(Some);
        }
        let mut next = self.clone();
        if now >= self.end_of_overlap(wanted) {
            next.retired.clear();
        }
        let covered = self.serving.certificate().hosts();
        let missing: Vec<_> = wanted
            .hosts
            .iter()
            .filter(|host| !covered.contains(host))
            .cloned()
            .collect();
        if self.serving.certificate().is_due(now) {
            next.serving = self.ca.sign(&wanted.hosts, now, wanted.lifetimes.serving)?;
        } else if !missing.is_empty() {
            // During an upgrade the old replicas still want their hosts.
            next.serving =
                self.ca
                    .sign(&[covered, missing].concat(), now, wanted.lifetimes.serving)?;
        }
        Ok((next != *self).then_some(next))
    }

    /// When [`Self::renewed`] next has something to do.
    pub fn next_change(&self, wanted: &Wanted) -> Timestamp {
        let renewal = self
            .ca
            .certificate()
            .renewal()
            .min(self.serving.certificate().renewal());
        if self.is_overlapping() {
            renewal.min(self.end_of_overlap(wanted))
        } else {
            renewal
        }
    }

    /// The `caBundle`, as PEM.
    pub fn bundle(&self) -> String {
        self.trusted().map(Certificate::pem).collect()
    }

    pub fn ca(&self) -> &Certificate {
        self.ca.certificate()
    }

    pub fn serving(&self) -> &Pair {
        &self.serving
    }

    /// Whether the CA has lately replaced another.
    pub fn is_overlapping(&self) -> bool {
        !self.retired.is_empty()
    }

    /// Whether a client with [`Self::bundle`] accepts `certificate` at this time.
    pub fn vouches_for(&self, certificate: &Certificate, now: Timestamp) -> bool {
        now < certificate.expiry() && self.trusted().any(|ca| certificate.is_signed_by(ca))
    }

    fn trusted(&self) -> impl Iterator<Item = &Certificate> {
        std::iter::once(self.ca.certificate()).chain(&self.retired)
    }

    fn end_of_overlap(&self, wanted: &Wanted) -> Timestamp {
        later(self.ca.certificate().issued(), wanted.lifetimes.overlap())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::time::Duration;

    use super::*;

    const DAY: u64 = 86_400;

    fn wanted(hosts: &[&str]) -> Wanted {
        let lifetimes = Lifetimes::new(
            Duration::from_secs(900 * DAY),
            Duration::from_secs(90 * DAY),
        )
        .unwrap();
        Wanted::new(
            &hosts.iter().map(ToString::to_string).collect::<Vec<_>>(),
            lifetimes,
        )
        .unwrap()
    }

    fn day(number: u64) -> Timestamp {
        later(
            "2030-01-01T00:00:00Z".parse().unwrap(),
            Duration::from_secs(number * DAY),
        )
    }

    fn issued() -> Keyring {
        Keyring::issue(&wanted(&["a"]), day(0), None).unwrap()
    }

    fn read(entries: &BTreeMap<&str, String>) -> Result<Keyring, Error> {
        Keyring::read(|name| entries.get(name).map(String::as_bytes))
    }

    #[test]
    fn the_serving_certificate_is_renewed_with_a_third_of_its_life_left() {
        let (wanted, first) = (wanted(&["a"]), issued());
        assert_eq!(first.next_change(&wanted), day(60));
        assert!(first.renewed(&wanted, day(59)).unwrap().is_none());
        let second = first.renewed(&wanted, day(60)).unwrap().unwrap();
        assert_eq!(second.serving().certificate().expiry(), day(150));
        assert_eq!(second.bundle(), first.bundle());
    }

    #[test]
    fn over_ten_years_each_bundle_vouches_for_the_certificate_that_was_being_served() {
        let (wanted, mut keyring) = (wanted(&["a"]), issued());
        let (mut now, mut new_cas) = (day(0), 0);
        while now < day(3650) {
            assert!(keyring.next_change(&wanted) > now);
            now = keyring.next_change(&wanted);
            let next = keyring.renewed(&wanted, now).unwrap().unwrap();
            assert!(next.vouches_for(
                keyring.serving().certificate(),
                later(now, wanted.lifetimes.settling())
            ));
            assert!(next.trusted().count() <= 2);
            new_cas += usize::from(next.ca() != keyring.ca());
            keyring = read(&next.entries().into()).unwrap();
            assert!(keyring == next);
        }
        assert_eq!(new_cas, 6);
    }

    #[test]
    fn a_replaced_ca_is_distrusted_after_an_hour() {
        let (wanted, old) = (wanted(&["a"]), issued());
        let new = Keyring::issue(&wanted, day(1), Some(&old)).unwrap();
        let end = later(day(1), Duration::from_secs(3600));
        assert_eq!(new.next_change(&wanted), end);
        assert!(
            !new.renewed(&wanted, end)
                .unwrap()
                .unwrap()
                .vouches_for(old.serving().certificate(), end)
        );
    }

    #[test]
    fn a_keyring_that_has_expired_or_is_from_the_future_is_replaced() {
        let wanted = wanted(&["a"]);
        for (issued_on, today) in [(0, 2000), (10, 0)] {
            let old = Keyring::issue(&wanted, day(issued_on), None).unwrap();
            let new = old.renewed(&wanted, day(today)).unwrap().unwrap();
            assert_eq!(new.ca().issued(), day(today));
        }
    }

    #[test]
    fn replicas_that_want_different_hosts_settle_on_one_certificate() {
        let other = wanted(&["B.example", "127.0.0.1", "0:0::1"]);
        let both = issued().renewed(&other, day(1)).unwrap().unwrap();
        assert_eq!(
            both.serving().certificate().hosts(),
            ["a", "b.example", "127.0.0.1", "::1"]
        );
        assert!(both.renewed(&other, day(1)).unwrap().is_none());
        assert!(both.renewed(&wanted(&["a"]), day(1)).unwrap().is_none());
    }

    #[test]
    fn a_url_is_not_a_host() {
        let error = Wanted::new(&["https://a:1".into()], wanted(&[]).lifetimes).unwrap_err();
        assert_eq!(
            error.to_string(),
            r#""https://a:1" is neither a DNS name nor an IP address"#
        );
    }

    #[test]
    fn a_damaged_entry_is_named() {
        let [good, other] = [issued(), issued()].map(|keyring| BTreeMap::from(keyring.entries()));
        let error = |entries: &BTreeMap<_, _>| read(entries).err().unwrap().to_string();
        for name in [CA_CERT, CA_KEY, CERT, KEY] {
            let mut entries = good.clone();
            for damage in ["", "garbage", &good[name][..100]] {
                entries.insert(name, damage.to_owned());
                assert_eq!(error(&entries), format!("cannot read {name}"));
            }
            entries.remove(name);
            assert_eq!(error(&entries), format!("{name} is missing"));
        }
        let mut entries = good;
        entries.insert(KEY, other[KEY].clone());
        assert_eq!(error(&entries), "cannot read tls.key");
        entries.insert(CERT, other[CERT].clone());
        assert_eq!(
            error(&entries),
            "the serving certificate is not signed by the CA"
        );
    }
}
