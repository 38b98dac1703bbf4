//! How to undo a drain that has stopped halfway.

use std::collections::{BTreeMap, BTreeSet};

use nodestamp_shared::model::node::Node;
use nodestamp_shared::model::plan::{Change, Field};
use nodestamp_shared::nodes::closing::reopening;
use nodestamp_shared::policy::Policy;

use crate::console::terminal::{self, count};

#[derive(Default)]
pub struct WayBack {
    closed: BTreeSet<String>,
    /// The nodes, by the command and the word that put them back.
    undoing: BTreeMap<(&'static str, String), Vec<String>>,
}

impl WayBack {
    /// Notes the closing taints that the node is left with.
    pub fn add_unfinished(&mut self, node: &Node) {
        for removal in reopening(node) {
            self.closed.insert(node.name.clone());
            self.add(node, &removal, None);
        }
    }

    /// Notes those of the `wanted` changes that the node has got.
    pub fn add_made(&mut self, node: &Node, wanted: &[Change]) {
        for change in wanted.iter().filter(|change| node.shows(change)) {
            self.add(node, change, change.old.as_deref());
        }
    }

    /// `value` is what the key of the change is to have again.
    fn add(&mut self, node: &Node, change: &Change, value: Option<&str>) {
        let key = &change.key;
        let step = match (change.field, change.effect, value) {
            (Field::Taint, Some(effect), None) => ("taint", format!("{key}:{effect}-")),
            (Field::Taint, Some(effect), Some("")) => ("taint", format!("{key}:{effect}")),
            (Field::Taint, Some(effect), Some(value)) => {
                ("taint", format!("{key}={value}:{effect}"))
            }
            (Field::Label, _, None) => ("label node", format!("{key}-")),
            (Field::Label, _, Some(value)) => ("label node", format!("{key}={value}")),
            _ => return,
        };
        self.undoing
            .entry(step)
            .or_default()
            .push(node.name.clone());
    }

    /// Says nothing unless a node is left closed.
    pub fn show(&self, policy: &Policy) {
        if self.closed.is_empty() {
            return;
        }
        terminal::note(format_args!(
            "the drain has left {} closed; running this again goes on with it",
            count(self.closed.len(), "node")
        ));
        if !policy.is_by_hand() {
            return terminal::note(
                "hint: to undo it, store the earlier policy; the server or `nodestamp policy sync` then reopens them",
            );
        }
        let commands = (self.undoing.iter()).map(|((command, word), nodes)| {
            format!("`nodestamp {command} {} {word}`", nodes.join(" "))
        });
        let commands: Vec<_> = commands.collect();
        terminal::note(format_args!(
            "hint: to undo it, run {}",
            commands.join(" and ")
        ));
    }
}
