//! `nodestamp secret apply`.

use anyhow::{Context, Result, bail};
use clap::Args;
use jiff::Timestamp;
use nodestamp_shared::edits::edit::{self, MapEdit, Overwrite};
use nodestamp_shared::secrets::{check::has_trailing_newline, tls};
use nodestamp_shared::{
    edits::secret::SecretEdit,
    secrets::limits::{DOCKER_TYPE, TLS_TYPE, check_key},
};
use nodestamp_shared::{
    input::invalid::Invalid,
    model::{key, plan::Plan},
};
use serde_json::{Value, json};

use super::sources::{SourceArgs, Sources};
use crate::cluster::{ConnectionArgs, Target};
use crate::commands::edit::OverwriteArg;
use crate::console::exit::Exit;
use crate::console::terminal;
use crate::pipeline::select::Selection;
use crate::report::Report;
use crate::{
    flags::WriteArgs,
    pipeline::{Pipeline, Planner, Step, Write},
};

/// Create a Secret, or update it with the smallest patch
///
/// The given keys are merged into the Secret, and its labels and annotations stay. Values are stored
/// byte for byte, and only in its data.
#[derive(Args)]
#[command(after_help = "Examples:
  nodestamp secret apply db --from-env password=DB_PASSWORD --from-literal user=shop
  nodestamp secret apply app --from-env-file .env --replace
  nodestamp secret apply web-tls --cert web.crt --key web.key
  nodestamp secret apply pull --docker-server registry.example.com --docker-username ci --docker-password-stdin")]
pub struct ApplyArgs {
    /// The Secret
    name: String,
    #[command(flatten)]
    sources: SourceArgs,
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
    #[command(flatten)]
    overwrite: OverwriteArg,
    /// Delete and re-create the Secret if it is immutable or its type changes
    #[arg(long)]
    force: bool,
    /// Delete the files that were read, once the Secret holds them
    #[arg(long)]
    delete_source_files: bool,
    #[command(flatten)]
    pub write: WriteArgs,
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
    let Sources { values, files } = args.sources.read()?;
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
    if edit.is_self_contained() {
        edit.check(&Value::Null)?;
    }
    warn_of_likely_mistakes(&edit);

    let planner = ApplyPlanner {
        edit,
        overwrite: args.overwrite.get(),
        force: args.force,
    };
    let pipeline = Pipeline::connect(connection, &args.write)?;
    let mut report = pipeline
        .run(&selection, &planner, None, Report::new(&args.write))
        .await?;
    if args.delete_source_files && !args.write.is_dry_run() && report.succeeded() {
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

struct ApplyPlanner {
    edit: SecretEdit,
    overwrite: Overwrite,
    force: bool,
}

impl Planner for ApplyPlanner {
    fn plan(&self, secret: &Value) -> Result<Step, Invalid> {
        self.edit.check(secret)?;
        let plan = self.overwrite.check(self.edit.plan(secret))?;
        let Some(obstacle) = self.edit.obstacle(secret) else {
            return Ok(plan.into());
        };
        let refusal = Invalid::new(format!("cannot be updated: {obstacle}"));
        if !self.force {
            return Err(refusal.hint("--force deletes and re-creates it"));
        }
        if secret["metadata"]["finalizers"][0].is_string() {
            return Err(refusal.hint("its finalizers would keep --force from re-creating it"));
        }
        let write = Write::Recreate(self.edit.object(secret));
        Ok(Step { plan, write })
    }

    fn plan_absent(&self, target: &Target) -> Option<Result<Step, Invalid>> {
        if self.edit.set.is_empty() && !self.edit.remove.is_empty() {
            return Some(Ok(Step::default()));
        }
        let metadata = json!({"name": target.name, "namespace": target.namespace});
        let blank = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
        let object = self.edit.object(&blank);
        Some(self.edit.check(&blank).map(|()| Step {
            plan: Plan {
                changes: edit::changes_between(&blank, &object),
                patch: Vec::new(),
            },
            write: Write::Create(object),
        }))
    }
}
