//! Reading YAML, and so JSON, within limits and with errors that give a place.

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, Location, NonFiniteFloatPolicy, Options};

use crate::input::{
    invalid::{Invalid, Place, suggest},
    printable::shorten,
};

/// How deep lists and maps may nest.
pub const MAX_DEPTH: usize = 64;
/// How many keys, values and brackets all the aliases of a file may stand for together.
pub const MAX_ALIAS_EVENTS: usize = 100_000;

/// Reads every document that is not empty. The caller limits the size of `text`.
///
/// An error never quotes the lines around it, which may hold a Secret.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, Invalid> {
    read(text, NonFiniteFloatPolicy::Reject)
}

/// As [`documents`], for a caller that reads no number. One too large for a float is then no error:
/// kubectl takes a commit's hash such as `12e45678` for text, and so does not quote it.
pub(crate) fn documents_without_numbers<T: DeserializeOwned>(
    text: &str,
) -> Result<Vec<T>, Invalid> {
    read(text, NonFiniteFloatPolicy::PassThrough)
}

fn read<T: DeserializeOwned>(
    text: &str,
    non_finite: NonFiniteFloatPolicy,
) -> Result<Vec<T>, Invalid> {
    let mut options = Options::default();
    options.non_finite_float_policy = non_finite;
    options.strict_booleans = true;
    // As kubectl reads a file mode: 0644 is 420.
    options.legacy_octal_numbers = true;
    options.with_snippet = false;
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_EVENTS;
    if let Some(budget) = &mut options.budget {
        budget.max_depth = MAX_DEPTH;
        // Aliases aside, these grow only with the text.
        budget.max_events = usize::MAX;
        budget.max_nodes = usize::MAX;
        budget.max_documents = usize::MAX;
        budget.max_total_scalar_bytes = text.len().saturating_mul(2).max(8 << 20);
        budget.enforce_alias_anchor_ratio = false;
    }
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| explain(&error, text))
}

/// Names what pasting or an editor may have left in text that does not parse.
fn syntax_hint(text: &str) -> &'static str {
    let starts = |mark: &str| text.lines().any(|line| line.trim_start().starts_with(mark));
    let is_json = text.trim_start().starts_with(['[', '{']);
    if starts("```") {
        "remove the ``` lines around it"
    } else if starts("//") {
        "start a comment with #, not //"
    } else if text.contains('\u{a0}') {
        "the text has no-break spaces: make them ordinary ones"
    } else if text.contains(['\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}', '\u{2013}']) {
        "the text has curly quotes or long dashes: make them plain ones"
    } else if !is_json
        && text
            .lines()
            .any(|line| line.trim_start_matches(' ').starts_with('\t'))
    {
        "indent with spaces, not tabs"
    } else {
        "check the indentation, brackets and quotes there"
    }
}

/// Reads a file that must hold one document; `what` names it in errors.
pub fn document<T: DeserializeOwned>(text: &str, what: &str) -> Result<T, Invalid> {
    let mut documents = documents(text)?;
    match (documents.pop(), documents.len()) {
        (Some(document), 0) => Ok(document),
        (None, _) => Err(Invalid::new(format!("the {what} is empty"))),
        (_, others) => Err(
            Invalid::new(format!("the {what} has {} YAML documents", others + 1))
                .hint("join them into one, without `---` in between"),
        ),
    }
}

/// The parser's messages can quote the text, which may be a Secret's value.
pub fn without_content(mut error: Invalid) -> Invalid {
    let is_ours = ["duplicate key", "aliases expand", "lists and maps"];
    if !is_ours.iter().any(|start| error.message.starts_with(start)) {
        error.message = "not valid JSON or YAML".into();
    }
    error
}

pub(crate) fn place(location: Location) -> Place {
    Place {
        line: location.line(),
        column: location.column(),
    }
}

fn explain(error: &Error, text: &str) -> Invalid {
    let mut invalid = match error.without_snippet() {
        Error::AliasError { error, .. } => explain(error, text),
        Error::SerdeUnknownField {
            field, expected, ..
        } => Invalid::new(format!("unknown field {field:?}")).hint(suggest(field, expected)),
        Error::SerdeUnknownVariant {
            variant, expected, ..
        } => Invalid::new(format!("unknown value {variant:?}")).hint(suggest(variant, expected)),
        Error::SerdeMissingField { field, .. } => {
            Invalid::new(format!("missing field {field:?}")).hint(format!("add `{field}:`"))
        }
        Error::DuplicateMappingKey { key, .. } => Invalid::new(format!(
            "duplicate key {:?}",
            key.as_deref().unwrap_or_default()
        ))
        .hint("keep one, or merge the two"),
        Error::NullIntoString { .. } => {
            Invalid::new("a value is missing").hint("write \"\" for empty text")
        }
        Error::InvalidBooleanStrict { .. } => {
            Invalid::new("expected a boolean").hint("write true or false")
        }
        Error::InvalidScalar { ty: "u64", .. } => {
            Invalid::new("expected a whole number").hint("write digits only, as in 1")
        }
        Error::AliasReplayLimitExceeded { .. } => Invalid::new(format!(
            "aliases expand to more than {MAX_ALIAS_EVENTS} items"
        ))
        .hint("use fewer or smaller aliases"),
        Error::Budget {
            breach: serde_saphyr::budget::BudgetBreach::Depth { .. },
            ..
        } => Invalid::new(format!("lists and maps nest more than {MAX_DEPTH} deep")),
        other => {
            let message = other.to_string();
            let message = message
                .rsplit_once(" at line ")
                .map_or(&*message, |(cause, _)| cause);
            Invalid::new(message).hint(syntax_hint(text))
        }
    };
    invalid.message = shorten(invalid.message, 300);
    invalid.place = error.location().map(place).or(invalid.place);
    invalid
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(text: &str) -> Result<Value, Invalid> {
        document(text, "file")
    }

    #[test]
    fn markers_comments_and_empty_documents_are_skipped() {
        assert_eq!(
            read("# c\n---\n\na: no # d\n---\n# e\n...\n"),
            Ok(json!({"a": "no"}))
        );
    }

    #[test]
    fn none_or_several_documents_get_a_message() {
        assert_eq!(read("# c\n").unwrap_err().message, "the file is empty");
        assert_eq!(
            read("a: 1\n---\nb: 1").unwrap_err().message,
            "the file has 2 YAML documents"
        );
    }

    #[test]
    fn what_an_editor_made_of_a_number_or_a_dash_is_named() {
        let hint = |text| document::<Vec<u64>>(text, "file").unwrap_err().one_line();
        assert!(hint("[1.0]").contains("expected a whole number"));
        assert!(hint("\u{2013} 1").contains("long dashes"));
    }

    #[test]
    fn nesting_is_read_at_its_limit_and_refused_past_it() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(read(&nested(MAX_DEPTH)).unwrap().is_array());
        assert_eq!(
            read(&nested(MAX_DEPTH + 1)).unwrap_err().message,
            "lists and maps nest more than 64 deep"
        );
    }

    #[test]
    fn aliases_are_read_at_their_limit_and_refused_past_it() {
        // Each use of the alias replays 98 items and two brackets.
        let text = |uses| format!("- &a [{}]\n{}", "x,".repeat(98), "- *a\n".repeat(uses));
        let uses = MAX_ALIAS_EVENTS / 100;
        assert_eq!(
            read(&text(uses)).unwrap().as_array().unwrap().len(),
            uses + 1
        );
        assert_eq!(
            read(&text(uses + 1)).unwrap_err().message,
            "aliases expand to more than 100000 items"
        );
    }
}
