//! `nodestamp patch`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use json_patch::PatchOperation;
use nodestamp_shared::{
    edits::{edit, user_patch},
    input::invalid::Invalid,
    model::plan::Plan,
};
use serde_json::Value;

use crate::cluster::{ConnectionArgs, Target, version_of};
use crate::console::exit::Exit;
use crate::console::input;
use crate::pipeline::evictions::EvictionArgs;
use crate::pipeline::wait::{self, WaitArgs};
use crate::report::Report;
use crate::{
    flags::WriteArgs,
    pipeline::{Doubt, Pipeline, Planner, Review, Step},
};
use crate::{
    flags::parse_name,
    pipeline::select::{Keep, SelectArgs, Selection},
};

/// Apply an RFC 6902 JSON patch, at most once, and wait for the result
///
/// The operations are JSON or YAML. They are checked strictly against each object before they are
/// sent, and a failure names the operation, its path and the reason.
#[derive(Args)]
#[command(
    override_usage = "nodestamp patch (TYPE NAME... | TYPE/NAME... | TYPE -l SELECTOR) (-p OPS | --patch-file FILE) [OPTIONS]",
    group(ArgGroup::new("operations").required(true)),
    after_help = r#"Examples:
  nodestamp patch deploy web -p '[{"op": "replace", "path": "/spec/replicas", "value": 3}]' --wait
  nodestamp patch deploy -l app=web --patch-file ops.yaml --dry-run
  nodestamp patch job/migrate -p '{op: add, path: /spec/suspend, value: false}' --for condition=Complete"#
)]
pub struct PatchArgs {
    /// The objects
    #[arg(value_name = "OBJECT")]
    words: Vec<String>,
    /// The operations
    #[arg(
        short,
        long,
        value_name = "OPS",
        group = "operations",
        allow_hyphen_values = true
    )]
    patch: Option<String>,
    /// A file of operations, or - for stdin
    #[arg(long, value_name = "FILE", group = "operations")]
    patch_file: Option<PathBuf>,
    /// Patch this subresource, such as status or scale
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    subresource: Option<String>,
    /// Accepted, as kubectl needs it for these patches
    #[arg(long = "type", value_name = "TYPE", value_parser = ["json"])]
    patch_type: Option<String>,
    #[command(flatten)]
    select: SelectArgs,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    evictions: EvictionArgs,
    #[command(flatten)]
    pub write: WriteArgs,
}

pub async fn run(args: &PatchArgs, connection: &ConnectionArgs) -> Result<Exit> {
    let mut selection = Selection::parse(&args.words, &args.select)?;
    selection.subresource.clone_from(&args.subresource);
    selection.keep = Keep::Everything;
    let operations = match &args.patch_file {
        Some(path) => {
            let text = input::text(path, user_patch::MAX_BYTES)?;
            user_patch::parse(&text).with_context(|| input::name(path))?
        }
        None => user_patch::parse(args.patch.as_deref().unwrap_or_default())?,
    };
    let planner = PatchPlanner { operations };
    let waits = args.wait.is_wanted() && !args.write.is_dry_run();

    let pipeline = Pipeline::connect(connection, &args.write)?;
    let mut report = Report::new(&args.write);
    report.keep_objects = waits;
    let mut report = pipeline
        .run(&selection, &planner, Some(&args.evictions), report)
        .await?;
    if waits {
        wait::for_items(&pipeline, &args.wait, &mut report).await;
    }
    Ok(report.finish())
}

struct PatchPlanner {
    operations: Vec<PatchOperation>,
}

impl PatchPlanner {
    fn expected(&self, object: &Value) -> Result<Value, Invalid> {
        let mut expected = object.clone();
        user_patch::apply(&mut expected, &self.operations)?;
        Ok(expected)
    }
}

impl Planner for PatchPlanner {
    /// The server would drop such an operation without a word, and keep the others.
    fn check(&self, target: &Target) -> Result<(), Invalid> {
        let (dropped, cause, hint) = match target.subresource.as_deref() {
            None if target.kind.separate_status => (
                "status",
                "status can be changed only through its subresource",
                "pass --subresource status",
            ),
            Some("status") => (
                "spec",
                "spec cannot be changed through the status subresource",
                "patch it without --subresource",
            ),
            _ => return Ok(()),
        };
        for (index, operation) in self.operations.iter().enumerate() {
            let path = operation.path();
            if path.first().is_some_and(|token| token.decoded() == dropped)
                && !matches!(operation, PatchOperation::Test(_))
            {
                return Err(
                    Invalid::new(format!("operation {} ({path}): {cause}", index + 1)).hint(hint),
                );
            }
        }
        Ok(())
    }

    fn plan(&self, object: &Value) -> Result<Step, Invalid> {
        let expected = self.expected(object)?;
        if version_of(&expected) != version_of(object) {
            let message = format!(
                "the patch is for another resourceVersion than {}",
                version_of(object)
            );
            return Err(Invalid::new(message).hint("the object has changed; read it again"));
        }
        if expected == *object {
            return Ok(Step::default());
        }
        Ok(Step::from(Plan {
            changes: edit::changes_between(object, &expected),
            patch: self.operations.clone(),
        }))
    }

    fn review(&self, before: &Value, _: &Step, stored: &Value) -> Review {
        let expected = self.expected(before).unwrap_or_default();
        let dropped = user_patch::dropped(before, &self.operations, &expected, stored);
        let diff = user_patch::diff(before, stored);
        Review {
            // The patch was pinned, so a new version is its own doing.
            changed: !diff.is_empty() || version_of(before) != version_of(stored),
            changes: Vec::new(),
            diff,
            problem: (!dropped.is_empty()).then(|| {
                Invalid::new(format!(
                    "the server accepted the patch, but left {} as it was",
                    dropped.join(", ")
                ))
                .hint("the field is read-only or has a default, or admission undid the change")
            }),
        }
    }

    fn settle_doubt(&self, before: &Value, _: &Step, now: &Value) -> Doubt {
        match self.expected(before) {
            Ok(expected) if user_patch::took_effect(before, &expected, now) => Doubt::Applied,
            _ => Doubt::Unknown,
        }
    }
}
