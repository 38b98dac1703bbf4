//! Decisions about all nodes together: what is held, in which order the rest is made, and how fast.
//!
//! A [`Fleet`] takes [`Event`]s and the time, and gives [`Action`]s. The server, `policy sync` and
//! `policy plan` each drive one, so what a plan says is what the server does.
//!
//! ```text
//! event -> roster      who is there, and through `outlook` what is due on each
//!          judge       holds, from `harm`, `objection`, `edit` and `revert`; kept in the `ledger`
//!          dispatch    each node's next write, at the `pace`                      -> action
//!          drain       first moves the pods that a write displaces, as `emptying` decides
//! ```
//!
//! Those are the steps of one type, whose state is in `engine`. `report` tells how it stands.

mod backoff;
pub mod control;
mod daemon_sets;
mod dispatch;
mod drain;
mod edit;
mod emptying;
mod engine;
pub mod forecast;
pub mod gate_check;
mod harm;
mod judge;
mod kept_node;
pub mod ledger;
mod member;
mod message;
mod objection;
mod outlook;
mod pace;
pub mod report;
mod revert;
mod roster;
pub mod status;
mod time;
pub mod turn;
mod windows;

pub use self::{
    daemon_sets::{DaemonSetNews, DaemonSets},
    engine::Fleet,
    member::Phase,
    message::{
        Action, Event, Eviction, EvictionOutcome, Inspection, Listing, Notice, Outcome, Write,
    },
};
