//! Where a Secret's values come from. No message here repeats text that may be a value.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args};
use nodestamp_shared::input::{invalid::Invalid, text};
use nodestamp_shared::secrets::env_file::{self, Departure, Dialect};
use nodestamp_shared::secrets::{
    limits::{DOCKER_TYPE, MAX_DATA_BYTES, TLS_TYPE, check_key},
    value::SecretValue,
};
use serde_json::json;

use super::mistaken;
use crate::console::{input, terminal};

/// Room for a full Secret in UTF-16, with its keys and comments.
const MAX_ENV_FILE_BYTES: usize = 4 * MAX_DATA_BYTES;

#[derive(Args)]
#[command(group(ArgGroup::new("password").requires("docker_username")))]
pub struct SourceArgs {
    /// A file, a folder of files, or KEY=- for stdin; may be repeated
    #[arg(long, value_name = "[KEY=]PATH")]
    from_file: Vec<String>,
    /// A value, which other users can see in the process list; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    from_literal: Vec<OsString>,
    /// An environment variable; may be repeated
    #[arg(long, value_name = "[KEY=]VARIABLE")]
    from_env: Vec<String>,
    /// KEY=VALUE lines, read as dotenv does, or - for stdin; may be repeated
    #[arg(long, value_name = "FILE")]
    from_env_file: Vec<PathBuf>,
    /// Read env files as kubectl does, with quotes and comments as part of a value
    #[arg(long, requires = "from_env_file")]
    literal_env: bool,
    /// A PEM certificate, stored as tls.crt of a TLS Secret
    #[arg(long, value_name = "FILE", conflicts_with = "docker_username")]
    cert: Option<PathBuf>,
    /// Its PEM key, stored as tls.key
    #[arg(long, value_name = "FILE", conflicts_with = "docker_username")]
    key: Option<PathBuf>,
    /// The registry of a docker-config Secret
    #[arg(long, value_name = "HOST", requires = "docker_username")]
    docker_server: Option<String>,
    /// The user at that registry
    #[arg(
        long,
        value_name = "USER",
        requires = "password",
        requires = "docker_server"
    )]
    docker_username: Option<String>,
    /// The user's password, or - for stdin
    #[arg(
        long,
        value_name = "PASSWORD",
        group = "password",
        allow_hyphen_values = true
    )]
    docker_password: Option<String>,
    /// Read the password from stdin, without its final newline
    #[arg(long, group = "password")]
    docker_password_stdin: bool,
    /// The user's address
    #[arg(long, value_name = "EMAIL", requires = "docker_username")]
    docker_email: Option<String>,
}

#[derive(Default)]
pub struct Sources {
    pub values: BTreeMap<String, SecretValue>,
    pub files: Vec<SourceFile>,
}

/// A regular file that was read, and what it held.
pub struct SourceFile {
    path: PathBuf,
    content: SecretValue,
}

impl SourceFile {
    /// Deletes the file, or of a symlink the link, unless it holds something else by now.
    pub fn delete(&self) -> Result<(), Invalid> {
        let failure = |cause: &dyn std::fmt::Display| {
            Invalid::new(format!(
                "the Secret is stored, but {} was not deleted: {cause}",
                self.path.display()
            ))
        };
        match fs::read(&self.path) {
            Ok(content) if content != self.content.expose() => {
                Err(failure(&"it has changed since it was read"))
            }
            // It may be listed twice, or be a link to a file that has just been deleted.
            Err(_) if !self.path.exists() && !self.path.is_symlink() => Ok(()),
            _ => {
                let remark = if self.path.is_symlink() {
                    ", a link; what it pointed to stays"
                } else {
                    ""
                };
                fs::remove_file(&self.path).map_err(|error| failure(&error))?;
                terminal::note(format_args!("deleted {}{remark}", self.path.display()));
                Ok(())
            }
        }
    }
}

impl SourceArgs {
    pub fn implied_type(&self) -> Option<&'static str> {
        match (
            self.cert.as_ref().or(self.key.as_ref()),
            &self.docker_username,
        ) {
            (Some(_), _) => Some(TLS_TYPE),
            (None, Some(_)) => Some(DOCKER_TYPE),
            (None, None) => None,
        }
    }

    pub fn read(&self) -> Result<Sources> {
        let mut sources = Sources::default();
        let nth = |flag: &str, index: usize| format!("{flag} number {}", index + 1);
        for (index, literal) in self.from_literal.iter().enumerate() {
            sources
                .literal(literal)
                .with_context(|| nth("--from-literal", index))?;
        }
        for (index, variable) in self.from_env.iter().enumerate() {
            sources
                .variable(variable)
                .with_context(|| nth("--from-env", index))?;
        }
        for (index, source) in self.from_file.iter().enumerate() {
            let keyed = source.split_once('=').filter(|(key, _)| !key.contains('/'));
            let path = Path::new(keyed.map_or(source.as_str(), |(_, path)| path));
            mistaken::check_path(path).with_context(|| nth("--from-file", index))?;
            sources.path(keyed.map(|(key, _)| key), path)?;
        }
        for (index, path) in self.from_env_file.iter().enumerate() {
            mistaken::check_path(path).with_context(|| nth("--from-env-file", index))?;
            let dialect = if self.literal_env {
                Dialect::Literal
            } else {
                Dialect::Dotenv
            };
            sources.env_file(path, dialect)?;
        }
        for (flag, key, path) in [
            ("--cert", "tls.crt", &self.cert),
            ("--key", "tls.key", &self.key),
        ] {
            if let Some(path) = path {
                mistaken::check_path(path).context(flag)?;
                sources.file(key, path)?;
            }
        }
        if let (Some(server), Some(user)) = (&self.docker_server, &self.docker_username) {
            sources.add(".dockerconfigjson", self.docker_config(server, user)?)?;
        }
        Ok(sources)
    }

    fn docker_config(&self, server: &str, user: &str) -> Result<SecretValue> {
        let password = match self.docker_password.as_deref() {
            None | Some("-") => {
                let text = input::text(Path::new("-"), MAX_DATA_BYTES)?;
                text.strip_suffix('\n').unwrap_or(&text).to_owned()
            }
            Some(password) => password.to_owned(),
        };
        if server.is_empty() || user.is_empty() || password.is_empty() {
            bail!(Invalid::new(
                "the registry's server, user or password is empty"
            ));
        }
        let auth = SecretValue::from(format!("{user}:{password}")).encode();
        let mut entry = json!({"username": user, "password": password, "auth": auth});
        if let Some(email) = &self.docker_email {
            entry["email"] = email.as_str().into();
        }
        Ok(json!({"auths": {server: entry}}).to_string().into())
    }
}

impl Sources {
    fn add(&mut self, key: &str, value: SecretValue) -> Result<(), Invalid> {
        check_key(key)?;
        match self.values.insert(key.to_owned(), value) {
            Some(_) => Err(Invalid::new(format!("the key {key} is given twice")).hint("keep one")),
            None => Ok(()),
        }
    }

    fn literal(&mut self, literal: &OsString) -> Result<(), Invalid> {
        let bytes = literal.as_encoded_bytes();
        let Some(equals) = bytes.iter().position(|byte| *byte == b'=') else {
            return Err(Invalid::new("it has no '='").hint("write KEY=VALUE"));
        };
        self.add(
            &String::from_utf8_lossy(&bytes[..equals]),
            bytes[equals + 1..].into(),
        )
    }

    fn variable(&mut self, source: &str) -> Result<(), Invalid> {
        let (key, name) = source.split_once('=').unwrap_or((source, source));
        let Some(value) = variable(name) else {
            let which = if mistaken::is_variable_name(name, source.contains('=')) {
                format!(" {name}")
            } else {
                String::new()
            };
            return Err(Invalid::new(format!("the variable{which} is not set"))
                .hint("give its name without '$', and export it"));
        };
        self.add(key, value)
    }

    fn path(&mut self, key: Option<&str>, path: &Path) -> Result<()> {
        match key {
            Some(_) if path.is_dir() => bail!(
                Invalid::new(format!(
                    "{} is a folder, and cannot have a key",
                    path.display()
                ))
                .hint("leave out KEY=, and each file's name is its key")
            ),
            Some(key) => self.file(key, path),
            None if input::is_stdin(path) => {
                bail!(Invalid::new("stdin needs a key").hint("write --from-file KEY=-"))
            }
            None if path.is_dir() => self.folder(path),
            None => self.file(
                &path.file_name().unwrap_or_default().to_string_lossy(),
                path,
            ),
        }
    }

    fn folder(&mut self, folder: &Path) -> Result<()> {
        let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let mut entries =
            entries.map_err(|error| Invalid::new(format!("{}: {error}", folder.display())))?;
        entries.sort_by_key(fs::DirEntry::file_name);
        let before = self.values.len();
        for entry in entries {
            let (path, name) = (entry.path(), entry.file_name());
            let key = name.to_string_lossy();
            let reason = match fs::metadata(&path) {
                Err(_) if path.is_symlink() => "it is a broken link",
                Ok(found) if found.is_dir() => "it is a folder",
                Ok(found) if !found.is_file() => "it is not a regular file",
                _ if check_key(&key).is_err() => "its name is not a valid key",
                _ => {
                    self.file(&key, &path)?;
                    continue;
                }
            };
            terminal::warn(format_args!("skipped {}: {reason}", path.display()));
        }
        if self.values.len() == before {
            bail!(Invalid::new(format!(
                "{} has no files to read",
                folder.display()
            )));
        }
        Ok(())
    }

    fn file(&mut self, key: &str, path: &Path) -> Result<()> {
        let content = self.read(path, MAX_DATA_BYTES)?;
        self.add(key, content).with_context(|| input::name(path))
    }

    fn read(&mut self, path: &Path, limit: usize) -> Result<SecretValue> {
        let content = SecretValue::from(input::bytes(path, limit)?);
        // `/dev/stdin` is a link to a regular file when the shell redirects one.
        let is_descriptor = ["/dev/stdin", "/dev/fd", "/proc"]
            .iter()
            .any(|root| path.starts_with(root));
        if !input::is_stdin(path) && path.is_file() && !is_descriptor {
            self.files.push(SourceFile {
                path: path.to_owned(),
                content: content.clone(),
            });
        }
        Ok(content)
    }

    fn env_file(&mut self, path: &Path, dialect: Dialect) -> Result<()> {
        let content = self.read(path, MAX_ENV_FILE_BYTES)?;
        let name = input::name(path);
        let departures = self
            .env_entries(content.expose(), dialect)
            .context(name.clone())?;
        for (departure, keys) in departures {
            let what = match departure {
                Departure::Quotes => "the quotes are",
                Departure::Comment => "the comment is",
                Departure::Spaces => "the spaces around it are",
            };
            terminal::warn(format_args!(
                "{name}: {what} not part of the value of {}; --literal-env reads as kubectl does",
                keys.join(", ")
            ));
        }
        Ok(())
    }

    /// Adds the file's entries, and returns the keys that kubectl would have read otherwise.
    fn env_entries(
        &mut self,
        content: &[u8],
        dialect: Dialect,
    ) -> Result<BTreeMap<Departure, Vec<String>>, Invalid> {
        let entries = env_file::parse(&text::decode(content)?, dialect)?;
        if entries.is_empty() {
            return Err(Invalid::new("it has no KEY=VALUE lines"));
        }
        let mut departures: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for entry in entries {
            let value = entry
                .value
                .or_else(|| variable(&entry.key))
                .ok_or_else(|| {
                    Invalid::new("the line has no '=', and no variable of that name is set")
                        .at(entry.place)
                        .hint("write KEY=VALUE, or export the variable")
                })?;
            self.add(&entry.key, value)
                .map_err(|error| error.at(entry.place))?;
            if let Some(departure) = entry.departure {
                departures.entry(departure).or_default().push(entry.key);
            }
        }
        Ok(departures)
    }
}

fn variable(name: &str) -> Option<SecretValue> {
    env::var_os(name).map(|value| value.into_encoded_bytes().into())
}
