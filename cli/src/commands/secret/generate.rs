//! `--generate` and `--rotate`: values that nobody has to choose or see.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::secrets::{limits::check_key, value::SecretValue};
use serde_json::Value;

/// Nearly six bits a character, so 190 bits.
const DEFAULT_LENGTH: usize = 32;
const MAX_LENGTH: usize = 4096;

#[derive(Args)]
pub struct GenerateArgs {
    /// Give this key a random value of letters and digits, 32 by default, if it is missing; may be repeated
    #[arg(long, value_name = "KEY[=LENGTH]")]
    generate: Vec<String>,
    /// Give this key a new random value, by default no shorter than the one that it has; may be repeated
    #[arg(long, value_name = "KEY[=LENGTH]")]
    rotate: Vec<String>,
}

/// Made once, so that a write that is planned again is the same write.
#[derive(Default)]
pub struct Generated {
    /// For a Secret that lacks these keys.
    pub values: BTreeMap<String, SecretValue>,
    /// The keys that keep a value that they have.
    pub only_if_missing: BTreeSet<String>,
    /// For each key that is rotated with no length: text for the longest value that it may need.
    longest: BTreeMap<String, String>,
}

impl Generated {
    /// The values that differ from [`Self::values`] because of what this Secret has.
    pub fn given(&self, secret: &Value) -> impl Iterator<Item = (String, SecretValue)> {
        let stored = |key: &String| secret["data"][key].as_str().and_then(SecretValue::decode);
        let kept =
            (self.only_if_missing.iter()).filter_map(move |key| Some((key.clone(), stored(key)?)));
        let lengthened = self.longest.iter().filter_map(move |(key, text)| {
            let length = stored(key)?
                .expose()
                .len()
                .clamp(DEFAULT_LENGTH, MAX_LENGTH);
            Some((key.clone(), text[..length].to_owned().into()))
        });
        kept.chain(lengthened)
    }
}

impl GenerateArgs {
    pub fn make(&self) -> Result<Generated> {
        let generate = lengths(&self.generate).context("--generate")?;
        let rotate = lengths(&self.rotate).context("--rotate")?;
        let (mut values, mut longest) = (BTreeMap::new(), BTreeMap::new());
        for key in generate.keys().chain(rotate.keys()) {
            let length = [&rotate, &generate].iter().find_map(|flag| *flag.get(key)?);
            let text = random_text(MAX_LENGTH)?;
            let value = text[..length.unwrap_or(DEFAULT_LENGTH)].to_owned();
            values.insert((*key).to_owned(), value.into());
            if length.is_none() && rotate.contains_key(key) {
                longest.insert((*key).to_owned(), text);
            }
        }
        let kept = generate.keys().filter(|key| !rotate.contains_key(*key));
        Ok(Generated {
            values,
            longest,
            only_if_missing: kept.map(|key| (*key).to_owned()).collect(),
        })
    }
}

/// No message repeats an argument, since `KEY=VALUE` is an easy mistake here.
fn lengths(words: &[String]) -> Result<BTreeMap<&str, Option<usize>>, Invalid> {
    let parse = |text: &str| {
        let length = text.parse().ok().filter(|it| (1..=MAX_LENGTH).contains(it));
        length.ok_or_else(|| {
            Invalid::new(format!("the length is not a number from 1 to {MAX_LENGTH}"))
                .hint("write KEY or KEY=LENGTH; a value of your own goes in --from-env")
        })
    };
    let mut lengths = BTreeMap::new();
    for word in words {
        let (key, length) = match word.split_once('=') {
            Some((key, length)) => (key, Some(parse(length)?)),
            None => (word.as_str(), None),
        };
        check_key(key)?;
        if lengths.insert(key, length).is_some() {
            return Err(Invalid::new(format!("the key {key} is given twice")).hint("keep one"));
        }
    }
    Ok(lengths)
}

/// Letters and digits, which need no quoting in a URL, a shell or a config file. Each is as likely
/// as any other, because the other bytes are dropped.
pub fn random_text(length: usize) -> Result<String> {
    let (mut text, mut bytes) = (String::new(), [0; 256]);
    while text.len() < length {
        getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
        let usable = bytes.iter().filter(|byte| byte.is_ascii_alphanumeric());
        text.extend(usable.map(|byte| char::from(*byte)));
    }
    text.truncate(length);
    Ok(text)
}
