//! The `oidc` auth provider: an ID token in the kubeconfig, renewed with the refresh token beside it.
//!
//! Many issuers accept a refresh token only once. So the new tokens are saved, as kubectl saves
//! them: otherwise one command would log its user out.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use nodestamp_shared::input::invalid::Invalid;
use serde_json::Value;

use super::client::{Route, root_cause};
use super::kubeconfig::{AuthProvider, Kubeconfig, Origin, Setting, read_pem};
use super::proxy::{Proxy, basic_authorization};
use super::tls::Trust;
use super::write_back::save;
use crate::console::terminal;

/// A token counts as expired this long before its time, because clocks differ.
const MARGIN: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 1 << 20;
const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";

type Config = BTreeMap<String, Setting>;

pub struct Provider {
    config: RefCell<Config>,
    origin: Origin,
}

impl Provider {
    pub fn new(provider: &AuthProvider) -> Result<Self, Invalid> {
        let name = provider.name.get().unwrap_or_default();
        if name != "oidc" {
            let plugin = match name {
                "gcp" => "gke-gcloud-auth-plugin",
                "azure" => "kubelogin",
                _ => "an exec plugin",
            };
            return Err(
                Invalid::new(format!("the auth-provider {name:?} is not supported"))
                    .hint(format!("use {plugin}, as kubectl requires too")),
            );
        }
        let this = Self {
            config: RefCell::new(provider.config.clone().unwrap_or_default()),
            origin: provider.origin.clone(),
        };
        this.require("idp-issuer-url")?;
        this.require("client-id")?;
        Ok(this)
    }

    /// A valid token, and until when to use it.
    pub async fn id_token(&self) -> Result<(String, Timestamp)> {
        if self.valid_token().is_none() {
            self.adopt_saved_tokens();
        }
        if let Some(valid) = self.valid_token() {
            return Ok(valid);
        }
        let refresh = tokio::time::timeout(TIMEOUT, self.refresh());
        let answer = refresh.await.context("the OIDC issuer did not answer")??;
        let renewed: Config = [(ID_TOKEN, "id_token"), (REFRESH_TOKEN, "refresh_token")]
            .into_iter()
            .map(|(key, field)| {
                (
                    key.to_owned(),
                    answer[field].as_str().unwrap_or_default().into(),
                )
            })
            .filter(|(_, token): &(String, Setting)| token.is_set())
            .collect();
        self.config.borrow_mut().extend(renewed.clone());
        if let Err(error) = save(&self.origin, &renewed).await {
            terminal::warn(format_args!(
                "cannot save the renewed OIDC tokens in {}, so you may have to log in again: {error}",
                self.origin.file.display()
            ));
        }
        let token = answer["id_token"].as_str();
        let token =
            token.context("the OIDC issuer gave no id_token; log in with the scope openid")?;
        let expiry = expiry(token).context("the OIDC issuer's id_token is not a JWT")?;
        Ok((token.to_owned(), expiry))
    }

    fn setting(&self, key: &str) -> Setting {
        self.config.borrow().get(key).cloned().unwrap_or_default()
    }

    fn require(&self, key: &str) -> Result<String, Invalid> {
        let value = self.setting(key).get().map(str::to_owned);
        value.ok_or_else(|| Invalid::new(format!("the kubeconfig's OIDC provider has no {key}")))
    }

    fn valid_token(&self) -> Option<(String, Timestamp)> {
        let token = self.require(ID_TOKEN).ok()?;
        let expiry = expiry(&token).filter(|expiry| *expiry > Timestamp::now())?;
        Some((token, expiry))
    }

    /// During a long command, kubectl may have spent our refresh token and saved later ones.
    fn adopt_saved_tokens(&self) {
        let saved = || {
            // A pipe has nothing more to give.
            let file = Some(self.origin.file.clone()).filter(|file| file.is_file())?;
            let users = Kubeconfig::read([file]).ok()?.users;
            users.require(&self.origin.user).ok()?.auth_provider?.config
        };
        let expiry_in = |config: &Config| expiry(config.get(ID_TOKEN)?.get()?);
        if let Some(saved) = saved().filter(|it| expiry_in(it) > expiry_in(&self.config.borrow())) {
            self.config.replace(saved);
        }
    }

    /// The token endpoint's answer.
    async fn refresh(&self) -> Result<Value> {
        let refresh_token = self
            .require(REFRESH_TOKEN)
            .context("the ID token has expired")?;
        let (issuer, id) = (self.require("idp-issuer-url")?, self.require("client-id")?);
        let secret = self.require("client-secret").unwrap_or_default();

        let url = format!(
            "{}/.well-known/openid-configuration",
            issuer.trim_end_matches('/')
        );
        let (status, discovery) = self.send(Request::get(url).body(Bytes::new())?).await?;
        let Some(endpoint) = discovery["token_endpoint"].as_str() else {
            bail!("the OIDC issuer {issuer} named no token endpoint ({status})");
        };
        let post = |fields: &[(&str, &str)]| {
            let mut form = form_urlencoded::Serializer::new(String::new());
            form.extend_pairs([
                ("grant_type", "refresh_token"),
                ("refresh_token", &refresh_token),
            ]);
            form.extend_pairs(fields.iter().filter(|(_, value)| !value.is_empty()));
            Request::post(endpoint)
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(Bytes::from(form.finish()))
        };
        // Issuers want the client's name either in the header or in the form, and do not say which.
        let escape =
            |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let mut in_header = post(&[])?;
        let authorization = basic_authorization(&escape(&id), &escape(&secret));
        in_header.headers_mut().insert(AUTHORIZATION, authorization);
        let (mut status, mut answer) = self.send(in_header).await?;
        if !status.is_success() {
            let in_form = post(&[("client_id", &id), ("client_secret", &secret)])?;
            (status, answer) = self.send(in_form).await?;
        }
        if !status.is_success() {
            // Its `error_description` may repeat the token.
            let reason = answer["error"].as_str().unwrap_or(status.as_str());
            bail!("the OIDC issuer refused the refresh token ({reason}); log in again");
        }
        Ok(answer)
    }

    /// The answer is null unless it is JSON.
    async fn send(&self, request: Request<Bytes>) -> Result<(StatusCode, Value)> {
        const AUTHORITY: &str = "idp-certificate-authority";
        let data = self.setting("idp-certificate-authority-data");
        let file = if data.is_set() {
            Setting::default()
        } else {
            self.setting(AUTHORITY)
        };
        let server: Uri = request.uri().clone();
        let route = Route {
            proxy: Proxy::from_environment(&server)?,
            trust: Trust::new(AUTHORITY, read_pem(AUTHORITY, &file, &data)?.as_deref())?,
            server_name: None,
            compress: false,
            server,
        };
        let client = route.client(None)?;
        let exchange = async {
            let (head, body) = client.send(request).await?.into_parts();
            let bytes = Limited::new(body, MAX_ANSWER_BYTES)
                .collect()
                .await?
                .to_bytes();
            Ok((
                head.status,
                serde_json::from_slice(&bytes).unwrap_or_default(),
            ))
        };
        exchange.await.map_err(|error: tower::BoxError| {
            anyhow!("no answer from {}: {}", route.server, root_cause(&*error))
        })
    }
}

/// Until when to use a JWT. Checking its signature is the API server's work.
fn expiry(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD
        .decode(token.split('.').nth(1)?)
        .ok()?;
    let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    let expiry = Timestamp::from_second(seconds as i64).ok()?;
    expiry.checked_sub(MARGIN).ok()
}
