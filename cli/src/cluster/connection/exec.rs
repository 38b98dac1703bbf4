//! Credential plugins: programs that print a token or a client certificate.

use std::io::{self, IsTerminal};
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use nodestamp_shared::input::{invalid::Invalid, text, yaml};
use serde::Deserialize;
use serde_json::{Value, json};

use super::kubeconfig::{Cluster, Exec, Setting};

const V1: &str = "client.authentication.k8s.io/v1";
const V1_BETA: &str = "client.authentication.k8s.io/v1beta1";
/// The extension of a cluster's entry that is meant for the plugin.
const CLUSTER_EXTENSION: &str = "client.authentication.k8s.io/exec";

#[derive(Clone, Copy)]
enum InteractiveMode {
    Never,
    IfAvailable,
    Always,
}

#[derive(Clone)]
pub struct Plugin {
    exec: Exec,
    command: String,
    api_version: &'static str,
    mode: InteractiveMode,
    /// What `provideClusterInfo` asks for.
    cluster: Option<Value>,
}

/// What a plugin gives: a token, a certificate with its key, or both.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Issued {
    pub token: Setting,
    pub client_certificate_data: Setting,
    pub client_key_data: Setting,
    pub expiration_timestamp: Option<Timestamp>,
}

impl Plugin {
    /// `authority` is the PEM of the cluster's CA, wherever it was given.
    pub fn new(exec: &Exec, cluster: &Cluster, authority: Option<&[u8]>) -> Result<Self, Invalid> {
        let invalid = |field: &str, hint: &str| {
            Invalid::new(format!(
                "the kubeconfig's credential plugin has no valid {field}"
            ))
            .hint(format!("set exec.{field} to {hint}"))
        };
        let command = exec.command.get();
        let command = command.ok_or_else(|| invalid("command", "the program to run"))?;
        let api_version = [V1, V1_BETA]
            .into_iter()
            .find(|known| exec.api_version.get() == Some(known))
            .ok_or_else(|| invalid("apiVersion", &format!("{V1} or {V1_BETA}")))?;
        let mode = match (exec.interactive_mode.get(), api_version) {
            (Some("Never"), _) => InteractiveMode::Never,
            (Some("IfAvailable"), _) | (None, V1_BETA) => InteractiveMode::IfAvailable,
            (Some("Always"), _) => InteractiveMode::Always,
            _ => return Err(invalid("interactiveMode", "Never, IfAvailable or Always")),
        };
        if exec.env.iter().flatten().any(|it| !it.name.is_set()) {
            return Err(invalid("env", "a list in which every entry has a name"));
        }
        Ok(Self {
            exec: exec.clone(),
            command: command.to_owned(),
            api_version,
            mode,
            cluster: (exec.provide_cluster_info == Some(true))
                .then(|| describe(cluster, authority)),
        })
    }

    /// Blocks until it ends. Its stderr is ours, for prompts and login URLs; its stdout is never shown.
    pub fn run(&self) -> Result<Issued, Invalid> {
        let interactive = self.is_interactive()?;
        let mut spec = json!({"interactive": interactive});
        if let Some(cluster) = &self.cluster {
            spec["cluster"] = cluster.clone();
        }
        let request =
            json!({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec});
        let word = |setting: &Setting| setting.get().unwrap_or_default().to_owned();
        let variables = self.exec.env.iter().flatten();
        let output = Command::new(&self.command)
            .args(self.exec.args.iter().flatten().map(word))
            .envs(variables.map(|it| (word(&it.name), word(&it.value))))
            .env("KUBERNETES_EXEC_INFO", request.to_string())
            // What is piped in is a patch or a Secret's value, and not the plugin's to read.
            .stdin(if interactive {
                Stdio::inherit()
            } else {
                Stdio::null()
            })
            .stderr(Stdio::inherit())
            .output()
            .map_err(|error| self.not_started(&error))?;
        if !output.status.success() {
            let status = output.status;
            return Err(Invalid::new(format!(
                "the credential plugin failed ({status})"
            )));
        }
        self.read(&output.stdout)
    }

    fn is_interactive(&self) -> Result<bool, Invalid> {
        match (self.mode, io::stdin().is_terminal()) {
            (InteractiveMode::Never, _) => Ok(false),
            (InteractiveMode::Always, false) => Err(Invalid::new(format!(
                "the credential plugin {:?} needs a terminal, and stdin is not one",
                self.command
            ))
            .hint("its interactiveMode is Always")),
            (_, is_terminal) => Ok(is_terminal),
        }
    }

    fn not_started(&self, error: &io::Error) -> Invalid {
        let command = &self.command;
        if error.kind() != io::ErrorKind::NotFound {
            return Invalid::new(format!(
                "cannot run the credential plugin {command:?}: {error}"
            ));
        }
        let hint = self.exec.install_hint.get();
        let hint = hint.unwrap_or("install it, or correct exec.command in the kubeconfig");
        Invalid::new(format!(
            "the credential plugin {command:?} is not installed"
        ))
        .hint(hint.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    fn read(&self, stdout: &[u8]) -> Result<Issued, Invalid> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct ExecCredential {
            api_version: String,
            status: Option<Issued>,
        }

        let did = |what: &str| Invalid::new(format!("the credential plugin {what}"));
        let answer: ExecCredential = text::decode(stdout)
            .and_then(|text| yaml::document(&text, "credential"))
            .map_err(|_| did("did not print an ExecCredential"))?;
        if answer.api_version != self.api_version {
            return Err(did(&format!("did not answer in {}", self.api_version))
                .hint("set exec.apiVersion in the kubeconfig to the version that it prints"));
        }
        let issued = answer.status.unwrap_or_default();
        let has_certificate = issued.client_certificate_data.is_set();
        if has_certificate != issued.client_key_data.is_set() {
            return Err(did("gave only one of a certificate and its key"));
        }
        if !has_certificate && !issued.token.is_set() {
            return Err(did("gave neither a token nor a certificate"));
        }
        Ok(issued)
    }
}

fn describe(cluster: &Cluster, authority: Option<&[u8]>) -> Value {
    let mut extensions = cluster.extensions.iter().flatten();
    let config = extensions.find(|it| it.name.get() == Some(CLUSTER_EXTENSION));
    let optional = [
        ("tls-server-name", json!(cluster.tls_server_name.get())),
        (
            "insecure-skip-tls-verify",
            json!(cluster.insecure_skip_tls_verify),
        ),
        (
            "certificate-authority-data",
            json!(authority.map(|pem| BASE64_STANDARD.encode(pem))),
        ),
        ("proxy-url", json!(cluster.proxy_url.get())),
        ("disable-compression", json!(cluster.disable_compression)),
    ];
    let always = [
        ("server", json!(cluster.server.get())),
        ("config", json!(config.map(|it| &it.extension))),
    ];
    let is_set = |(_, value): &(&str, Value)| !matches!(value, Value::Null | Value::Bool(false));
    optional.into_iter().filter(is_set).chain(always).collect()
}
