//! Which of a user's credentials count, and their renewal.
//!
//! A token or a password comes before an OIDC provider, and any of a token, a password and a
//! certificate keeps a plugin from running. A certificate is sent beside the others.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use http::HeaderValue;
use jiff::Timestamp;
use nodestamp_shared::input::{invalid::Invalid, text};

use super::exec::Plugin;
use super::kubeconfig::{Cluster, User, read_pem};
use super::oidc::Provider;
use super::proxy::basic_authorization;
use super::tls::ClientCertificate;
use crate::console::exit::Refused;

/// How soon a token or certificate that was replaced in its file is noticed.
const REREAD: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Credentials {
    pub authorization: Option<HeaderValue>,
    pub certificate: Option<ClientCertificate>,
    expiry: Option<Timestamp>,
}

impl Credentials {
    pub fn have_expired(&self) -> bool {
        self.expiry.is_some_and(|expiry| expiry <= Timestamp::now())
    }
}

pub enum Source {
    Anonymous,
    /// The user's entry, and the files that it names.
    Stored(User),
    Plugin(Plugin),
    /// A provider's token, and the entry's certificate if it has one.
    Oidc(User, Provider),
}

impl Source {
    /// `authority` is the PEM of the cluster's CA, which a plugin may ask for.
    pub fn choose(
        user: User,
        cluster: &Cluster,
        authority: Option<&[u8]>,
    ) -> Result<Self, Invalid> {
        let both = |one, other| {
            Invalid::new(format!("the kubeconfig's user has both {one} and {other}"))
                .hint("remove one")
        };
        let has_token = user.token.is_set() || user.token_file.is_set();
        if has_token && (user.username.is_set() || user.password.is_set()) {
            return Err(both("a token", "a username or password"));
        }
        let has_header = has_token || user.username.is_set();
        let has_certificate =
            user.client_certificate.is_set() || user.client_certificate_data.is_set();
        Ok(match (&user.exec, &user.auth_provider) {
            (Some(_), Some(_)) => return Err(both("exec", "auth-provider")),
            (Some(exec), None) if !has_header && !has_certificate => {
                Self::Plugin(Plugin::new(exec, cluster, authority)?)
            }
            (None, Some(provider)) if !has_header => {
                let provider = Provider::new(provider)?;
                Self::Oidc(user, provider)
            }
            _ if has_header || has_certificate => Self::Stored(user),
            _ => Self::Anonymous,
        })
    }

    pub fn is_plugin(&self) -> bool {
        matches!(self, Self::Plugin(_))
    }

    /// The first credentials. A provider's come as expired, because it may need the network.
    pub fn load(&self) -> Result<Credentials, Refused> {
        let loaded = match self {
            Self::Anonymous => Ok(Credentials::default()),
            Self::Stored(user) => stored(user),
            Self::Plugin(plugin) => issued(plugin),
            Self::Oidc(user, _) => stored(user).map(|stored| Credentials {
                expiry: Some(Timestamp::MIN),
                ..stored
            }),
        };
        loaded.map_err(Refused)
    }

    pub async fn renew(&self, old: &Credentials) -> Result<Credentials> {
        Ok(match self {
            Self::Anonymous => Credentials::default(),
            // A file may be half-written just now, and what was read before may still be good.
            Self::Stored(user) => stored(user).unwrap_or_else(|_| Credentials {
                expiry: Some(Timestamp::now() + REREAD),
                ..old.clone()
            }),
            Self::Plugin(plugin) => {
                let plugin = plugin.clone();
                tokio::task::spawn_blocking(move || issued(&plugin)).await??
            }
            Self::Oidc(_, provider) => {
                let (token, expiry) = provider.id_token().await?;
                Credentials {
                    authorization: Some(bearer(&token)?),
                    certificate: old.certificate.clone(),
                    expiry: Some(expiry),
                }
            }
        })
    }
}

fn stored(user: &User) -> Result<Credentials, Invalid> {
    // The file comes first: it is what gets rotated.
    let from_file = user.token_file.get().map(read_token);
    let authorization = match (from_file, user.token.get(), user.username.get()) {
        (Some(Ok(token)), ..) => Some(bearer(&token)?),
        (_, Some(token), _) => Some(bearer(token)?),
        (Some(Err(error)), ..) => return Err(error),
        (.., Some(name)) => Some(basic_authorization(
            name,
            user.password.get().unwrap_or_default(),
        )),
        (None, None, None) => None,
    };
    Ok(Credentials {
        authorization,
        certificate: stored_certificate(user)?,
        expiry: Some(Timestamp::now() + REREAD),
    })
}

/// No error shows the path, where people also paste the token itself.
fn read_token(path: &str) -> Result<String, Invalid> {
    let unusable = |cause: String| Invalid::new(format!("cannot read the tokenFile: {cause}"));
    let bytes = fs::read(path).map_err(|error| unusable(error.to_string()))?;
    let token = text::decode(&bytes).map_err(|error| unusable(error.to_string()))?;
    match token.trim().is_empty() {
        true => Err(unusable("it is empty".into())),
        false => Ok(token),
    }
}

fn stored_certificate(user: &User) -> Result<Option<ClientCertificate>, Invalid> {
    let (file, data) = (&user.client_certificate, &user.client_certificate_data);
    let Some(certificate) = read_pem("client-certificate", file, data)? else {
        return Ok(None);
    };
    let key =
        read_pem("client-key", &user.client_key, &user.client_key_data)?.ok_or_else(|| {
            Invalid::new("the client certificate has no key")
                .hint("pass --client-key, or set client-key in the kubeconfig")
        })?;
    ClientCertificate::new(&certificate, &key).map(Some)
}

fn issued(plugin: &Plugin) -> Result<Credentials, Invalid> {
    let issued = plugin.run()?;
    let pair = issued
        .client_certificate_data
        .get()
        .zip(issued.client_key_data.get());
    let certificate = pair.map(|(pem, key)| ClientCertificate::new(pem.as_bytes(), key.as_bytes()));
    // Go writes a time that was never set as the year 1.
    let expiry = issued
        .expiration_timestamp
        .filter(|time| time.as_second() != -62_135_596_800);
    Ok(Credentials {
        authorization: issued.token.get().map(bearer).transpose()?,
        certificate: certificate.transpose()?,
        expiry,
    })
}

fn bearer(token: &str) -> Result<HeaderValue, Invalid> {
    let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim()))
        .map_err(|_| Invalid::new("the bearer token holds a control character"))?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_rotated_token_file_is_followed_and_an_emptied_one_is_not() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let source = Source::Stored(User {
            token_file: file.path().to_str().unwrap().into(),
            ..User::default()
        });
        fs::write(&file, "first\n").unwrap();
        let mut credentials = source.load().unwrap();
        assert!(credentials.expiry.is_some() && !credentials.have_expired());
        for content in ["second\r\n", ""] {
            fs::write(&file, content).unwrap();
            credentials = source.renew(&credentials).await.unwrap();
            assert_eq!(credentials.authorization.as_ref().unwrap(), "Bearer second");
        }
    }
}
