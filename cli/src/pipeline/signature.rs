//! Enters a command's writes in the history of each node, in the same patch.

use std::sync::Arc;

use clap::Args;
use jiff::Timestamp;
use json_patch::PatchOperation;
use nodestamp_shared::edits::user_patch;
use nodestamp_shared::history::{self, MAX_REASON_BYTES, Stamp};
use nodestamp_shared::model::node::PlainNode;
use nodestamp_shared::model::plan::Plan;
use nodestamp_shared::policy::{HOLD_ID_DIGITS, Policy};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Job, Pipeline};

#[derive(Args)]
pub struct ReasonArg {
    /// Why: it is kept in the history of each node whose taints, labels or cordon change
    #[arg(long, value_name = "TEXT", value_parser = parse_reason)]
    reason: Option<String>,
}

fn parse_reason(text: &str) -> Result<String, String> {
    match text.len() {
        length if length > MAX_REASON_BYTES => Err(format!(
            "it has {length} bytes, and a reason has at most {MAX_REASON_BYTES}"
        )),
        _ => Ok(text.to_owned()),
    }
}

/// What all of one command's entries say.
pub struct Signature {
    id: String,
    reason: Option<String>,
    /// The id of the command that this one takes back.
    pub undoes: Option<String>,
    /// The policy whose rules the command carries out.
    policy: OnceCell<Arc<Policy>>,
    user: OnceCell<Option<String>>,
}

impl Signature {
    /// What `nodestamp undo` takes.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn new() -> Self {
        let digit = || fastrand::digit(16);
        Self {
            id: std::iter::repeat_with(digit).take(HOLD_ID_DIGITS).collect(),
            reason: None,
            undoes: None,
            policy: OnceCell::new(),
            user: OnceCell::new(),
        }
    }
}

impl Pipeline<'_> {
    #[must_use]
    pub fn because(mut self, reason: &ReasonArg) -> Self {
        self.signature.reason = reason.reason.clone().filter(|text| !text.is_empty());
        self
    }

    /// Enters each change under the rule of this policy that asks for it.
    pub fn carry_out_rules_of(&self, policy: &Arc<Policy>) {
        let set = self.signature.policy.set(policy.clone());
        set.expect("a command carries out one policy");
    }

    pub(super) fn signs(&self, job: &Job) -> bool {
        job.target.kind.is_node() && job.pending().is_some() && !self.args.is_dry_run()
    }

    /// Who the cluster takes us for. If it does not say, the write is made all the same.
    pub(super) async fn user(&self) -> &Option<String> {
        let ask = async || self.cluster.user_name().await.ok();
        self.signature.user.get_or_init(ask).await
    }

    /// The operation that enters this plan in the node's history.
    pub(super) async fn history_entry(&self, node: &Value, plan: &Plan) -> Option<PatchOperation> {
        let user = self.user().await;
        let mut after = node.clone();
        user_patch::apply(&mut after, &plan.patch).ok()?;
        let history = |node: &Value| node["metadata"]["annotations"][history::ANNOTATION].clone();
        // Whoever edits the history itself means it, and only a server stands in the way.
        if history(node) != history(&after) {
            return None;
        }
        let [stored, sent] = [node, &after].map(|node| PlainNode::deserialize(node).ok());
        let write = history::Write {
            stored: Some(&stored?.0),
            sent: &sent?.0,
            changes: &plan.changes,
            patch: &[],
            labels_only: false,
        };
        let (signature, at) = (&self.signature, Timestamp::now());
        write.operation(|_, rule| {
            let stamp = match signature.policy.get().zip(rule) {
                Some((policy, rule)) => Stamp::of_rule(policy, rule, at),
                None => Stamp {
                    at,
                    id: Some(signature.id.clone()),
                    undoes: signature.undoes.clone(),
                    ..Stamp::default()
                },
            };
            Stamp {
                user: user.clone(),
                reason: signature.reason.clone(),
                ..stamp
            }
        })
    }
}
