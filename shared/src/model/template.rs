//! `${KEY}` in a label's name or in a value: that label of the node.

use std::{borrow::Cow, fmt, str::FromStr};

use crate::{input::invalid::Invalid, model::key};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    /// The text before the first placeholder.
    head: String,
    /// Each placeholder's key, with the text that follows it.
    tail: Vec<(String, String)>,
}

impl Template {
    /// Parses a label's key, in which only the name may have placeholders.
    pub fn key(text: &str) -> Result<Self, Invalid> {
        let template: Self = text.parse()?;
        if template.literal().is_some() {
            key::check(text)?;
        } else if template.head.is_empty()
            || template.tail.iter().any(|(_, after)| after.contains('/'))
        {
            return Err(
                Invalid::new(format!("the key {text:?} needs a literal prefix"))
                    .hint("put ${KEY} after the '/', as in example.com/${pool}"),
            );
        } else {
            key::check(&template.sample()).map_err(|error| never_valid(text, error))?;
        }
        Ok(template)
    }

    /// Parses a label's or a taint's value.
    pub fn value(text: &str) -> Result<Self, Invalid> {
        let template: Self = text.parse()?;
        match template.literal() {
            Some(value) => key::check_value(value)?,
            None => {
                key::check_value(&template.sample()).map_err(|error| never_valid(text, error))?
            }
        }
        Ok(template)
    }

    /// The text, if it has no placeholder.
    pub fn literal(&self) -> Option<&str> {
        self.tail.is_empty().then_some(&self.head)
    }

    /// The labels that it reads.
    pub fn reads(&self) -> impl Iterator<Item = &str> {
        self.tail.iter().map(|(key, _)| key.as_str())
    }

    /// One text that it could give.
    pub(crate) fn sample(&self) -> Cow<'_, str> {
        self.render(|_| Some("x")).unwrap_or_default()
    }

    /// A pattern that matches every text that it could give.
    pub(crate) fn as_pattern(&self) -> Cow<'_, str> {
        self.render(|_| Some("*")).unwrap_or_default()
    }

    /// Whether it could give this text, judged by its start and its end.
    pub(crate) fn could_give(&self, text: &str) -> bool {
        match self.tail.last() {
            Some((_, end)) => text
                .strip_prefix(&self.head)
                .is_some_and(|rest| rest.ends_with(end)),
            None => self.head == text,
        }
    }

    /// Fills in the placeholders, or gives the key of the first label that is missing.
    pub fn render<'t: 'k, 'k>(
        &'t self,
        label: impl Fn(&'k str) -> Option<&'k str>,
    ) -> Result<Cow<'t, str>, &'t str> {
        let mut text = Cow::Borrowed(self.head.as_str());
        for (key, after) in &self.tail {
            text.to_mut().push_str(label(key).ok_or(key.as_str())?);
            text.to_mut().push_str(after);
        }
        Ok(text)
    }
}

fn never_valid(text: &str, error: Invalid) -> Invalid {
    Invalid {
        message: format!("{text:?} is not valid, whatever is filled in"),
        ..error
    }
}

impl FromStr for Template {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut parts = text.split("${");
        let head = parts.next().unwrap_or_default().to_owned();
        let placeholder = |part: &str| {
            let (key, after) = part.split_once('}').ok_or_else(|| {
                Invalid::new(format!("{text:?} has a \"${{\" that is not closed"))
                    .hint("write ${KEY}")
            })?;
            key::check(key)?;
            Ok((key.to_owned(), after.to_owned()))
        };
        Ok(Self {
            head,
            tail: parts.map(placeholder).collect::<Result<_, Invalid>>()?,
        })
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.head)?;
        self.tail
            .iter()
            .try_for_each(|(key, after)| write!(f, "${{{key}}}{after}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_filled_in_and_a_missing_label_is_named() {
        let template = Template::key("example.com/${a.com/b}-${c}").unwrap();
        assert_eq!(
            template
                .render(|key| Some(if key == "c" { "2" } else { "1" }))
                .unwrap(),
            "example.com/1-2"
        );
        assert_eq!(template.render(|key| (key != "c").then_some("1")), Err("c"));
    }

    #[test]
    fn a_node_cannot_choose_a_keys_domain() {
        for text in ["${a}", "${a}/b", "x.${a}/b"] {
            assert!(
                Template::key(text)
                    .unwrap_err()
                    .message
                    .ends_with("needs a literal prefix"),
                "{text}"
            );
        }
    }
}
