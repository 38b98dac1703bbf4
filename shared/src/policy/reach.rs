//! Which keys a rule could change, on any node.

use super::NodeRule;
use crate::model::slot::SlotKind;

impl NodeRule {
    /// Whether it could set or remove a key that `other` protects. In doubt, it could.
    pub(crate) fn may_change_keys_of(&self, other: &Self) -> bool {
        let Some(protected) = other.protect.as_ref().map(|protect| &protect.keys) else {
            return false;
        };
        let label = |key: &str| protected.labels.iter().any(|it| it.could_meet(key));
        let taint = |key: &str| protected.taints.iter().any(|it| it.key.could_meet(key));
        self.present.iter().any(|present| {
            let key = present.key.as_pattern();
            (present.kind == SlotKind::Label && label(&key))
                || (present.kind.effect().is_some() && taint(&key))
        }) || self.absent.labels.iter().any(|it| label(it.as_str()))
            || self.absent.taints.iter().any(|it| taint(it.key.as_str()))
            || self.gate.iter().any(|gate| taint(&gate.taint.key))
    }
}
