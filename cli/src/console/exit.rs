//! Exit codes, and which one an error earns.

use std::process::ExitCode;

use nodestamp_shared::input::invalid::Invalid;

use crate::console::interrupt::Interrupted;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// A target failed, or the change was refused.
    Failed = 1,
    /// Bad arguments or input. Nothing was sent.
    Usage = 2,
    /// With `--exit-code`: something changed, or would.
    Changed = 3,
    /// The change was made, and the wait timed out.
    TimedOut = 4,
    Interrupted = 130,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// A failure that has a hint but is not the input's fault. A bare [`Invalid`] exits 2; this exits 1.
#[derive(Debug)]
pub struct Refused(pub Invalid);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Refused {}

/// An error's whole chain on one line, with its hint, and the exit code for it.
pub fn explain(error: &anyhow::Error) -> (Invalid, Exit) {
    let mut problem = Invalid::new(format!("{error:#}"));
    let exit = if let Some(invalid) = error.downcast_ref::<Invalid>() {
        problem.hint.clone_from(&invalid.hint);
        Exit::Usage
    } else if let Some(Refused(refusal)) = error.downcast_ref() {
        problem.hint.clone_from(&refusal.hint);
        Exit::Failed
    } else if error.is::<Interrupted>() {
        Exit::Interrupted
    } else {
        Exit::Failed
    };
    (problem, exit)
}
