//! `nodestamp secret copy`.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args};
use futures::{StreamExt, stream};
use nodestamp_shared::edits::secret::SecretEdit;
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::untyped;
use nodestamp_shared::secrets::value::SecretValue;

use super::store::{Store, StoreArgs};
use crate::cluster::{ConnectionArgs, Kind, Target};
use crate::console::exit::{Exit, Refused};
use crate::console::terminal;
use crate::flags::parse_name;
use crate::pipeline::select::{Found, SelectArgs, Selection};
use crate::pipeline::{Pipeline, not_found};

/// Give other namespaces a Secret of the same name, type and data
///
/// A copy loses any key that the original lacks. Labels and annotations are not copied, since they say
/// who owns the original.
#[derive(Args)]
#[command(group(ArgGroup::new("destination").required(true)), after_help = "Examples:
  nodestamp secret copy db-password --to shop
  nodestamp secret copy db-password --to-selector team=shop --restart")]
pub struct CopyArgs {
    /// The Secret
    #[arg(value_parser = parse_name)]
    name: String,
    /// The namespaces to copy it to
    #[arg(long, value_name = "NS", num_args = 1.., value_delimiter = ',', value_parser = parse_name, group = "destination")]
    to: Vec<String>,
    /// Copy it to each namespace whose labels match
    #[arg(long, value_name = "SELECTOR", group = "destination")]
    to_selector: Option<String>,
    #[command(flatten)]
    pub store: StoreArgs,
}

pub async fn run(args: &CopyArgs, connection: &ConnectionArgs) -> Result<Exit> {
    let matching = args.to_selector.as_ref().map(|selector| {
        let select = SelectArgs {
            selector: Some(selector.clone()),
            ..SelectArgs::default()
        };
        Selection::of_type("namespace", &[], &select).map_err(|problem| Invalid {
            hint: Some("give a label of the namespaces, such as team=shop".into()),
            ..problem
        })
    });
    let matching = matching.transpose().context("--to-selector")?;
    let pipeline = Pipeline::connect(connection, &args.store.write)?;
    let (cluster, kind) = (&pipeline.cluster, Rc::new(Kind::of("Secret")));
    let original = Target::new(kind.clone(), cluster.namespace(), &args.name);
    let Some(secret) = cluster.get(&original).await? else {
        bail!("{original}: {}", not_found(&original));
    };
    if secret["type"] == "kubernetes.io/service-account-token" {
        let problem = Invalid::new(format!(
            "{original} is a service account's token, which Kubernetes deletes in any other namespace"
        ));
        bail!(Refused(problem.hint("store its token with secret apply")));
    }
    let decode = |(key, base64): (String, String)| Some((key, SecretValue::decode(&base64)?));
    let data = untyped::map_of(&secret["data"]).into_iter().map(decode);
    let edit = SecretEdit {
        set: (data.collect::<Option<_>>()).context("the server sent a value that is not base64")?,
        replace: true,
        secret_type: secret["type"].as_str().map(str::to_owned),
        ..SecretEdit::default()
    };
    let store = Store::of_copies(&args.store, edit)?;

    let mut namespaces: BTreeSet<_> = args.to.iter().cloned().collect();
    if let Some(matching) = matching {
        let found = matching.read(cluster, 1).await?;
        let has_match = !found.is_empty();
        for Found { target, object } in found {
            let is_going = object?.is_some_and(|it| it["status"]["phase"] == "Terminating");
            if !is_going && target.name != cluster.namespace() {
                namespaces.insert(target.name);
            }
        }
        if has_match && namespaces.is_empty() {
            terminal::note("no namespace matches but the original's, or ones being deleted");
        }
    }
    let selection = Selection::all("secret");
    let read = async |namespace: &String| {
        let target = Target::new(kind.clone(), namespace, &args.name);
        let object = selection.read_one(cluster, &target).await;
        Found { target, object }
    };
    let found = stream::iter(namespaces.iter().map(read)).buffered(pipeline.concurrency());
    let report = store
        .run(&pipeline, &selection, found.collect().await)
        .await;
    Ok(report.finish())
}
