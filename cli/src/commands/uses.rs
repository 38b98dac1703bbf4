//! `nodestamp uses`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::{Args, Subcommand};
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::{key, taint::Removal};
use nodestamp_shared::workloads::{NodeKey, Owner, Pod, Reference, Resource, Volume};
use serde::Serialize;
use serde_json::{Value, value::RawValue};

use crate::cluster::install::Install;
use crate::cluster::{ApiError, Cluster, ConnectionArgs, Filter, Kind};
use crate::console::exit::Exit;
use crate::console::terminal;
use crate::pipeline::references::Search;
use crate::report::OutputArg;

/// The controllers whose templates are searched, and where each keeps its pod's spec.
const CONTROLLERS: [(&str, &str); 4] = [
    ("DaemonSet", "/spec/template/spec"),
    ("Deployment", "/spec/template/spec"),
    ("StatefulSet", "/spec/template/spec"),
    ("CronJob", "/spec/jobTemplate/spec/template/spec"),
];
/// How many objects of one kind the text shows.
const PER_KIND: usize = 50;

/// List what depends on a label or taint of nodes
#[derive(Subcommand)]
pub enum UsesCommand {
    /// List the rules, workloads, volumes and custom resources that select a node label
    #[command(after_help = "Examples:
  nodestamp uses label example.com/pool
  nodestamp uses label example.com/pool=gpu -o json")]
    Label {
        /// The label; with a value, what names only other values is left out
        #[arg(value_name = "KEY[=VALUE]")]
        label: String,
        #[command(flatten)]
        args: UsesArgs,
    },
    /// List the rules, workloads and custom resources that tolerate or set a taint
    #[command(after_help = "Examples:
  nodestamp uses taint dedicated")]
    Taint {
        /// The taint's key
        key: String,
        #[command(flatten)]
        args: UsesArgs,
    },
}

#[derive(Args)]
pub struct UsesArgs {
    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct Use {
    /// A rule is of the kind `Rule`.
    #[serde(flatten)]
    user: Owner,
    message: String,
}

#[derive(Serialize)]
struct Document {
    uses: Vec<Use>,
    /// False if something could not be searched.
    complete: bool,
}

impl UsesCommand {
    pub fn output(&self) -> &OutputArg {
        let (Self::Label { args, .. } | Self::Taint { args, .. }) = self;
        &args.output
    }

    fn key(&self) -> Result<NodeKey, Invalid> {
        match self {
            Self::Label { label, .. } => {
                let (name, value) = match label.split_once('=') {
                    Some((name, value)) => (name, Some(value)),
                    None => (label.as_str(), None),
                };
                key::check(name)?;
                value.map(key::check_value).transpose()?;
                Ok(NodeKey::Label {
                    key: name.to_owned(),
                    value: value.map(str::to_owned),
                })
            }
            // A whole taint, as pasted from `taint --list`, stands for its key.
            Self::Taint { key, .. } => Ok(NodeKey::Taint {
                key: key.parse::<Removal>()?.key,
            }),
        }
    }

    pub async fn run(&self, connection: &ConnectionArgs) -> Result<Exit> {
        let key = self.key()?;
        let cluster = Cluster::connect(connection)?;
        let mut finder = Finder {
            cluster: &cluster,
            key: &key,
            found: BTreeMap::new(),
            gaps: Vec::new(),
        };
        let mut uses = finder.rules().await?;
        finder.workloads().await;
        finder.volumes().await;
        finder.other_objects().await;
        uses.extend(finder.found.into_iter().map(|(user, references)| Use {
            user,
            message: Vec::from_iter(references).join("; "),
        }));
        finder.gaps.iter().for_each(terminal::warn);
        let document = Document {
            uses,
            complete: finder.gaps.is_empty(),
        };
        self.output().print(&document, || print(&document, &key));
        Ok(match document.complete {
            true => Exit::Done,
            false => Exit::Failed,
        })
    }
}

fn print(document: &Document, key: &NodeKey) {
    for same in document.uses.chunk_by(|a, b| a.user.kind == b.user.kind) {
        for Use { user, message } in same.iter().take(PER_KIND) {
            terminal::line(terminal::PLAIN, format_args!("{user}: {message}"));
        }
        if let Some(more @ 1..) = same.len().checked_sub(PER_KIND) {
            let line = format_args!("and {more} more of this kind; -o json lists them");
            terminal::line(terminal::PLAIN, line);
        }
    }
    if document.uses.is_empty() && document.complete {
        terminal::note(format_args!("nothing uses {key}"));
    }
}

struct Finder<'a> {
    cluster: &'a Cluster,
    key: &'a NodeKey,
    found: BTreeMap<Owner, BTreeSet<String>>,
    /// What could not be searched.
    gaps: Vec<String>,
}

impl Finder<'_> {
    /// Fails only if the cluster cannot be reached at all.
    async fn rules(&mut self) -> Result<Vec<Use>> {
        let policy = match Install::live_policy(self.cluster).await {
            Ok(policy) => policy,
            Err(error)
                if error
                    .downcast_ref()
                    .is_some_and(|it| self.cluster.is_down(it)) =>
            {
                return Err(error);
            }
            Err(error) => {
                self.gaps
                    .push(format!("cannot search the policy: {error:#}"));
                None
            }
        };
        let uses = policy.iter().flat_map(|policy| match self.key {
            NodeKey::Label { key, value } => policy.uses_of_label(key, value.as_deref()),
            taint => policy.uses_of_taint(taint.key()),
        });
        let rule = |(name, message)| Use {
            user: Owner::new("Rule", "", name),
            message,
        };
        Ok(uses.map(rule).collect())
    }

    /// Templates, and pods too: they may be older than their template, or have been given more.
    async fn workloads(&mut self) {
        let key = self.key;
        for (kind, pointer) in CONTROLLERS {
            self.search(kind, |json| {
                let object: Value = serde_json::from_str(json)?;
                let spec = object.pointer(pointer).unwrap_or(&Value::Null);
                Ok((Owner::of(kind, &object), key.references_in_pod_spec(spec)))
            })
            .await;
        }
        self.search(Resource::PODS.kind, |json| {
            let (pod, object): (Pod, Value) =
                (serde_json::from_str(json)?, serde_json::from_str(json)?);
            let references = match pod.finished {
                true => Vec::new(),
                false => key.references_in_pod_spec(&object["spec"]),
            };
            Ok(((*pod.owner).clone(), references))
        })
        .await;
    }

    async fn volumes(&mut self) {
        let (key, kind) = (self.key, Resource::VOLUMES.kind);
        if matches!(key, NodeKey::Label { .. }) {
            self.search(kind, |json| {
                let volume: Volume = serde_json::from_str(json)?;
                let owner = Owner::of(kind, &serde_json::from_str(json)?);
                Ok((owner, key.references_in_volume(&volume)))
            })
            .await;
        }
    }

    async fn other_objects(&mut self) {
        let search = Search::new(std::slice::from_ref(self.key));
        self.gaps
            .extend(search.in_cluster(self.cluster).await.err());
        for mention in search.finish() {
            let references = self.found.entry(mention.object).or_default();
            references.insert(mention.reference.to_string());
        }
    }

    /// Has `look` search each object of a kind that may refer to the key.
    async fn search(
        &mut self,
        kind: &'static str,
        look: impl Fn(&str) -> serde_json::Result<(Owner, Vec<Reference>)>,
    ) {
        let visit = |object: &RawValue| {
            if self.key.may_be_in(object.get()) {
                let (owner, references) = look(object.get())?;
                for reference in references {
                    let known = self.found.entry(owner.clone()).or_default();
                    known.insert(reference.to_string());
                }
            }
            Ok(())
        };
        let kind = Kind::of(kind);
        let listed: Result<_, ApiError> = self
            .cluster
            .for_each_raw(&kind, Filter::default(), visit)
            .await;
        if let Err(error) = listed {
            self.gaps
                .push(format!("cannot list {}: {error}", kind.plural));
        }
    }
}
