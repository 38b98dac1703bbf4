//! Flags over kubeconfig files: which server, as whom, and by which route.

use std::path::Path;
use std::{env, fs};

use http::header::{HeaderName, HeaderValue};
use http::{HeaderMap, Uri};
use nodestamp_shared::input::invalid::Invalid;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::ServerName;
use secrecy::ExposeSecret;

use super::client::Route;
use super::credentials::Source;
use super::flags::ConnectionArgs;
use super::kubeconfig::{Cluster, Context, Kubeconfig, Setting, User, read_pem};
use super::proxy::{Proxy, is_tls};
use super::tls::Trust;
use crate::console::terminal;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const AUTHORITY: &str = "certificate-authority";
/// The server unescapes the key in an `Impersonate-Extra-` header's name.
const ESCAPED_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub struct Settings {
    pub server: String,
    pub namespace: String,
    pub route: Route,
    /// For every request.
    pub headers: HeaderMap,
    pub source: Source,
}

/// The entries in use.
#[derive(Default)]
struct Chosen {
    cluster: Cluster,
    user: User,
    namespace: Setting,
    /// Set if the context names a user that no file has. It is an error unless a flag makes up for it.
    missing_user: Option<Invalid>,
}

impl Settings {
    pub fn resolve(args: &ConnectionArgs) -> Result<Self, Invalid> {
        let kubeconfig = Kubeconfig::find(args.kubeconfig.as_deref())?;
        let mut chosen = Chosen::from_files(&kubeconfig, args)?;
        override_cluster(&mut chosen.cluster, args);
        override_user(&mut chosen.user, args);
        let (cluster, user) = (&chosen.cluster, chosen.user);

        let (file, data) = (
            &cluster.certificate_authority,
            &cluster.certificate_authority_data,
        );
        let authority = read_pem(AUTHORITY, file, data)?;
        let headers = impersonation(&user)?;
        let mut source = Source::choose(user, cluster, authority.as_deref())?;
        let is_anonymous = matches!(source, Source::Anonymous);
        let means_tls = !is_anonymous || authority.is_some() || is_insecure(cluster);
        let server = server_url(cluster, means_tls)?;
        if !is_tls(&server) {
            // Credentials never travel in the clear. This is how `kubectl proxy` is used.
            source = Source::Anonymous;
            if args.token.is_some() {
                terminal::warn("--token is not sent to a server on plain HTTP");
            }
        } else if let Some(error) = chosen.missing_user.filter(|_| is_anonymous) {
            return Err(error);
        }
        let namespace = args.namespace.as_deref().or(chosen.namespace.get());
        Ok(Self {
            server: server.to_string().trim_end_matches('/').to_owned(),
            namespace: namespace.unwrap_or("default").to_owned(),
            route: route(server, cluster, authority.as_deref())?,
            headers,
            source,
        })
    }
}

impl Chosen {
    /// A name in a flag must exist. One in the context need not, if flags give what it would.
    fn from_files(kubeconfig: &Kubeconfig, args: &ConnectionArgs) -> Result<Self, Invalid> {
        let context_name = given(&args.context).or(kubeconfig.current_context.get());
        let context = match context_name {
            Some(name) => kubeconfig.contexts.require(name)?,
            None => Context::default(),
        };
        let has_server = given(&args.server).is_some();
        let mut chosen = Self::default();
        match (given(&args.cluster), context.cluster.get()) {
            (None, Some(name)) if has_server => {
                chosen.cluster = kubeconfig.clusters.find(name)?.unwrap_or_default();
            }
            (Some(name), _) | (None, Some(name)) => {
                chosen.cluster = kubeconfig.clusters.require(name)?
            }
            (None, None) if has_server => {}
            (None, None) => {
                let pod = Self::in_pod(Path::new(SERVICE_ACCOUNT), |name| env::var(name).ok());
                let mut pod = pod.ok_or_else(|| no_cluster(kubeconfig, context_name))?;
                if context.namespace.is_set() {
                    pod.namespace = context.namespace;
                }
                return Ok(pod);
            }
        }
        match (given(&args.user), context.user.get()) {
            (Some(name), _) => chosen.user = kubeconfig.users.require(name)?,
            (None, Some(name)) => match kubeconfig.users.find(name)? {
                Some(user) => chosen.user = user,
                None => chosen.missing_user = Some(kubeconfig.users.missing(name)),
            },
            (None, None) => {}
        }
        chosen.namespace = context.namespace;
        Ok(chosen)
    }

    /// The pod's own cluster and service account, if this is a pod that has one in `folder`.
    fn in_pod(folder: &Path, variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let host = variable("KUBERNETES_SERVICE_HOST")?;
        let port = variable("KUBERNETES_SERVICE_PORT")?;
        let server = match host.contains(':') {
            true => format!("https://[{host}]:{port}"),
            false => format!("https://{host}:{port}"),
        };
        let file = |name| Some(folder.join(name)).filter(|path| path.is_file());
        let setting = |name| Some(Setting::from(file(name)?.to_str()?));
        let namespace =
            variable("POD_NAMESPACE").or_else(|| fs::read_to_string(file("namespace")?).ok());
        Some(Self {
            cluster: Cluster {
                server: server.as_str().into(),
                certificate_authority: setting("ca.crt").unwrap_or_default(),
                ..Cluster::default()
            },
            user: User {
                token_file: setting("token")?,
                ..User::default()
            },
            namespace: namespace.unwrap_or_default().trim().into(),
            missing_user: None,
        })
    }
}

fn no_cluster(kubeconfig: &Kubeconfig, context: Option<&str>) -> Invalid {
    match context {
        Some(name) => Invalid::new(format!("the context {name:?} names no cluster"))
            .hint("pass --cluster or --server"),
        None if kubeconfig.files.is_empty() => Invalid::new("no kubeconfig found")
            .hint("pass --kubeconfig, set KUBECONFIG or create ~/.kube/config"),
        None => Invalid::new("the kubeconfig has no current context").hint("pass --context"),
    }
}

fn given(flag: &Option<String>) -> Option<&str> {
    flag.as_deref().filter(|value| !value.is_empty())
}

fn override_cluster(cluster: &mut Cluster, args: &ConnectionArgs) {
    if let Some(server) = given(&args.server) {
        cluster.server = server.into();
        // That name was the other server's.
        cluster.tls_server_name = Setting::default();
    }
    if let Some(name) = given(&args.tls_server_name) {
        cluster.tls_server_name = name.into();
    }
    if let Some(file) = given(&args.certificate_authority) {
        cluster.certificate_authority = file.into();
        cluster.certificate_authority_data = Setting::default();
        cluster.insecure_skip_tls_verify = None;
    }
    if args.insecure_skip_tls_verify == Some(true) {
        cluster.certificate_authority = Setting::default();
        cluster.certificate_authority_data = Setting::default();
    }
    cluster.insecure_skip_tls_verify = args
        .insecure_skip_tls_verify
        .or(cluster.insecure_skip_tls_verify);
    cluster.disable_compression = args.disable_compression.or(cluster.disable_compression);
}

fn override_user(user: &mut User, args: &ConnectionArgs) {
    let token = Setting::from(args.token.as_ref().map_or("", ExposeSecret::expose_secret));
    let certificate = given(&args.client_certificate);
    // The server prefers a certificate, so one left in place would silently win over `--token`.
    if token.is_set() || certificate.is_some() {
        let old = std::mem::take(user);
        *user = User {
            token,
            client_certificate: certificate.unwrap_or_default().into(),
            // A key alone says nothing, and a renewed certificate often keeps its key.
            client_key: old.client_key,
            client_key_data: old.client_key_data,
            as_user: old.as_user,
            as_uid: old.as_uid,
            as_groups: old.as_groups,
            as_user_extra: old.as_user_extra,
            ..User::default()
        };
    }
    if let Some(file) = given(&args.client_key) {
        (user.client_key, user.client_key_data) = (file.into(), Setting::default());
    }
    if let Some(name) = given(&args.as_user) {
        user.as_user = name.into();
    }
    if let Some(uid) = given(&args.as_uid) {
        user.as_uid = uid.into();
    }
    if !args.as_group.is_empty() {
        user.as_groups = Some(args.as_group.clone());
    }
}

fn is_insecure(cluster: &Cluster) -> bool {
    cluster.insecure_skip_tls_verify == Some(true)
}

/// The URL with its path, as a gateway such as Rancher needs, and without a user or a query.
fn server_url(cluster: &Cluster, means_tls: bool) -> Result<Uri, Invalid> {
    let text = cluster.server.get().ok_or_else(|| {
        Invalid::new("the kubeconfig's cluster has no server").hint("set it, or pass --server")
    })?;
    let default_scheme = if means_tls { "https" } else { "http" };
    let (scheme, rest) = text.split_once("://").unwrap_or((default_scheme, text));
    let parse = || {
        let scheme = ["https", "http"]
            .into_iter()
            .find(|it| it.eq_ignore_ascii_case(scheme))?;
        let url: Uri = format!("{scheme}://{rest}").parse().ok()?;
        let host = url.authority()?.as_str().rsplit('@').next()?;
        format!("{scheme}://{host}{}", url.path()).parse().ok()
    };
    parse().ok_or_else(|| {
        Invalid::new("the server's address is not a URL").hint("write https://HOST[:PORT][/PATH]")
    })
}

fn route(server: Uri, cluster: &Cluster, authority: Option<&[u8]>) -> Result<Route, Invalid> {
    let trust = match (is_insecure(cluster), authority) {
        _ if !is_tls(&server) => Trust::System,
        (true, Some(_)) => {
            let problem =
                format!("the kubeconfig has both a {AUTHORITY} and insecure-skip-tls-verify");
            return Err(Invalid::new(problem).hint("remove one"));
        }
        (true, None) => Trust::Anyone,
        (false, pem) => Trust::new(AUTHORITY, pem)?,
    };
    let server_name = cluster.tls_server_name.get().map(|name| {
        ServerName::try_from(name.to_owned()).map_err(|_| {
            Invalid::new(format!(
                "tls-server-name {name:?} is not a name or an IP address"
            ))
        })
    });
    // NO_PROXY is an exception to the variables only.
    let proxy = match cluster.proxy_url.get() {
        Some(url) => Some(Proxy::parse("proxy-url", url)?),
        None => Proxy::from_environment(&server)?,
    };
    Ok(Route {
        server,
        proxy,
        trust,
        server_name: server_name.transpose()?,
        compress: cluster.disable_compression != Some(true),
    })
}

fn impersonation(user: &User) -> Result<HeaderMap, Invalid> {
    let mut fields: Vec<(String, &str)> = Vec::new();
    fields.extend(user.as_uid.get().map(|uid| ("uid".into(), uid)));
    fields.extend(
        user.as_groups
            .iter()
            .flatten()
            .map(|group| ("group".into(), group.as_str())),
    );
    for (key, values) in user.as_user_extra.iter().flatten() {
        let field = format!("extra-{}", utf8_percent_encode(key, ESCAPED_IN_NAME));
        fields.extend(
            values
                .iter()
                .flatten()
                .map(|value| (field.clone(), value.as_str())),
        );
    }
    match user.as_user.get() {
        Some(name) => fields.push(("user".into(), name)),
        None if fields.is_empty() => {}
        None => {
            return Err(
                Invalid::new("a group, UID or extra to act as needs a user").hint("pass --as")
            );
        }
    }
    let header = |(field, value): (String, &str)| {
        let name = HeaderName::try_from(format!("impersonate-{field}")).ok();
        name.zip(HeaderValue::from_bytes(value.as_bytes()).ok())
            .ok_or_else(|| Invalid::new(format!("cannot act as the {field} {value:?}")))
    };
    fields.into_iter().map(header).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_has_its_service_account_once_its_token_is_mounted() {
        let folder = tempfile::tempdir().unwrap();
        let pod = |own_namespace: &str| {
            Chosen::in_pod(folder.path(), |name| match name {
                "KUBERNETES_SERVICE_HOST" => Some("fd00::1".into()),
                "KUBERNETES_SERVICE_PORT" => Some("443".into()),
                _ => Some(own_namespace.into()),
            })
        };
        assert!(pod("").is_none());
        for name in ["token", "ca.crt", "namespace"] {
            fs::write(folder.path().join(name), "shop\n").unwrap();
        }
        let Chosen {
            cluster,
            user,
            namespace,
            ..
        } = pod("").unwrap();
        assert_eq!(cluster.server.get(), Some("https://[fd00::1]:443"));
        assert_eq!(
            cluster.certificate_authority.get(),
            folder.path().join("ca.crt").to_str()
        );
        assert_eq!(user.token_file.get(), folder.path().join("token").to_str());
        assert_eq!(namespace.get(), Some("shop"));
        assert_eq!(pod("ops").unwrap().namespace.get(), Some("ops"));
    }
}
