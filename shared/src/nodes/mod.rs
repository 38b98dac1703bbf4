//! What the policy wants of one node, and the patch that makes it so.

pub(crate) mod draft;
pub mod explain;
pub mod node_plan;
pub mod release;
pub(crate) mod wanted;

pub use self::wanted::Skipped;
