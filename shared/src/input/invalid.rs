//! The error for bad input: what is wrong, where, and a way out.

use std::fmt;

/// A position in a text file, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Place {
    pub line: u64,
    pub column: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)
    }
}

/// Input that cannot be used. `Display` gives the place and the message, without the hint.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", place.map(|place| format!("{place}: ")).unwrap_or_default())]
pub struct Invalid {
    pub message: String,
    pub hint: Option<String>,
    pub place: Option<Place>,
}

impl Invalid {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            hint: None,
            place: None,
        }
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    #[must_use]
    pub fn at(mut self, place: Place) -> Self {
        self.place = Some(place);
        self
    }

    /// The error and its hint on one line, for a log or an admission response.
    pub fn one_line(&self) -> String {
        let line = match &self.hint {
            Some(hint) => format!("{self} (hint: {hint})"),
            None => self.to_string(),
        };
        crate::input::printable::printable(&line).into_owned()
    }
}

/// A hint for a word that is not one of `known`: the nearest one, or else all of them.
pub fn suggest(word: &str, known: &[&str]) -> String {
    did_you_mean(word, known).unwrap_or_else(|| match known {
        [] => "remove it".to_owned(),
        [only] => format!("use {only}"),
        [most @ .., last] => format!("use {} or {last}", most.join(", ")),
    })
}

/// A hint that names the one of `known` of which `word` may be a misspelling, if there is one.
pub fn did_you_mean(word: &str, known: &[&str]) -> Option<String> {
    nearest(word, known).map(|name| format!("did you mean {name:?}?"))
}

/// The one of `known` of which `word` may be a misspelling.
pub fn nearest<'k>(word: &str, known: &[&'k str]) -> Option<&'k str> {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let distance = |name: &str| strsim::damerau_levenshtein(&word, &name.to_lowercase());
    known
        .iter()
        .map(|name| (distance(name), name))
        .min_by_key(|(distance, _)| *distance)
        .filter(|(distance, name)| *distance <= name.len().div_ceil(3).min(3))
        .map(|(_, name)| *name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_miss_is_suggested_and_a_far_one_lists_the_choices() {
        let known = ["key", "value", "effect"];
        assert_eq!(suggest("efect", &known), "did you mean \"effect\"?");
        assert_eq!(suggest("colour", &known), "use key, value or effect");
    }
}
