//! The person or script at the other end: input, output, signals and the exit code.

pub mod exit;
pub mod input;
pub mod interrupt;
pub mod terminal;
