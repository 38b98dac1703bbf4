//! What a policy would do, worked out with the server's own code. Nothing here writes.
//!
//! ```text
//! outline markdown    the result as text, and as a pull request's comment
//! windows             what changes when a rule's window starts or ends
//! holds               what the server would hold
//! survey              what the policy wants of every node and Secret
//! daemon_sets         where the DaemonSets that gates wait for are ready
//! admission           one write through the webhook
//! ```

pub mod admission;
pub mod daemon_sets;
pub mod holds;
pub mod markdown;
pub mod outline;
pub mod survey;
pub mod windows;
