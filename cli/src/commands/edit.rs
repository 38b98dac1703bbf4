//! The flags of the commands that edit keys.

use clap::Args;
use nodestamp_shared::edits::edit::{Others, Overwrite};
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::pattern::KeyPattern;

use crate::cluster::Kind;
use crate::flags::WriteArgs;
use crate::pipeline::select::{Keep, SelectArgs, Selection};

/// How an edit treats what the object already has.
#[derive(Args)]
pub struct EditArgs {
    /// Make the given set the whole set: remove all others, system keys aside
    #[arg(long)]
    pub replace: bool,
    /// With --replace, remove system keys too
    #[arg(long, requires = "replace")]
    include_system: bool,
    /// With --replace, leave the keys that match, such as 'example.com/*'; may be repeated
    #[arg(long, value_name = "PATTERN", requires = "replace")]
    pub keep: Vec<KeyPattern>,
    #[command(flatten)]
    pub overwrite: OverwriteArg,
    /// Print the entries of each object, after any change
    #[arg(long)]
    pub list: bool,
}

impl EditArgs {
    /// Refuses a command line that asks for nothing: most often a change that lacks a part.
    pub fn require_work(&self, changes: &[String], what: &str, form: &str) -> Result<(), Invalid> {
        if changes.is_empty() && !self.replace && !self.list {
            return Err(Invalid::new(format!("no {what} given")).hint(format!(
                "write {form} to set one or KEY- to remove one, or pass --list"
            )));
        }
        Ok(())
    }

    /// Fits the selection to an edit, which reads only metadata and taints.
    pub fn adjust(&self, selection: &mut Selection, changes: &[String], write: &WriteArgs) {
        if !write.output.prints_objects() {
            selection.keep = Keep::NoStatus;
        }
        // `taint n1 dedicated --replace` reads as two nodes to strip of every taint.
        selection.all_or_nothing = self.replace && changes.is_empty();
    }

    pub fn others(&self) -> Others {
        match (self.replace, self.include_system) {
            (false, _) => Others::Stay,
            (true, false) => Others::Go,
            (true, true) => Others::GoWithSystemKeys,
        }
    }
}

/// Refuses `COMMAND NAME`, which is `taint`'s form: a command for any kind needs the type too.
pub fn require_type(command: &str, objects: &[String], select: &SelectArgs) -> Result<(), Invalid> {
    let selects = select.all || select.selector.is_some();
    match objects {
        [word] if !selects && !word.contains(['/', ',']) && Kind::built_in(word).is_none() => {
            Err(Invalid::new(format!(
                "no object given: {word:?} is a type without a name, or a name without a type"
            ))
            .hint(format!(
                "the type comes first: `{command} node {word}`, or `{command} {word} NAME`"
            )))
        }
        _ => Ok(()),
    }
}

#[derive(Args)]
pub struct OverwriteArg {
    /// Whether a value may be changed
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true")]
    overwrite: bool,
}

impl OverwriteArg {
    pub fn get(&self) -> Overwrite {
        match self.overwrite {
            true => Overwrite::Allow,
            false => Overwrite::Refuse,
        }
    }
}
