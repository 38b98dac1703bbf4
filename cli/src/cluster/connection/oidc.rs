//! The `oidc` auth provider: an ID token in the kubeconfig, renewed with the refresh token beside it.
//!
//! Many issuers accept a refresh token only once. So the new tokens are saved, as kubectl saves
//! them: otherwise one command would log its user out. kube's provider does not save them, and
//! does not read the issuer's CA.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use kube::config::AuthProviderConfig;
use nodestamp_shared::input::invalid::Invalid;
use serde_json::Value;

use super::client::{Login, Route};
use super::kubeconfig::{Files, Origin, read_pem};
use super::proxy::Proxy;
use super::tls;
use super::write_back::save;
use crate::cluster::error::root_cause;
use crate::console::terminal;

/// A token counts as expired this long before its time, because clocks differ.
const MARGIN: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 1 << 20;
const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";

type Config = HashMap<String, String>;

pub struct Provider {
    config: RefCell<Config>,
    origin: Origin,
}

impl Provider {
    pub fn new(provider: &AuthProviderConfig, origin: Origin) -> Result<Self, Invalid> {
        let name = provider.name.as_str();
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
            config: RefCell::new(provider.config.clone()),
            origin,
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
            .filter_map(|(key, field)| Some((key.to_owned(), answer[field].as_str()?.to_owned())))
            .filter(|(_, token)| !token.is_empty())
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

    fn setting(&self, key: &str) -> Option<String> {
        self.config.borrow().get(key).cloned()
    }

    fn require(&self, key: &str) -> Result<String, Invalid> {
        self.setting(key)
            .ok_or_else(|| Invalid::new(format!("the kubeconfig's OIDC provider has no {key}")))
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
            let (user, _) = Files::read([file]).ok()?.user(&self.origin.name).ok()??;
            Some(user.auth_provider?.config)
        };
        let expiry_in = |config: &Config| expiry(config.get(ID_TOKEN)?);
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
        let nobody = Login::default();
        let discover = Request::get(url).body(Vec::new())?;
        let (status, discovery) = self.send(discover, &nobody).await?;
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
                .body(form.finish().into_bytes())
        };
        // Issuers want the client's name either in the header or in the form, and do not say which.
        let escape =
            |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let in_header = Login {
            basic: Some((escape(&id), escape(&secret).into())),
            ..Login::default()
        };
        let (mut status, mut answer) = self.send(post(&[])?, &in_header).await?;
        if !status.is_success() {
            let in_form = post(&[("client_id", &id), ("client_secret", &secret)])?;
            (status, answer) = self.send(in_form, &nobody).await?;
        }
        if !status.is_success() {
            // Its `error_description` may repeat the token.
            let reason = answer["error"].as_str().unwrap_or(status.as_str());
            bail!("the OIDC issuer refused the refresh token ({reason}); log in again");
        }
        Ok(answer)
    }

    /// The answer is null unless it is JSON.
    async fn send(&self, request: Request<Vec<u8>>, login: &Login) -> Result<(StatusCode, Value)> {
        const AUTHORITY: &str = "idp-certificate-authority";
        let data = self.setting("idp-certificate-authority-data");
        let file = self.setting(AUTHORITY).filter(|_| data.is_none());
        let pem = read_pem(AUTHORITY, file.as_deref(), data.as_deref())?;
        let mut server = request.uri().clone().into_parts();
        server.path_and_query = Some("/".parse()?);
        let server = Uri::from_parts(server).context("the OIDC issuer's address is not a URL")?;
        let mut config = kube::Config::new(server.clone());
        config.root_cert = pem
            .map(|pem| tls::authorities(AUTHORITY, &pem))
            .transpose()?;
        let proxy = Proxy::from_environment(&server)?;
        let client = Route { config, proxy }.clients(login)?.apart;
        let exchange = async {
            let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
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
            anyhow!("no answer from {server}: {}", root_cause(&*error))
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
