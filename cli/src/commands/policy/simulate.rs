//! `nodestamp policy simulate`: one request through `/mutate` and `/validate`, with no cluster.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use clap::Args;
use jiff::Timestamp;
use json_patch::PatchOperation;
use nodestamp_shared::fleet::status::DEFAULT_NAMESPACE;
use nodestamp_shared::secrets::rules;
use nodestamp_shared::{
    admission::{Context, Review},
    secrets::redact,
};
use nodestamp_shared::{
    input::invalid::Invalid,
    model::{plan::Change, untyped::is_core},
    policy::Policy,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::objects;
use super::source::{self, name_of, namespace_of};
use crate::cluster::ConnectionArgs;
use crate::console::exit::Exit;
use crate::{
    cluster::install,
    console::{input, terminal},
};
use crate::{
    flags::{Format, parse_time},
    report::{print_json, print_json_line, print_yaml},
};

/// Show what admission would make of one write of a node or a Secret; needs no cluster
///
/// --object alone is a creation, with --old an update, and --old alone a deletion. --as and
/// --as-group say who writes; system:node:NAME is a kubelet. It exits 1 if the write is denied.
#[derive(Args)]
#[command(after_help = "Examples:
  nodestamp policy simulate -f policy.yaml --object node.yaml --as system:node:gpu-1
  nodestamp policy simulate -f policy.yaml --old node.yaml --object edited.yaml --as dana
  nodestamp policy simulate -f policy.yaml --old secret.yaml --as dana --as-group app-team")]
pub struct SimulateArgs {
    /// The policy
    #[arg(short, long = "filename", value_name = "FILE")]
    file: PathBuf,
    /// The node or Secret as it is sent
    #[arg(long, value_name = "FILE", required_unless_present = "old")]
    object: Option<PathBuf>,
    /// The same object as it is stored
    #[arg(long, value_name = "FILE")]
    old: Option<PathBuf>,
    /// Write through this subresource
    #[arg(long, value_name = "NAME", value_parser = ["status"], requires_all = ["old", "object"])]
    subresource: Option<String>,
    /// The time of the write, for rules with `active`; by default now
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
}

#[derive(Default, Serialize)]
struct Outcome {
    operation: &'static str,
    allowed: bool,
    changes: Vec<Change>,
    patch: Vec<PatchOperation>,
    warnings: Vec<String>,
    denials: Vec<String>,
    /// As it would be stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    object: Option<Value>,
}

pub fn run(args: &SimulateArgs, connection: &ConnectionArgs) -> Result<Exit> {
    let policy = super::read_policy(&args.file)?;
    let read = |path: &Option<PathBuf>| {
        path.as_deref()
            .map(|path| one(path, connection))
            .transpose()
    };
    let (old, new) = (read(&args.old)?, read(&args.object)?);
    if let Some((old, new)) = old.as_ref().zip(new.as_ref())
        && title(old) != title(new)
    {
        let problem = format!("--old is {}, and --object is {}", title(old), title(new));
        bail!(Invalid::new(problem).hint("an update keeps the kind, the name and the namespace"));
    }
    let subject = new.as_ref().or(old.as_ref()).context("no object given")?;
    let (title, is_secret) = (title(subject), is_core(subject, "Secret"));
    if is_secret && args.subresource.is_some() {
        bail!(Invalid::new("a Secret has no subresource").hint("leave out --subresource"));
    }
    let excluded = install::default_exclusions(DEFAULT_NAMESPACE);
    let exempt = is_secret && rules::is_exempt(&source::secret(subject)?, &excluded);
    if exempt {
        terminal::note("the chart keeps this Secret from the webhook, so no rule applies");
    }
    let request = json!({
        "uid": "simulated",
        "kind": {"kind": subject["kind"]},
        "subResource": args.subresource,
        "userInfo": user(connection),
        "object": new,
        "oldObject": old,
    });
    let mut outcome = admit(
        (!exempt).then_some(&policy),
        request,
        args.at.unwrap_or_else(Timestamp::now),
    )?;
    if is_secret {
        redact::redact_patch(&mut outcome.patch);
        outcome.object.iter_mut().for_each(redact::redact_object);
    }
    print(&outcome, &title, args.output);
    Ok(if outcome.allowed {
        Exit::Done
    } else {
        Exit::Failed
    })
}

/// The file's one node or Secret.
fn one(path: &Path, connection: &ConnectionArgs) -> Result<Value> {
    let mut objects = objects::read(path)?;
    objects.retain(|object| is_core(object, "Node") || is_core(object, "Secret"));
    let found = objects.len();
    let Some(mut object) = objects.pop().filter(|_| found == 1) else {
        let problem = format!("{}: it has {found} nodes and Secrets", input::name(path));
        bail!(Invalid::new(problem).hint("give exactly one; `policy plan --objects` takes many"));
    };
    if is_core(&object, "Secret") && namespace_of(&object).is_empty() {
        let namespace = connection.namespace.as_deref().unwrap_or("default");
        object["metadata"]["namespace"] = namespace.into();
    }
    Ok(object)
}

fn title(object: &Value) -> String {
    let name = object["metadata"]["generateName"]
        .as_str()
        .filter(|_| name_of(object).is_empty());
    let name = name.unwrap_or(name_of(object));
    match is_core(object, "Secret") {
        true => format!("secret/{name} -n {}", namespace_of(object)),
        false => format!("node/{name}"),
    }
}

/// The user, with the groups that follow from the name.
fn user(connection: &ConnectionArgs) -> Value {
    let name = connection.as_user.as_deref().unwrap_or("someone");
    let mut groups = connection.as_group.clone();
    groups.push("system:authenticated".into());
    match name.split(':').collect::<Vec<_>>()[..] {
        ["system", "node", _] => groups.push("system:nodes".into()),
        ["system", "serviceaccount", namespace, _] => {
            groups.push("system:serviceaccounts".into());
            groups.push(format!("system:serviceaccounts:{namespace}"));
        }
        _ => {}
    }
    json!({"username": name, "groups": groups})
}

/// As the API server does it: mutate, apply the patch, then validate the result.
fn admit(policy: Option<&Policy>, mut request: Value, now: Timestamp) -> Result<Outcome> {
    let operation = match (&request["oldObject"], &request["object"]) {
        (Value::Null, _) => "CREATE",
        (_, Value::Null) => "DELETE",
        _ => "UPDATE",
    };
    request["operation"] = operation.into();
    let mut review = json!({"apiVersion": "admission.k8s.io/v1", "request": request});
    let context = Context {
        policy,
        server: None,
        config_map: None,
        now,
    };
    let mutated = Review::parse(review.to_string().as_bytes())?.mutate(&context);
    json_patch::patch(&mut review["request"]["object"], &mutated.plan.patch)?;
    let validated = Review::parse(review.to_string().as_bytes())?.validate(&context);
    let (allowed, object) = (
        validated.denials.is_empty(),
        review["request"]["object"].take(),
    );
    let warnings = [mutated.shown_warnings(), validated.shown_warnings()].concat();
    let plan = mutated.plan.without_bookkeeping();
    Ok(Outcome {
        operation,
        allowed,
        changes: plan.changes,
        patch: plan.patch,
        warnings,
        denials: validated.denials,
        object: Some(object).filter(|object| allowed && !object.is_null()),
    })
}

fn print(outcome: &Outcome, title: &str, format: Format) {
    match format {
        Format::Json => return print_json(outcome),
        Format::Yaml => return print_yaml(outcome),
        _ => outcome.warnings.iter().for_each(terminal::warn),
    }
    let denials = outcome.denials.iter();
    match format {
        Format::Text => {
            let verdict = match (outcome.allowed, outcome.patch.is_empty()) {
                (false, _) => "denied",
                (true, true) => "allowed",
                (true, false) => "allowed, with changes",
            };
            let operation = outcome.operation.to_lowercase();
            terminal::line(
                terminal::BOLD,
                format_args!("{operation} {title}: {verdict}"),
            );
            for change in outcome.changes.iter().filter(|_| outcome.allowed) {
                let rule = change.rule.as_ref().map(|rule| format!(" (rule {rule})"));
                terminal::diff_line(format_args!("  {change}{}", rule.unwrap_or_default()));
            }
            denials.for_each(|denial| terminal::diff_line(format_args!("  ! {denial}")));
        }
        _ if !outcome.allowed => denials.for_each(|why| terminal::error(&Invalid::new(why))),
        Format::Patch => print_json_line(&outcome.patch),
        _ => terminal::line(terminal::PLAIN, title.split(' ').next().unwrap_or(title)),
    }
}
