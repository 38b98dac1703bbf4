//! kubectl's connection flags, resolved into a client.

use std::env;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use clap::Args;
use http::header::{HeaderValue, USER_AGENT};
use kube::client::{AuthError, ConfigExt};
use kube::config::{AuthInfo, Kubeconfig, KubeconfigError, NamedAuthInfo, NamedCluster};
use kube::config::{Context, NamedContext};
use kube::{Client, Config};
use nodestamp_shared::input::invalid::Invalid;
use secrecy::{ExposeSecret, SecretString};
use tower::Layer;

/// How to reach the cluster.
#[derive(Args, Debug)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionArgs {
    /// The kubeconfig file, in place of KUBECONFIG and ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig cluster, in place of the context's
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig user, in place of the context's
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The namespace, in place of the context's
    #[arg(short, long, global = true, value_parser = crate::flags::parse_name)]
    pub namespace: Option<String>,
    /// The API server's address
    #[arg(short, long, global = true, value_name = "URL")]
    server: Option<String>,
    /// A bearer token, in place of the kubeconfig's credentials
    #[arg(long, global = true)]
    token: Option<SecretString>,
    /// The CA that signed the server's certificate
    #[arg(long, global = true, value_name = "FILE")]
    certificate_authority: Option<String>,
    /// A client certificate
    #[arg(long, global = true, value_name = "FILE", requires = "client_key")]
    client_certificate: Option<String>,
    /// The client certificate's key
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        requires = "client_certificate"
    )]
    client_key: Option<String>,
    /// The name to expect in the server's certificate
    #[arg(long, global = true, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Do not check the server's certificate
    #[arg(long, global = true, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,
    /// Act as this user
    #[arg(long = "as", global = true, value_name = "USER")]
    pub as_user: Option<String>,
    /// Act as a member of this group; may be repeated
    #[arg(long, global = true, value_name = "GROUP", requires = "as_user")]
    pub as_group: Vec<String>,
    /// How long one request may take, its retries included; 0 is a day
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", value_parser = parse_timeout)]
    pub(super) request_timeout: Duration,
    /// Log each request on stderr, never its body; all levels but 0 are alike
    #[arg(short, long, global = true, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_value = "0", default_missing_value = "1", hide_default_value = true, overrides_with = "verbose")]
    pub(super) verbose: u8,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    const DAY: Duration = Duration::from_secs(86_400);
    let timeout = crate::flags::parse_duration(text)?;
    Ok(if timeout.is_zero() {
        DAY
    } else {
        timeout.min(DAY)
    })
}

impl ConnectionArgs {
    pub(super) fn config(&self) -> Result<Config> {
        let mut config = match self.read_kubeconfig()? {
            Some(kubeconfig) => self.config_from(kubeconfig)?,
            None if self.server.is_some() || self.context.is_some() => {
                self.config_from(Kubeconfig::default())?
            }
            None if env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
                let mut config = Config::incluster().context("cannot use the pod's credentials")?;
                self.override_user(&mut config.auth_info);
                config
            }
            None => bail!(
                Invalid::new("no kubeconfig found")
                    .hint("pass --kubeconfig, set KUBECONFIG or create ~/.kube/config")
            ),
        };
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        // kube would resend any write after a 503 or 504, for minutes.
        config.default_retry = false;
        config.connect_timeout = None;
        let agent = concat!("nodestamp/", env!("CARGO_PKG_VERSION"));
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_static(agent)));
        Ok(config)
    }

    /// As kubectl does: a missing file is an error after `--kubeconfig`, and skipped elsewhere.
    fn read_kubeconfig(&self) -> Result<Option<Kubeconfig>> {
        if let Some(path) = &self.kubeconfig {
            return read_file(path).map(Some);
        }
        let paths: Vec<PathBuf> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).collect(),
            None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
        };
        let mut merged: Option<Kubeconfig> = None;
        for path in paths.iter().filter(|path| path.exists()) {
            let next = read_file(path)?;
            merged = Some(merged.unwrap_or_default().merge(next).map_err(unusable)?);
        }
        Ok(merged)
    }

    /// Applies the flags before kube reads any file that they replace.
    fn config_from(&self, mut file: Kubeconfig) -> Result<Config> {
        let context = match self.context.as_ref().or(file.current_context.as_ref()) {
            Some(name) => {
                let contexts = file.contexts.iter();
                find("context", name, contexts.map(|c| (&c.name, &c.context)))?
            }
            None if self.server.is_some() || self.cluster.is_some() => Context::default(),
            None => {
                bail!(Invalid::new("the kubeconfig has no current context").hint("pass --context"))
            }
        };
        let mut cluster = match self.cluster.as_ref().unwrap_or(&context.cluster) {
            name if name.is_empty() => Default::default(),
            name => {
                let clusters = file.clusters.iter();
                find("cluster", name, clusters.map(|c| (&c.name, &c.cluster)))?
            }
        };
        let mut user = match self.user.as_ref().or(context.user.as_ref()) {
            Some(name) if !name.is_empty() => {
                let users = file.auth_infos.iter();
                find("user", name, users.map(|u| (&u.name, &u.auth_info)))?
            }
            _ => AuthInfo::default(),
        };
        self.override_cluster(&mut cluster);
        self.override_user(&mut user);
        let proxy_is_configured = cluster.proxy_url.is_some();

        let name = String::from("resolved");
        file.current_context = Some(name.clone());
        file.contexts = vec![NamedContext {
            name: name.clone(),
            context: Some(Context {
                cluster: name.clone(),
                user: Some(name.clone()),
                namespace: context.namespace.filter(|namespace| !namespace.is_empty()),
                ..Context::default()
            }),
            ..NamedContext::default()
        }];
        file.clusters = vec![NamedCluster {
            name: name.clone(),
            cluster: Some(cluster),
            ..NamedCluster::default()
        }];
        file.auth_infos = vec![NamedAuthInfo {
            name,
            auth_info: Some(user),
            ..NamedAuthInfo::default()
        }];
        let mut config = Config::try_from(file).map_err(unusable)?;
        // Go never sends loopback traffic to HTTPS_PROXY, and reads a bare `host:port` as HTTP.
        if !proxy_is_configured && is_loopback(&config.cluster_url) {
            config.proxy_url = None;
        }
        if let Some(proxy) = config.proxy_url.take_if(|url| url.scheme().is_none()) {
            config.proxy_url = Some(format!("http://{proxy}").parse()?);
        }
        Ok(config)
    }

    fn override_cluster(&self, cluster: &mut kube::config::Cluster) {
        if let Some(server) = self.server.as_ref().or(cluster.server.as_ref()) {
            let scheme = if server.contains("://") {
                ""
            } else {
                "https://"
            };
            cluster.server = Some(format!("{scheme}{server}"));
        }
        if self.certificate_authority.is_some() {
            cluster.certificate_authority = self.certificate_authority.clone();
            cluster.certificate_authority_data = None;
            cluster.insecure_skip_tls_verify = None;
        }
        if self.tls_server_name.is_some() {
            cluster.tls_server_name = self.tls_server_name.clone();
        }
        if self.insecure_skip_tls_verify.is_some() {
            cluster.insecure_skip_tls_verify = self.insecure_skip_tls_verify;
        }
    }

    fn override_user(&self, user: &mut AuthInfo) {
        // The server prefers a certificate, so one left in place would silently win over `--token`.
        if self.token.is_some() || self.client_certificate.is_some() {
            *user = AuthInfo {
                token: self.token.clone(),
                client_certificate: self.client_certificate.clone(),
                client_key: self.client_key.clone(),
                impersonate: user.impersonate.take(),
                impersonate_groups: user.impersonate_groups.take(),
                ..AuthInfo::default()
            };
        }
        if self.as_user.is_some() {
            user.impersonate = self.as_user.clone();
            user.impersonate_groups = Some(self.as_group.clone());
            user.impersonate_uid = None;
            user.impersonate_user_extra = None;
        }
    }
}

/// Builds the client, running an exec plugin that gives a token once: kube alone runs it three times.
pub(super) fn client(mut config: Config) -> Result<Client> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    if let Some(token) = &mut config.auth_info.token {
        *token = token.expose_secret().trim().into();
        if HeaderValue::from_str(token.expose_secret()).is_err() {
            bail!(Invalid::new("the bearer token holds a control character"));
        }
    }
    let Some(auth) = config.auth_layer().map_err(credentials_error)? else {
        return Client::try_from(config).map_err(credentials_error);
    };
    let user = &mut config.auth_info;
    (user.exec, user.auth_provider) = (None, None);
    (user.token, user.token_file, user.password) = (None, None, None);
    let namespace = config.default_namespace.clone();
    let inner = Client::try_from(config).map_err(credentials_error)?;
    let send = tower::service_fn(move |request| {
        let inner = inner.clone();
        async move { inner.send(request).await.map_err(tower::BoxError::from) }
    });
    Ok(Client::new(auth.layer(send), namespace))
}

/// kube's own text for a plugin's failure holds the plugin's environment and output.
fn credentials_error(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Auth(AuthError::AuthExecRun { out, .. }) => {
            let stderr = String::from_utf8_lossy(&out.stderr);
            let said = stderr.lines().last().map(|line| format!(": {line}"));
            let said = said.unwrap_or_default();
            anyhow!("the credential plugin failed ({}){said}", out.status)
        }
        kube::Error::Auth(AuthError::AuthExecParse(_)) => {
            anyhow!("the credential plugin did not print an ExecCredential")
        }
        other => anyhow!("cannot load the credentials: {other}"),
    }
}

fn read_file(path: &Path) -> Result<Kubeconfig> {
    let mut kubeconfig = Kubeconfig::read_from(path).map_err(|error| {
        let cause = match error {
            // The parser's message would quote the lines around the fault, credentials included.
            KubeconfigError::Parse(error) => match error.location() {
                Some(at) => format!("not valid at line {}, column {}", at.line(), at.column()),
                None => "not a kubeconfig".into(),
            },
            KubeconfigError::ReadConfig(error, _) => error.to_string(),
            other => other.to_string(),
        };
        Invalid::new(format!("kubeconfig {}: {cause}", path.display()))
    })?;
    // kubectl writes `current-context: ""`, which must not hide a later file's.
    kubeconfig.current_context.take_if(|name| name.is_empty());
    Ok(kubeconfig)
}

fn find<'a, T: Clone + Default + 'a>(
    what: &str,
    name: &str,
    entries: impl Iterator<Item = (&'a String, &'a Option<T>)>,
) -> Result<T, Invalid> {
    let mut known = Vec::new();
    for (candidate, entry) in entries {
        if candidate == name {
            return Ok(entry.clone().unwrap_or_default());
        }
        known.push(candidate.as_str());
    }
    let error = Invalid::new(format!("the kubeconfig has no {what} {name:?}"));
    Err(match known.as_slice() {
        [] => error,
        _ => error.hint(format!("it has {}", known.join(", "))),
    })
}

fn unusable(error: KubeconfigError) -> Invalid {
    Invalid::new(format!("cannot use the kubeconfig: {error}"))
}

fn is_loopback(url: &http::Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}
