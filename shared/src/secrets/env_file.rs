//! Env files, read as dotenv or as kubectl does. `$` is never expanded: it is common in passwords.
//!
//! An error gives a line and no text, since any part of a broken file may be a value.

use std::collections::HashMap;

use crate::{
    input::invalid::{Invalid, Place},
    secrets::{limits::check_key, value::SecretValue},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// `export`, quotes, values over several lines, and comments after a value.
    Dotenv,
    /// kubectl's: all that follows the `=` is the value.
    Literal,
}

/// How a value came out other than kubectl would have read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Departure {
    Quotes,
    Comment,
    Spaces,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    /// `None` for a bare `KEY`, which stands for that variable of the environment.
    pub value: Option<SecretValue>,
    pub place: Place,
    pub departure: Option<Departure>,
}

/// Reads text that [`crate::input::text::decode`] has cleaned.
pub fn parse(text: &str, dialect: Dialect) -> Result<Vec<Entry>, Invalid> {
    let mut entries = Vec::new();
    let mut first_lines = HashMap::new();
    let mut lines = text.split('\n').zip(1..);
    while let Some((line, number)) = lines.next() {
        // Files joined with `cat` have a byte order mark at the start of each part.
        let line = line.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let place = Place {
            line: number,
            column: 1,
        };
        let (mut key, rest) = match line.split_once('=') {
            Some((key, rest)) => (key, Some(rest)),
            None => (line, None),
        };
        if dialect == Dialect::Dotenv {
            let exported = key
                .strip_prefix("export")
                .filter(|rest| rest.starts_with([' ', '\t']));
            key = exported.unwrap_or(key).trim();
        }
        if check_key(key).is_err() {
            let error = Invalid::new("expected KEY=VALUE").at(place);
            return Err(error.hint(match dialect {
                Dialect::Dotenv => "a key is letters, digits, '-', '_' or '.'; quote a value that has several lines",
                Dialect::Literal => "--literal-env allows no `export`, spaces around '=' or values of several lines",
            }));
        }
        if let Some(first) = first_lines.insert(key, number) {
            let error = Invalid::new(format!("this key is already set on line {first}"));
            return Err(error.at(place).hint("keep one"));
        }
        let (value, departure) = match (rest, dialect) {
            (None, _) => (None, None),
            (Some(rest), Dialect::Literal) => (Some(rest.to_owned()), None),
            (Some(rest), Dialect::Dotenv) => {
                let mut following = lines.by_ref().map(|(line, _)| line);
                let (value, departure) =
                    dotenv_value(rest, &mut following).map_err(|e| e.at(place))?;
                (Some(value), departure)
            }
        };
        entries.push(Entry {
            key: key.to_owned(),
            value: value.map(SecretValue::from),
            place,
            departure,
        });
    }
    Ok(entries)
}

fn dotenv_value<'a>(
    rest: &'a str,
    following: &mut impl Iterator<Item = &'a str>,
) -> Result<(String, Option<Departure>), Invalid> {
    let start = rest.trim_start();
    if let Some(quote) = start.chars().next().filter(|c| matches!(c, '"' | '\'')) {
        return Ok((
            quoted(&start[1..], quote, following)?,
            Some(Departure::Quotes),
        ));
    }
    // Only after a space does `#` start a comment: passwords hold it too.
    let comment = [" #", "\t#"]
        .iter()
        .filter_map(|mark| rest.find(mark))
        .min();
    let value = rest[..comment.unwrap_or(rest.len())].trim();
    let departure = match comment {
        Some(_) => Some(Departure::Comment),
        None => (value != rest).then_some(Departure::Spaces),
    };
    Ok((value.to_owned(), departure))
}

/// Reads up to the closing quote. Between single quotes nothing is an escape.
fn quoted<'a>(
    first: &'a str,
    quote: char,
    following: &mut impl Iterator<Item = &'a str>,
) -> Result<String, Invalid> {
    let mut value = String::new();
    for line in std::iter::once(first).chain(following) {
        let mut chars = line.chars();
        while let Some(c) = chars.next() {
            if c == quote {
                let after = chars.as_str().trim_start();
                if after.is_empty() || after.starts_with('#') {
                    return Ok(value);
                }
                return Err(
                    Invalid::new("there is text after the value's closing quote").hint(
                        "look for a missing quote; inside double quotes, write a quote as \\\"",
                    ),
                );
            }
            if c != '\\' || quote == '\'' {
                value.push(c);
                continue;
            }
            match chars.next() {
                Some('n') => value.push('\n'),
                Some('r') => value.push('\r'),
                Some('t') => value.push('\t'),
                Some(escaped @ ('"' | '\\' | '$')) => value.push(escaped),
                other => value.extend(std::iter::once('\\').chain(other)),
            }
        }
        value.push('\n');
    }
    Err(Invalid::new("the value's quote is never closed")
        .hint("close it, or pass --literal-env to keep quotes as part of a value"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn only(text: &str, dialect: Dialect) -> (String, Option<Departure>) {
        let [entry] = <[Entry; 1]>::try_from(parse(text, dialect).unwrap()).unwrap();
        assert_eq!(entry.key, "A");
        let value = entry.value.unwrap();
        (
            String::from_utf8(value.expose().to_vec()).unwrap(),
            entry.departure,
        )
    }

    #[test]
    fn values_read_as_dotenv_reads_them() {
        use Departure::*;
        for (text, value, departure) in [
            ("# note\n\nA=x=y\n", "x=y", None),
            ("export A=$HOME${B}", "$HOME${B}", None),
            ("A=#1", "#1", None),
            ("A=", "", None),
            ("A = x ", "x", Some(Spaces)),
            ("A=x # note", "x", Some(Comment)),
            ("A= # note", "", Some(Comment)),
            ("A=\"x # y\" # note", "x # y", Some(Quotes)),
            ("A=\"1\n\n# 2\\n\\\"\\d\"", "1\n\n# 2\n\"\\d", Some(Quotes)),
            ("A='\\n\"'", "\\n\"", Some(Quotes)),
        ] {
            assert_eq!(
                only(text, Dialect::Dotenv),
                (value.into(), departure),
                "{text}"
            );
        }
    }

    #[test]
    fn the_literal_dialect_keeps_everything_after_the_equals_sign() {
        assert_eq!(
            only("  A=\"x\" # y ", Dialect::Literal),
            ("\"x\" # y ".into(), None)
        );
    }

    #[test]
    fn an_error_gives_the_line_and_none_of_its_text() {
        for (text, line, cause) in [
            ("A=1\nhunter2 two", 2, "expected KEY=VALUE"),
            ("A=\"1\n2\"\nB='hunter2\n", 3, "never closed"),
            ("A=\"x\"hunter2", 1, "after the value's closing quote"),
            ("hunter2=1\nhunter2=2", 2, "already set on line 1"),
        ] {
            let error = parse(text, Dialect::Dotenv).unwrap_err();
            assert_eq!(error.place.unwrap().line, line, "{text}");
            assert!(error.message.contains(cause), "{error}");
            assert!(!error.one_line().contains("hunter2"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_value_survives_double_quotes(value in "[a-z\"'\\\\$#= \n\té]{0,20}") {
            let escaped = value.replace('\\', "\\\\").replace('"', "\\\"");
            prop_assert_eq!(only(&format!("A=\"{escaped}\"\n"), Dialect::Dotenv).0, value);
        }
    }
}
