//! Kubeconfig files: which to read, what they hold, and which entry a name means.
//!
//! Every field may be missing, null or empty. Only the entries in use are checked, by their users.
//! Nothing here has `Debug`, and no error quotes a file: it holds credentials.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::input::text;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Options};

use crate::console::input;

const LONGEST_PATH_SHOWN: usize = 200;

/// A string that counts as not set when it is empty, as in Go.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Setting(Option<String>);

impl Setting {
    pub fn get(&self) -> Option<&str> {
        self.0.as_deref().filter(|text| !text.is_empty())
    }

    pub fn is_set(&self) -> bool {
        self.get().is_some()
    }

    /// Makes a relative path one from `folder`.
    fn anchor(&mut self, folder: &Path) {
        self.0 = self
            .get()
            .map(|path| folder.join(path).display().to_string());
    }
}

impl From<&str> for Setting {
    fn from(text: &str) -> Self {
        Self(Some(text.to_owned()))
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Context {
    pub cluster: Setting,
    pub user: Setting,
    pub namespace: Setting,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Cluster {
    pub server: Setting,
    pub tls_server_name: Setting,
    pub insecure_skip_tls_verify: Option<bool>,
    pub certificate_authority: Setting,
    pub certificate_authority_data: Setting,
    pub proxy_url: Setting,
    pub disable_compression: Option<bool>,
    pub extensions: Option<Vec<Extension>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Extension {
    pub name: Setting,
    pub extension: Value,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct User {
    pub client_certificate: Setting,
    pub client_certificate_data: Setting,
    pub client_key: Setting,
    pub client_key_data: Setting,
    pub token: Setting,
    #[serde(rename = "tokenFile")]
    pub token_file: Setting,
    pub username: Setting,
    pub password: Setting,
    pub auth_provider: Option<AuthProvider>,
    pub exec: Option<Exec>,
    #[serde(rename = "as")]
    pub as_user: Setting,
    pub as_uid: Setting,
    pub as_groups: Option<Vec<String>>,
    pub as_user_extra: Option<BTreeMap<String, Option<Vec<String>>>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct AuthProvider {
    pub name: Setting,
    pub config: Option<BTreeMap<String, Setting>>,
    #[serde(skip)]
    pub origin: Origin,
}

/// Where a user's entry stands, for saving its renewed tokens.
#[derive(Clone, Default)]
pub struct Origin {
    pub file: PathBuf,
    pub user: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exec {
    pub api_version: Setting,
    pub command: Setting,
    pub args: Option<Vec<Setting>>,
    pub env: Option<Vec<Variable>>,
    pub install_hint: Setting,
    pub provide_cluster_info: Option<bool>,
    pub interactive_mode: Setting,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub name: Setting,
    pub value: Setting,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    current_context: Setting,
    contexts: Option<Vec<NamedContext>>,
    clusters: Option<Vec<NamedCluster>>,
    users: Option<Vec<NamedUser>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamedContext {
    name: Setting,
    context: Option<Context>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamedCluster {
    name: Setting,
    cluster: Option<Cluster>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamedUser {
    name: Setting,
    user: Option<User>,
}

/// The entries of one kind, in the order of the files, each with its name and its file.
pub struct Entries<T> {
    kind: &'static str,
    entries: Vec<(String, PathBuf, T)>,
}

impl<T: Clone> Entries<T> {
    fn new(kind: &'static str) -> Self {
        let entries = Vec::new();
        Self { kind, entries }
    }

    fn add(&mut self, name: &Setting, file: &Path, entry: T) {
        let name = name.get().unwrap_or_default().to_owned();
        self.entries.push((name, file.to_owned(), entry));
    }

    /// The first file that has the name decides. It is an error for that file to have it twice.
    pub fn find(&self, name: &str) -> Result<Option<T>, Invalid> {
        let mut found = self.entries.iter().filter(|entry| entry.0 == name);
        let Some((_, file, entry)) = found.next() else {
            return Ok(None);
        };
        if found.any(|other| other.1 == *file) {
            let problem = format!("it has the {} {name:?} twice", self.kind);
            return Err(in_file(file, problem).hint("remove or rename one"));
        }
        Ok(Some(entry.clone()))
    }

    pub fn require(&self, name: &str) -> Result<T, Invalid> {
        self.find(name)?.ok_or_else(|| self.missing(name))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| entry.0.as_str())
    }

    pub fn missing(&self, name: &str) -> Invalid {
        let error = Invalid::new(format!("the kubeconfig has no {} {name:?}", self.kind));
        let known: Vec<&str> = self.names().collect();
        match known.as_slice() {
            [] => error,
            _ => error.hint(format!("it has {}", known.join(", "))),
        }
    }
}

/// Any number of files, merged.
pub struct Kubeconfig {
    pub files: Vec<PathBuf>,
    pub current_context: Setting,
    pub contexts: Entries<Context>,
    pub clusters: Entries<Cluster>,
    pub users: Entries<User>,
}

impl Kubeconfig {
    /// A missing file is an error after `--kubeconfig`, and is skipped elsewhere.
    pub fn find(flag: Option<&OsStr>) -> Result<Self, Invalid> {
        if let Some(path) = flag.filter(|path| !path.is_empty()) {
            return Self::read([path.into()]);
        }
        let paths: Vec<PathBuf> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).collect(),
            None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
        };
        // A file that cannot be looked at is read all the same, for the error.
        let is_absent = |path: &PathBuf| matches!(path.try_exists(), Ok(false));
        Self::read(paths.into_iter().filter(|path| !is_absent(path)))
    }

    pub fn read(paths: impl IntoIterator<Item = PathBuf>) -> Result<Self, Invalid> {
        let mut merged = Self {
            files: Vec::new(),
            current_context: Setting::default(),
            contexts: Entries::new("context"),
            clusters: Entries::new("cluster"),
            users: Entries::new("user"),
        };
        for path in paths {
            if !merged.files.contains(&path) {
                merged.add(parse(&path)?, &path);
                merged.files.push(path);
            }
        }
        Ok(merged)
    }

    fn add(&mut self, file: File, path: &Path) {
        let folder = path.parent().unwrap_or(path);
        if !self.current_context.is_set() {
            self.current_context = file.current_context;
        }
        for NamedContext { name, context } in file.contexts.unwrap_or_default() {
            self.contexts.add(&name, path, context.unwrap_or_default());
        }
        for NamedCluster { name, cluster } in file.clusters.unwrap_or_default() {
            let mut cluster = cluster.unwrap_or_default();
            cluster.certificate_authority.anchor(folder);
            self.clusters.add(&name, path, cluster);
        }
        for NamedUser { name, user } in file.users.unwrap_or_default() {
            let mut user = user.unwrap_or_default();
            user.client_certificate.anchor(folder);
            user.client_key.anchor(folder);
            user.token_file.anchor(folder);
            // A bare command is looked up in PATH.
            let is_path = |command: &str| command.contains(std::path::is_separator);
            if let Some(exec) = &mut user.exec
                && exec.command.get().is_some_and(is_path)
            {
                exec.command.anchor(folder);
            }
            if let Some(provider) = &mut user.auth_provider {
                provider.origin = Origin {
                    file: path.to_owned(),
                    user: name.get().unwrap_or_default().to_owned(),
                };
            }
            self.users.add(&name, path, user);
        }
    }
}

/// Reads a file's first YAML document. Of a repeated key, the last counts.
pub fn parse<T: DeserializeOwned + Default>(path: &Path) -> Result<T, Invalid> {
    let bytes = fs::read(path).map_err(|error| in_file(path, error))?;
    let text =
        text::decode(&bytes).map_err(|error| in_file(path, error).hint("save it as UTF-8"))?;
    let read = |duplicate_keys| {
        let mut options = Options::default();
        options.duplicate_keys = duplicate_keys;
        options.with_snippet = false;
        serde_saphyr::from_multiple_with_options::<T>(&text, options)
    };
    // Letting the last key win buffers every map, which only the rare file that needs it pays for.
    match read(DuplicateKeyPolicy::Error).or_else(|_| read(DuplicateKeyPolicy::LastWins)) {
        Ok(documents) => Ok(documents.into_iter().next().unwrap_or_default()),
        Err(error) => Err(match error.location() {
            Some(at) => in_file(
                path,
                format!("not valid at line {}, column {}", at.line(), at.column()),
            ),
            None => in_file(path, "not a kubeconfig"),
        }),
    }
}

fn in_file(path: &Path, problem: impl std::fmt::Display) -> Invalid {
    // A CI system's secret, in base64 or not, is easily given in place of the path.
    match path.as_os_str().len() > LONGEST_PATH_SHOWN && !path.exists() {
        true => Invalid::new(format!("cannot read the kubeconfig: {problem}"))
            .hint("give the file's path, not its content"),
        false => Invalid::new(format!("kubeconfig {}: {problem}", input::name(path))),
    }
}

/// A certificate or key that is given either as a file's path in `field`, or in `field`-data.
pub fn read_pem(field: &str, path: &Setting, data: &Setting) -> Result<Option<Vec<u8>>, Invalid> {
    let pem = match (path.get(), data.get()) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => Err(Invalid::new(format!(
            "the kubeconfig has both {field} and {field}-data"
        ))
        .hint("remove one")),
        (Some(path), None) => fs::read(path).map_err(|error| {
            // People also paste the key itself here, and neither PEM nor base64 has a dot.
            let shown = Some(Path::new(path)).filter(|path| path.extension().is_some());
            let shown = shown
                .map(|path| format!(" {}", input::name(path)))
                .unwrap_or_default();
            Invalid::new(format!("cannot read the {field} file{shown}: {error}"))
                .hint("a relative path in a kubeconfig starts from that file's folder")
        }),
        (None, Some(data)) => BASE64_STANDARD
            .decode(data.replace(['\r', '\n'], ""))
            .map_err(|_| {
                Invalid::new(format!("{field}-data is not base64"))
                    .hint("it holds the whole PEM file, base64-encoded")
            }),
    };
    pem.map(Some)
}
