//! The turn to evict, which a command shares with the server where there is one.

use std::cell::Cell;

use nodestamp_shared::fleet::turn::{Turn, TurnSwap};

use crate::cluster::install::Install;
use crate::console::terminal;

pub struct Turns<'a> {
    install: &'a Install<'a>,
    /// Whether the turn can be stored. If not, the pace is this command's alone.
    is_shared: Cell<bool>,
}

impl<'a> Turns<'a> {
    pub fn new(install: &'a Install<'a>) -> Self {
        Self {
            install,
            is_shared: Cell::new(true),
        }
    }

    /// Gives the turn as it is afterwards.
    pub async fn swap(&self, swap: TurnSwap) -> Result<Turn, String> {
        if self.is_shared.get() {
            match self.install.swap_turn(&swap).await {
                Ok(Some(stored)) => return Ok(stored),
                Ok(None) => {}
                Err(error) if error.is_forbidden() => {
                    terminal::warn(format_args!(
                        "cannot take turns with a server, so both may evict at once: {error}"
                    ));
                }
                Err(error) => {
                    terminal::warn(format_args!("cannot take the turn to evict: {error}"));
                    return Err(error.to_string());
                }
            }
            self.is_shared.set(false);
        }
        Ok(swap.next)
    }
}
