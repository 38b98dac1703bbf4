//! The paths of the first release. Programs that use them keep compiling; new code uses the folders.
//!
//! `pipeline` and `report` are still folders, and so re-export the flags that they had themselves.

pub use crate::commands::manual;
pub use crate::console::{exit, input, interrupt, terminal};
pub use crate::pipeline::evictions;

pub mod args {
    pub use crate::commands::edit::{EditArgs, OverwriteArg};
    pub use crate::commands::line::{Cli, Command};
    pub use crate::flags::parse_duration;
}

pub mod select {
    pub use crate::flags::parse_name;
    pub use crate::pipeline::select::*;
}
