//! `nodestamp secret apply`.

use anyhow::{Context, Result, bail};
use clap::Args;
use jiff::Timestamp;
use nodestamp_shared::edits::edit::MapEdit;
use nodestamp_shared::edits::secret::SecretEdit;
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::key;
use nodestamp_shared::secrets::check::has_trailing_newline;
use nodestamp_shared::secrets::limits::{DOCKER_TYPE, TLS_TYPE, check_key};
use nodestamp_shared::secrets::tls;
use serde_json::Value;

use super::generate::GenerateArgs;
use super::sources::{SourceArgs, Sources};
use super::store::{Store, StoreArgs};
use crate::cluster::ConnectionArgs;
use crate::console::exit::Exit;
use crate::console::terminal;
use crate::pipeline::Pipeline;
use crate::pipeline::select::Selection;

/// Create a Secret, or update it with the smallest patch
///
/// The given keys are merged into the Secret, and its labels and annotations stay. Values are stored
/// byte for byte, and only in its data.
#[derive(Args)]
#[command(after_help = "Examples:
  nodestamp secret apply db --from-env password=DB_PASSWORD --from-literal user=shop
  nodestamp secret apply db --rotate password --restart --wait
  nodestamp secret apply app --from-env-file .env --replace
  nodestamp secret apply web-tls --cert web.crt --key web.key
  nodestamp secret apply pull --docker-server registry.example.com --docker-username ci --docker-password-stdin")]
pub struct ApplyArgs {
    /// The Secret
    name: String,
    #[command(flatten)]
    sources: SourceArgs,
    #[command(flatten)]
    generate: GenerateArgs,
    /// Remove this key; may be repeated
    #[arg(long, value_name = "KEY")]
    remove: Vec<String>,
    /// The Secret's type; by default the one it has, or Opaque
    #[arg(long = "type", value_name = "TYPE")]
    secret_type: Option<String>,
    /// Set a label, or with KEY- remove one; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Set an annotation, or with KEY- remove one; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    annotation: Vec<String>,
    /// Make the given keys the Secret's only keys
    #[arg(long)]
    replace: bool,
    /// Delete the files that were read, once the Secret holds them
    #[arg(long)]
    delete_source_files: bool,
    #[command(flatten)]
    pub store: StoreArgs,
}

pub async fn run(args: &ApplyArgs, connection: &ConnectionArgs) -> Result<Exit> {
    if !key::is_subdomain(&args.name) {
        // It is not shown: a forgotten name puts the next argument here.
        bail!(
            Invalid::new("the Secret's name is not valid")
                .hint("use lower-case letters, digits, '-' and '.'")
        );
    }
    let selection = Selection::named("secret", std::slice::from_ref(&args.name))?;
    let Sources { mut values, files } = args.sources.read()?;
    let generated = args.generate.make()?;
    for (key, value) in generated.values.clone() {
        if values.insert(key.clone(), value).is_some() {
            bail!(
                Invalid::new(format!("the key {key} is both given and generated")).hint("keep one")
            );
        }
    }
    let edit = SecretEdit {
        set: values,
        remove: args.remove.iter().cloned().collect(),
        replace: args.replace,
        secret_type: secret_type(args)?,
        labels: MapEdit::parse_labels(&args.label).context("--label")?,
        annotations: MapEdit::parse_annotations(&args.annotation).context("--annotation")?,
    };
    for key in &edit.remove {
        check_key(key).context("--remove")?;
        if edit.set.contains_key(key) {
            bail!(Invalid::new(format!("the key {key} is both set and removed")).hint("keep one"));
        }
    }
    if edit.is_self_contained() && generated.only_if_missing.is_empty() {
        edit.check(&Value::Null)?;
    }
    warn_of_likely_mistakes(&edit);

    let store = Store::new(&args.store, edit, generated)?;
    let pipeline = Pipeline::connect(connection, &args.store.write)?;
    let found = selection.read(&pipeline.cluster, 1).await?;
    let mut report = store.run(&pipeline, &selection, found).await;
    if args.delete_source_files && !pipeline.args.is_dry_run() && report.succeeded() {
        for file in &files {
            if let Err(problem) = file.delete() {
                report.fail(problem);
            }
        }
    }
    Ok(report.finish())
}

/// From `--type`, which also takes the names of kubectl's subcommands, or from a shorthand.
fn secret_type(args: &ApplyArgs) -> Result<Option<String>, Invalid> {
    let given = args.secret_type.as_deref().map(|name| match name {
        "generic" => "Opaque",
        "tls" => TLS_TYPE,
        "docker-registry" => DOCKER_TYPE,
        name => name,
    });
    match (given, args.sources.implied_type()) {
        (Some(""), _) => Err(Invalid::new("--type is empty")),
        (given, implied) => Ok(given.or(implied).map(str::to_owned)),
    }
}

fn warn_of_likely_mistakes(edit: &SecretEdit) {
    for (key, value) in &edit.set {
        // A line end after JSON does no harm.
        if has_trailing_newline(value.expose()) && !key.starts_with(".docker") {
            terminal::warn(format_args!(
                "the value of {key} is one line that ends in a newline, which is stored with it"
            ));
        }
    }
    if let (Some(certificate), Some(key)) = (edit.set.get("tls.crt"), edit.set.get("tls.key"))
        && tls::check(certificate.expose(), key.expose(), Timestamp::now())
            == Err(tls::Fault::Expired)
    {
        terminal::warn(tls::Fault::Expired);
    }
}
