//! One row of the table, and running it through both programs.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use nodestamp_tests::pki::Pair;
use nodestamp_tests::{Cluster, Output, Run, paths, scratch_dir};
use serde_json::{Value, json};

use super::relays::Visits;
use crate::stage::admin;

/// A service account with no rights.
pub struct Account {
    pub user: String,
    pub token: String,
}

impl Account {
    fn create(name: &str) -> Self {
        let namespace = admin().new_namespace("kubeconfig");
        let account = json!({"metadata": {"name": name}});
        admin()
            .create(&paths::serviceaccounts(&namespace), &account)
            .succeeds();
        Self {
            user: format!("system:serviceaccount:{namespace}:{name}"),
            token: Cluster::shared().token(&namespace, name),
        }
    }
}

/// The user of a row that does not name another.
pub static ANN: LazyLock<Account> = LazyLock::new(|| Account::create("ann"));
pub static BOB: LazyLock<Account> = LazyLock::new(|| Account::create("bob"));
/// The client certificate of the user `carol`.
pub static CAROL: LazyLock<Pair> = LazyLock::new(|| Cluster::shared().ca().client("carol", &[]));

pub fn base64(text: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(text)
}

/// The fields of a user with this certificate.
pub fn certificate_of(pair: &Pair) -> Value {
    json!({"client-certificate-data": base64(&pair.cert), "client-key-data": base64(&pair.key)})
}

#[derive(Clone, Copy, Debug)]
pub enum Program {
    Kubectl,
    Nodestamp,
}

pub const PROGRAMS: [Program; 2] = [Program::Kubectl, Program::Nodestamp];

/// The kubeconfig `config`, the files beside it, flags and variables, and what must come of them.
pub struct Row {
    name: String,
    config: Value,
    files: Vec<(String, Vec<u8>)>,
    flags: Vec<String>,
    variables: Vec<(String, String)>,
    /// The user and the namespace, or else a part of nodestamp's error.
    outcome: Result<(String, String), String>,
    visits: BTreeSet<String>,
}

/// A working kubeconfig, in which the context, the cluster and the user are named `it`.
pub fn row(name: &str) -> Row {
    let authority = base64(Cluster::shared().ca().pem());
    let cluster = json!({"server": admin().url(), "certificate-authority-data": authority});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": {"token": ANN.token}}],
    });
    Row {
        name: name.into(),
        config,
        files: Vec::new(),
        flags: Vec::new(),
        variables: Vec::new(),
        outcome: Ok((ANN.user.clone(), "default".into())),
        visits: BTreeSet::new(),
    }
}

impl Row {
    pub fn edit(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        edit(&mut self.config);
        self
    }

    /// Merges `fields` into the cluster. A null removes one.
    pub fn cluster(self, fields: Value) -> Self {
        self.edit(|config| json_patch::merge(&mut config["clusters"][0]["cluster"], &fields))
    }

    pub fn context(self, fields: Value) -> Self {
        self.edit(|config| json_patch::merge(&mut config["contexts"][0]["context"], &fields))
    }

    /// Replaces the user.
    pub fn user(self, user: Value) -> Self {
        self.edit(|config| config["users"][0]["user"] = user)
    }

    pub fn and_user(self, fields: Value) -> Self {
        self.edit(|config| json_patch::merge(&mut config["users"][0]["user"], &fields))
    }

    /// Adds an entry to `contexts`, `clusters` or `users`.
    pub fn entry(self, list: &str, entry: Value) -> Self {
        self.edit(|config| config[list].as_array_mut().unwrap().push(entry))
    }

    /// An executable file in the kubeconfig's folder.
    pub fn file(mut self, name: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.into(), content.into()));
        self
    }

    /// Saves the kubeconfig as `save` makes it from YAML, in place of JSON.
    pub fn saved<T: Into<Vec<u8>>>(self, save: impl FnOnce(String) -> T) -> Self {
        let content = save(serde_saphyr::to_string(&self.config).unwrap());
        self.file("config", content)
    }

    /// Split at spaces. Here and in variables, `$DIR` is the kubeconfig's folder.
    pub fn flags(mut self, flags: &str) -> Self {
        self.flags
            .extend(flags.split_whitespace().map(String::from));
        self
    }

    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub fn runs_as(mut self, user: &str) -> Self {
        self.outcome.as_mut().unwrap().0 = user.into();
        self
    }

    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.outcome.as_mut().unwrap().1 = namespace.into();
        self
    }

    pub fn fails(mut self, cause: &str) -> Self {
        self.outcome = Err(cause.into());
        self
    }

    /// What a proxy must note in its [`Visits`]. Without this, none may note anything.
    pub fn visits(mut self, visit: String) -> Self {
        self.visits.insert(visit);
        self
    }

    /// Writes the files into a new folder.
    pub fn write(&self) -> PathBuf {
        let folder = scratch_dir("kubeconfig");
        fs::write(folder.join("config"), self.config.to_string()).unwrap();
        for (name, content) in &self.files {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, content).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
        }
        folder
    }

    /// Asks for what the user has no right to, because the refusal names the user and the namespace.
    pub fn command(&self, program: Program, folder: &Path) -> Run {
        let run = match program {
            Program::Kubectl => {
                Run::kubectl().args(["create", "configmap", "ghost", "--dry-run=server"])
            }
            Program::Nodestamp => Run::nodestamp().args(["label", "configmap", "ghost", "a=1"]),
        };
        let fill = |text: &String| text.replace("$DIR", folder.to_str().unwrap());
        let run = run
            .env("KUBECONFIG", folder.join("config"))
            .args(self.flags.iter().map(fill));
        self.variables
            .iter()
            .fold(run, |run, (name, value)| run.env(name, fill(value)))
    }

    /// What is wrong with the way that `program` ended, if anything.
    pub fn judge(&self, program: Program, output: &Output) -> Option<String> {
        let between = |start: &str| {
            Some(
                output
                    .stderr
                    .split_once(start)?
                    .1
                    .split('"')
                    .next()?
                    .to_owned(),
            )
        };
        let seen = between("User \"").zip(between(
            "\"configmaps\" in API group \"\" in the namespace \"",
        ));
        let is_right = match (&self.outcome, program) {
            (Ok(wanted), _) => seen.as_ref() == Some(wanted),
            (Err(_), Program::Kubectl) => seen.is_none() && output.code == 1,
            (Err(cause), Program::Nodestamp) => seen.is_none() && output.stderr.contains(cause),
        };
        // Every JWT, PEM block and base64 of a PEM block starts with one of these.
        let leaks = ["eyJ", "-----BEGIN", "LS0tLS1", "hunter2"]
            .iter()
            .any(|it| output.stderr.contains(it));
        let leaks = leaks && matches!(program, Program::Nodestamp);
        (!is_right || leaks).then(|| {
            format!(
                "{}: wanted {:?} of {program:?}, got {output:?}",
                self.name, self.outcome
            )
        })
    }

    /// Runs one program on the files in `folder`, and panics unless it ends as the row says.
    #[track_caller]
    pub fn check(&self, program: Program, folder: &Path) -> Output {
        let output = self.command(program, folder).output();
        assert_eq!(self.judge(program, &output), None);
        output
    }
}

#[track_caller]
pub fn agree(rows: impl IntoIterator<Item = Row>) {
    agree_on_proxies(&Visits::default(), rows);
}

#[track_caller]
pub fn agree_on_proxies(visits: &Visits, rows: impl IntoIterator<Item = Row>) {
    let mut faults = Vec::new();
    for row in rows {
        for program in PROGRAMS {
            faults.extend(row.judge(program, &row.command(program, &row.write()).output()));
            let seen = visits.take();
            if seen != row.visits {
                faults.push(format!(
                    "{}: wanted {:?} of {program:?}, got {seen:?}",
                    row.name, row.visits
                ));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
