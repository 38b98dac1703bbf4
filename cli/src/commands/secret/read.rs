//! `nodestamp secret list` and `get`: the only code that prints a value.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use nodestamp_shared::input::invalid::{Invalid, suggest};
use nodestamp_shared::model::untyped;
use nodestamp_shared::secrets::value::SecretValue;
use serde_json::{Value, json};

use super::expiring;
use crate::cluster::{Cluster, ConnectionArgs, Kind, Target};
use crate::console::exit::{Exit, Refused};
use crate::console::terminal;
use crate::flags::{Format, parse_name};
use crate::pipeline::not_found;
use crate::pipeline::select::{Found, SelectArgs, Selection};
use crate::report::{Item, Listing, Report, Status};

const CONCURRENCY: usize = 16;

/// List Secrets with their types, keys and sizes
#[derive(Args)]
#[command(after_help = "Examples:
  nodestamp secret list -A -l app=web
  nodestamp secret list -A --expiring 30d
  nodestamp secret list db-password --show-values")]
pub struct ListArgs {
    /// The Secrets; by default all in the namespace
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Only the Secrets whose labels match
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Skip a named Secret that does not exist
    #[arg(long)]
    ignore_not_found: bool,
    /// Only certificates that end within this time, such as 30d, the soonest first
    #[arg(long, value_name = "PERIOD", value_parser = expiring::parse_period, conflicts_with = "show_values")]
    expiring: Option<Duration>,
    /// Print the values too
    #[arg(long)]
    show_values: bool,
    /// How to print the list
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
}

pub async fn list(args: &ListArgs, connection: &ConnectionArgs) -> Result<Exit> {
    let select = SelectArgs {
        selector: args.selector.clone(),
        all: args.names.is_empty(),
        all_namespaces: args.all_namespaces,
        ignore_not_found: args.ignore_not_found,
    };
    let selection = Selection::of_type("secret", &args.names, &select)?;
    let cluster = Cluster::connect(connection)?;
    let mut items = Vec::new();
    for Found { target, object } in selection.read(&cluster, CONCURRENCY).await? {
        let mut item = Item::new(selection.title(&target), target, Status::Unchanged);
        let mut end = None;
        match object {
            Ok(Some(secret)) => {
                item.listing = Some(match args.expiring {
                    Some(period) => match expiring::certificates(&item.title, &secret, period) {
                        Some((soonest, listing)) => {
                            end = Some(soonest);
                            listing
                        }
                        None => continue,
                    },
                    None => keys(&secret, args.show_values),
                });
                item.title += &format!(" ({})", secret["type"].as_str().unwrap_or_default());
                item.object = Some(secret);
            }
            Ok(None) if selection.tolerates_absence() => continue,
            Ok(None) => item.error = Some(not_found(&item.target)),
            Err(error) => item.error = Some(Invalid::new(error.to_string())),
        }
        items.push((end, item));
    }
    if args.expiring.is_some() && items.is_empty() {
        terminal::note("no certificate ends within that time");
    }
    items.sort_by_key(|(end, _)| *end);
    let mut report = Report::read_only(args.output);
    items.into_iter().for_each(|(_, item)| report.add(item));
    Ok(report.finish())
}

fn keys(secret: &Value, show_values: bool) -> Listing {
    let (mut entries, mut lines) = (Vec::new(), Vec::new());
    for (key, base64) in untyped::map_of(&secret["data"]) {
        let value = SecretValue::decode(&base64).unwrap_or_else(|| "".into());
        let size = value.expose().len();
        let mut entry = json!({"key": key, "bytes": size});
        let mut line = format!("{key}: {}", terminal::count(size, "byte"));
        if show_values {
            match str::from_utf8(value.expose()) {
                Ok(text) => {
                    line += &format!(": {text}");
                    entry["value"] = text.into();
                }
                Err(_) => {
                    line += &format!(", in base64: {base64}");
                    entry["base64"] = base64.into();
                }
            }
        }
        entries.push(entry);
        lines.push(line);
    }
    Listing {
        field: "keys",
        value: entries.into(),
        lines,
    }
}

/// Print one value, byte for byte
#[derive(Args)]
#[command(after_help = "Examples:
  nodestamp secret get web-tls tls.crt > web.crt")]
pub struct GetArgs {
    /// The Secret
    #[arg(value_parser = parse_name)]
    name: String,
    /// The key of its data
    key: String,
}

pub async fn get(args: &GetArgs, connection: &ConnectionArgs) -> Result<Exit> {
    let cluster = Cluster::connect(connection)?;
    let target = Target::new(Kind::of("Secret"), cluster.namespace(), &args.name);
    let Some(secret) = cluster.get(&target).await? else {
        bail!("{target}: {}", not_found(&target));
    };
    let data = untyped::map_of(&secret["data"]);
    let Some(base64) = data.get(&args.key) else {
        let keys: Vec<&str> = data.keys().map(String::as_str).collect();
        let mut problem = Invalid::new(format!("{target} has no key {:?}", args.key));
        problem.hint = (!keys.is_empty()).then(|| suggest(&args.key, &keys));
        bail!(Refused(problem));
    };
    let value =
        SecretValue::decode(base64).context("the server sent a value that is not base64")?;
    terminal::verbatim(value.expose());
    Ok(Exit::Done)
}
