//! `nodestamp label`.

use anyhow::Result;
use clap::Args;
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::{edits::edit::MapEdit, model::untyped};
use serde_json::{Value, json};

use crate::cluster::ConnectionArgs;
use crate::commands::edit::{EditArgs, require_type};
use crate::console::exit::Exit;
use crate::pipeline::preview::{Consent, EvictionArgs, Guard, PreviewArgs};
use crate::pipeline::rollout::DrainArgs;
use crate::pipeline::select::{Keep, SelectArgs, Selection, split_words};
use crate::report::{Listing, Report};
use crate::{
    flags::WriteArgs,
    pipeline::{Pipeline, Planner, Step},
};

/// Set or remove labels on objects of any kind
///
/// KEY=VALUE sets a label and KEY- removes one. TYPE is a kind, a plural, a short name or
/// NAME.VERSION.GROUP. What a change to nodes does to workloads is shown before any write.
#[derive(Args)]
#[command(
    override_usage = "nodestamp label (TYPE NAME... | TYPE/NAME... | TYPE -l SELECTOR | TYPE --all) [LABEL]... [OPTIONS]",
    after_help = "Examples:
  nodestamp label node gpu-1 pool=gpu legacy-
  nodestamp label deploy -A -l app=web tier=front --dry-run
  nodestamp label namespace shop team=web --replace
  nodestamp label nodes --all --list"
)]
pub struct LabelArgs {
    /// The objects, then the labels
    #[arg(value_name = "OBJECT|LABEL")]
    words: Vec<String>,
    #[command(flatten)]
    select: SelectArgs,
    #[command(flatten)]
    edit: EditArgs,
    #[command(flatten)]
    evictions: EvictionArgs,
    #[command(flatten)]
    preview: PreviewArgs,
    #[command(flatten)]
    drain: DrainArgs,
    #[command(flatten)]
    pub write: WriteArgs,
}

pub async fn run(args: &LabelArgs, connection: &ConnectionArgs) -> Result<Exit> {
    let (objects, labels) = split_words(&args.words, |word| {
        word.contains('=') || word.ends_with('-')
    });
    let planner = LabelPlanner {
        edit: MapEdit::parse_labels(labels)?.keeping(&args.edit.keep),
        args: &args.edit,
    };
    args.edit.require_work(labels, "label", "KEY=VALUE")?;
    require_type("label", objects, &args.select)?;
    let mut selection = Selection::parse(objects, &args.select)?;
    args.edit.adjust(&mut selection, labels, &args.write);
    if args.drain.drain {
        // A drain must know whether a node is ready.
        selection.keep = Keep::NoManagedFields;
    }
    let consent = Consent::new(&args.evictions, &args.preview, Guard::OwnTaints)?;
    let pipeline = Pipeline::connect(connection, &args.write)?;
    let jobs = pipeline.plan(&selection, &planner).await?;
    let mut report = Report::new(&args.write);
    pipeline
        .write_or_drain(consent, &args.drain, jobs, &mut report)
        .await?;
    Ok(report.finish())
}

struct LabelPlanner<'a> {
    edit: MapEdit,
    args: &'a EditArgs,
}

impl Planner for LabelPlanner<'_> {
    fn plan(&self, object: &Value) -> Result<Step, Invalid> {
        let plan = self.edit.plan_labels(object, self.args.others());
        self.args.overwrite.get().check(plan).map(Step::from)
    }

    fn listing(&self, object: &Value) -> Option<Listing> {
        self.args.list.then(|| {
            let labels = untyped::labels_of(object);
            Listing {
                field: "labels",
                lines: labels
                    .iter()
                    .map(|(key, value)| format!("{key}={value}"))
                    .collect(),
                value: json!(labels),
            }
        })
    }
}
