//! The flags by which a user agrees beforehand to what a change does to workloads.

use clap::Args;
use nodestamp_shared::input::invalid::Invalid;

use crate::pipeline::preview::{Consent, EvictionArgs, Guard, PreviewArgs, YesArg};

/// For a command that can change nodes.
#[derive(Args)]
pub struct ConsentArgs {
    #[command(flatten)]
    evictions: EvictionArgs,
    #[command(flatten)]
    preview: PreviewArgs,
}

impl ConsentArgs {
    pub fn resolve(&self, guard: Guard) -> Result<Consent, Invalid> {
        Consent::new(&self.evictions, &self.preview, guard)
    }
}

/// For a command that changes only Secrets, and so evicts nothing.
#[derive(Args)]
pub struct SecretConsentArgs {
    #[command(flatten)]
    yes: YesArg,
    #[command(flatten)]
    preview: PreviewArgs,
}

impl SecretConsentArgs {
    pub fn resolve(&self) -> Result<Consent, Invalid> {
        Consent::new(&(&self.yes).into(), &self.preview, Guard::OwnTaints)
    }
}
