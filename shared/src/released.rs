//! The paths of the first release. Programs that use them keep compiling; new code uses the folders.

pub use crate::{
    edits::release,
    edits::user_patch,
    fleet::{forecast, status},
    input::{duration, invalid, yaml},
    model::{key, node, object, pattern, plan, record, selector, taint, template},
    nodes::{Skipped, explain, node_plan},
    secrets::{check as secret_check, env_file, last_applied, rules as secret_rules},
    workloads::{autoscaler, daemon_set, eviction},
};

pub mod edit {
    pub use crate::{edits::edit::*, model::untyped::*};
}

pub mod gate {
    pub use crate::model::gate::{GateFacts as Surroundings, *};
}

pub mod secret_data {
    pub use crate::{
        edits::secret::SecretEdit,
        secrets::{limits::*, redact::*, value::*},
    };
}

pub mod text {
    pub use crate::input::{printable::*, text::*};
}
