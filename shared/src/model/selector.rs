//! Label selectors, in kubectl's whole syntax.

use std::{fmt, str::FromStr};

use crate::{Map, input::invalid::Invalid, model::key};

/// What a requirement asks of its label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    In(Vec<String>),
    /// Also holds where the label is missing.
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

/// How a key relates to its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
pub(crate) enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Test {
    pub(crate) fn holds(&self, value: Option<&str>) -> bool {
        let among =
            |values: &[String]| value.is_some_and(|value| values.iter().any(|v| v == value));
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match self {
            Self::In(values) => among(values),
            Self::NotIn(values) => !among(values),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Self::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }

    /// From an entry of `matchExpressions`, if its values fit its operator.
    pub(crate) fn from_expression(operator: Operator, values: Vec<String>) -> Option<Self> {
        match (operator, values.as_slice()) {
            (Operator::In, [_, ..]) => Some(Self::In(values)),
            (Operator::NotIn, [_, ..]) => Some(Self::NotIn(values)),
            (Operator::Exists, []) => Some(Self::Exists),
            (Operator::DoesNotExist, []) => Some(Self::DoesNotExist),
            (Operator::Gt, [bound]) => bound.parse().ok().map(Self::GreaterThan),
            (Operator::Lt, [bound]) => bound.parse().ok().map(Self::LessThan),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    key: String,
    test: Test,
}

impl Requirement {
    pub fn new(key: &str, test: Test) -> Result<Self, Invalid> {
        key::check(key)?;
        if let Test::In(values) | Test::NotIn(values) = &test {
            values
                .iter()
                .try_for_each(|value| key::check_value(value))?;
        }
        Ok(Self {
            key: key.to_owned(),
            test,
        })
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn test(&self) -> &Test {
        &self.test
    }

    /// Whether it names this value, or no value at all.
    pub fn concerns(&self, value: &str) -> bool {
        match &self.test {
            Test::In(values) | Test::NotIn(values) => values.iter().any(|named| named == value),
            _ => true,
        }
    }

    /// Whether it holds for a label with this value, or for none.
    pub fn holds(&self, value: Option<&str>) -> bool {
        self.test.holds(value)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        match &self.test {
            Test::In(values) if values.len() == 1 => write!(f, "{key}={}", values[0]),
            Test::NotIn(values) if values.len() == 1 => write!(f, "{key}!={}", values[0]),
            Test::In(values) => write!(f, "{key} in ({})", values.join(",")),
            Test::NotIn(values) => write!(f, "{key} notin ({})", values.join(",")),
            Test::Exists => write!(f, "{key}"),
            Test::DoesNotExist => write!(f, "!{key}"),
            Test::GreaterThan(bound) => write!(f, "{key}>{bound}"),
            Test::LessThan(bound) => write!(f, "{key}<{bound}"),
        }
    }
}

/// Requirements that must all hold. The default has none and matches everything; parsing refuses
/// that, because an empty selector is usually an unset variable.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(pub Vec<Requirement>);

impl Selector {
    pub fn matches(&self, labels: &Map) -> bool {
        self.0
            .iter()
            .all(|requirement| requirement.holds(labels.get(&requirement.key).map(String::as_str)))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .0
                .iter()
                .map(Requirement::to_string)
                .collect::<Vec<_>>()
                .join(","),
        )
    }
}

impl FromStr for Selector {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.trim().is_empty() {
            return Err(Invalid::new("the selector is empty").hint("name a label, as in pool=gpu"));
        }
        let mut parser = Parser { text, rest: text };
        let mut requirements = vec![parser.requirement()?];
        while parser.eat(",") {
            requirements.push(parser.requirement()?);
        }
        if parser.peek().is_empty() {
            Ok(Self(requirements))
        } else {
            Err(parser.expected("','"))
        }
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn peek(&mut self) -> &'a str {
        self.rest = self.rest.trim_ascii_start();
        self.rest
    }

    fn eat(&mut self, symbol: &str) -> bool {
        let Some(rest) = self.peek().strip_prefix(symbol) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn word(&mut self) -> &'a str {
        let rest = self.peek();
        let end = rest.find(|c: char| c.is_ascii_whitespace() || "=!(),<>".contains(c));
        let (word, rest) = rest.split_at(end.unwrap_or(rest.len()));
        self.rest = rest;
        word
    }

    fn expected(&mut self, what: &str) -> Invalid {
        let found = match self.peek() {
            "" => "at the end".to_owned(),
            rest => format!("at {rest:?}"),
        };
        Invalid::new(format!(
            "invalid selector {:?}: expected {what} {found}",
            self.text
        ))
        .hint("join k=v, k!=v, k in (a,b), k notin (a,b), k, !k, k>1 or k<1 with commas")
    }

    fn requirement(&mut self) -> Result<Requirement, Invalid> {
        let negated = self.eat("!");
        let key = self.word();
        if key.is_empty() {
            return Err(self.expected("a label key"));
        }
        let test = if negated {
            Test::DoesNotExist
        } else {
            self.test()?
        };
        Requirement::new(key, test)
    }

    fn test(&mut self) -> Result<Test, Invalid> {
        if self.peek().is_empty() || self.peek().starts_with(',') {
            Ok(Test::Exists)
        } else if self.eat("==") || self.eat("=") {
            Ok(Test::In(vec![self.word().to_owned()]))
        } else if self.eat("!=") {
            Ok(Test::NotIn(vec![self.word().to_owned()]))
        } else if self.eat(">") {
            self.number().map(Test::GreaterThan)
        } else if self.eat("<") {
            self.number().map(Test::LessThan)
        } else {
            let before = self.rest;
            match self.word() {
                "in" => self.set().map(Test::In),
                "notin" => self.set().map(Test::NotIn),
                _ => {
                    self.rest = before;
                    Err(self.expected("an operator"))
                }
            }
        }
    }

    fn number(&mut self) -> Result<i64, Invalid> {
        let before = self.rest;
        // The API server wants a label value here, so a sign is out.
        let word = Some(self.word()).filter(|word| key::check_value(word).is_ok());
        word.and_then(|word| word.parse().ok()).ok_or_else(|| {
            self.rest = before;
            self.expected("a whole number")
        })
    }

    fn set(&mut self) -> Result<Vec<String>, Invalid> {
        if !self.eat("(") {
            return Err(self.expected("'('"));
        }
        let mut values = vec![self.word().to_owned()];
        while self.eat(",") {
            values.push(self.word().to_owned());
        }
        if self.eat(")") {
            Ok(values)
        } else {
            Err(self.expected("',' or ')'"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_matches_as_in_kubernetes() {
        let labels = [("a", "1"), ("in", "in"), ("empty", "")]
            .map(|(k, v)| (k.into(), v.into()))
            .into();
        for (text, expected) in [
            ("a=1", true),
            ("a == 1", true),
            ("a=2", false),
            ("a!=1", false),
            ("b!=1", true),
            ("a in (1, 2)", true),
            ("a in(2)", false),
            ("b notin (1)", true),
            ("a notin (1,2)", false),
            ("a", true),
            ("b", false),
            ("!a", false),
            ("! b", true),
            ("a>0", true),
            ("a>1", false),
            ("a<2", true),
            ("in<2", false),
            ("in in (in)", true),
            ("empty=", true),
            ("b=", false),
            ("empty in ()", true),
            ("empty in (x,)", true),
            ("a,empty=,!b", true),
            ("a,b", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), expected, "{text}");
            assert_eq!(selector.to_string().parse(), Ok(selector), "{text}");
        }
    }

    #[test]
    fn a_bad_selector_says_what_was_expected() {
        for (text, reason) in [
            (" ", "is empty"),
            ("a,", "a label key at the end"),
            ("a b", "an operator at \"b\""),
            ("a in b", "'('"),
            ("a in (b", "',' or ')'"),
            ("a>x", "a whole number"),
            ("a>-1", "a whole number"),
            ("!a=b", "expected ','"),
            ("a=b c", "expected ','"),
            ("a=*", "invalid value"),
        ] {
            let message = text.parse::<Selector>().unwrap_err().message;
            assert!(message.contains(reason), "{text}: {message}");
        }
    }
}
