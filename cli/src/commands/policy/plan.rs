//! `nodestamp policy plan`, and the survey that `policy sync` starts with too.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::Args;
use jiff::Timestamp;
use nodestamp_shared::fleet::status::DEFAULT_NAMESPACE;
use nodestamp_shared::{
    fleet::forecast::{Forecast, Forecaster},
    model::untyped,
};
use nodestamp_shared::{input::invalid::Invalid, policy::Policy, secrets::rules};
use serde::Serialize;
use serde_json::Value;

use super::outline::{Detail, Outline};
use super::pods::{self, Upheaval};
use super::source::{self, Source, name_of};
use super::{daemon_sets, holds, objects, read_policy};
use crate::cluster::install::{self, Install};
use crate::cluster::rollout::History;
use crate::cluster::{Cluster, ConnectionArgs, Filter};
use crate::console::exit::Exit;
use crate::console::terminal;
use crate::report::OutputArg;
use nodestamp_shared::fleet::{DaemonSets, report::HoldReport};

/// Show what a policy would do to the existing nodes and Secrets; changes nothing
///
/// It shows the changes by rule and by node, the pods that they evict, and whether the server would
/// hold them.
#[derive(Args)]
#[command(after_help = "Examples:
  nodestamp policy plan -f policy.yaml
  kubectl get nodes,pods,daemonsets,pdb -A -o json > cluster.json
  nodestamp policy plan -f policy.yaml --objects cluster.json --full")]
pub struct PlanArgs {
    /// The policy, in place of the stored one
    #[arg(short, long = "filename", value_name = "FILE")]
    file: Option<PathBuf>,
    /// The output of `kubectl get -o json` or `-o yaml`, in place of the cluster; may be repeated
    #[arg(long, value_name = "FILE", requires = "file")]
    objects: Vec<PathBuf>,
    /// Give each object its own lines and leave nothing out, as suits a diff
    #[arg(long)]
    full: bool,
    /// Exit 3 if something would change
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    pub output: OutputArg,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    changed: bool,
    paused: bool,
    /// False if pods may be evicted that could not be looked at.
    evictions_known: bool,
    /// What the server holds, or would.
    holds: &'a [HoldReport],
    #[serde(flatten)]
    forecast: &'a Forecast,
}

pub async fn run(args: &PlanArgs, connection: &ConnectionArgs) -> Result<Exit> {
    let given = args.file.as_deref().map(read_policy).transpose()?;
    match given {
        Some(policy) if !args.objects.is_empty() => {
            let mut objects = Vec::new();
            for path in &args.objects {
                objects.extend(objects::read(path)?);
            }
            source::check_unique(&objects)?;
            let source = Source::Files(&objects);
            if !source.knows("Node") && !source.knows("Secret") {
                bail!(
                    Invalid::new("there is no node and no Secret among the objects")
                        .hint("save them with `kubectl get nodes,pods,daemonsets,pdb -A -o json`")
                );
            }
            let namespace = connection.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
            show(
                args,
                Arc::new(policy),
                History::default(),
                source,
                &install::default_exclusions(namespace),
            )
            .await
        }
        given => {
            let cluster = Cluster::connect(connection)?;
            let install = Install::find(&cluster, connection).await?;
            let policy = match given {
                Some(policy) => policy,
                None => install.policy().await?,
            };
            let excluded = install.excluded_namespaces();
            let history = install.history().await?;
            show(
                args,
                Arc::new(policy),
                history,
                Source::Cluster(&cluster),
                &excluded,
            )
            .await
        }
    }
}

async fn show(
    args: &PlanArgs,
    policy: Arc<Policy>,
    history: History,
    source: Source<'_>,
    excluded: &[String],
) -> Result<Exit> {
    let policy = &policy;
    let survey = Survey::take(policy, source, excluded).await?;
    let holds = holds::foresee(policy, &survey, history, source).await?;
    let Survey {
        mut forecast,
        nodes,
        ..
    } = survey;
    if let Some(holds) = &holds {
        forecast.held = !holds.is_empty();
    }
    let holds = holds.unwrap_or_default();
    let evictions_known = add_evictions(&mut forecast, &nodes, source).await;
    let document = Document {
        changed: forecast.changes_anything(),
        paused: policy.is_paused(),
        evictions_known,
        holds: &holds,
        forecast: &forecast,
    };
    args.output.print(&document, || {
        let detail = if args.full {
            Detail::Full
        } else {
            Detail::Brief
        };
        for line in Outline::of(&forecast, policy, detail).with_verdict(evictions_known, &holds) {
            terminal::diff_line(line);
        }
    });
    Ok(match args.exit_code && document.changed {
        true => Exit::Changed,
        false => Exit::Done,
    })
}

/// Returns whether they are complete. `nodes` is sorted by name.
async fn add_evictions(forecast: &mut Forecast, nodes: &[Value], source: Source<'_>) -> bool {
    let changing = forecast
        .nodes
        .iter()
        .filter(|entry| !entry.changes.is_empty());
    let upheavals: Vec<_> = changing
        .filter_map(|entry| {
            let at = nodes
                .binary_search_by_key(&entry.name.as_str(), name_of)
                .ok()?;
            Some(Upheaval::of(&nodes[at], &entry.changes))
        })
        .collect();
    if !source.knows("Pod") && upheavals.iter().any(Upheaval::may_evict) {
        terminal::warn("there is no pod among the objects, so evictions are not shown");
        return false;
    }
    match pods::evictions(source, &upheavals).await {
        Ok(mut by_node) => {
            for entry in &mut forecast.nodes {
                entry.evictions = by_node.remove(&entry.name).unwrap_or_default();
            }
            true
        }
        Err(error) => {
            terminal::warn(format_args!("cannot tell which pods are evicted: {error}"));
            false
        }
    }
}

/// A forecast without its evictions, and the objects that it was made from.
pub struct Survey {
    pub forecast: Forecast,
    pub daemon_sets: DaemonSets,
    pub nodes: Vec<Value>,
    /// Only those whose metadata would change.
    pub secrets: Vec<Value>,
}

impl Survey {
    pub async fn take(policy: &Policy, source: Source<'_>, excluded: &[String]) -> Result<Self> {
        let mut forecaster = Forecaster::new(policy);
        let nodes = source.nodes().await?;
        let daemon_sets = daemon_sets::read(source, policy).await;
        for object in &nodes {
            let (node, annotations) = (source::node(object)?, untyped::annotations_of(object));
            daemon_sets.with_facts(&node, Timestamp::now(), |facts| {
                if let Some(entry) = forecaster.node(&node, &annotations, facts) {
                    entry.problems.extend(daemon_sets::problems(
                        &daemon_sets,
                        &node,
                        &entry.changes,
                        &entry.gates,
                    ));
                }
            });
        }
        let mut secrets = Vec::new();
        // Without Secret rules, nobody needs the right to read Secrets.
        if policy.secret_rule_names().next().is_some() {
            let (now, mut unreadable) = (Timestamp::now(), Ok(()));
            let visit = |mut object: Value| {
                if source::namespace_of(&object).is_empty() {
                    object["metadata"]["namespace"] = "default".into();
                }
                match source::secret(&object) {
                    Ok(secret) if rules::is_exempt(&secret, excluded) => {}
                    Ok(secret) if forecaster.secret(&secret, now) => secrets.push(object),
                    Ok(_) => {}
                    Err(problem) => unreadable = Err(problem),
                }
            };
            let listed = source.for_each("Secret", Filter::default(), visit).await;
            listed.context("cannot list Secrets, for which the policy has rules")?;
            unreadable?;
        }
        Ok(Self {
            forecast: forecaster.finish(),
            daemon_sets,
            nodes,
            secrets,
        })
    }
}
