//! The kinds of value that a policy is written in, each with its place.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{
        MapAccess, SeqAccess, Visitor,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};

use crate::input::{
    invalid::{Invalid, Place},
    yaml,
};

pub type Texts = Vec<At<String>>;

/// Keeps a field that is written but left empty apart from one that is left out. In a `match`, the
/// second means everything, and the first is a mistake.
pub fn given<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<Option<At<T>>, D::Error> {
    let At { value, place } = At::<Option<T>>::deserialize(deserializer)?;
    let value = value.unwrap_or_default();
    Ok(Some(At { value, place }))
}

/// A value and where it stands.
pub struct At<T> {
    pub value: T,
    pub place: Place,
}

impl<T> At<T> {
    /// Gives an error of `check` this place, unless it has a closer one.
    pub fn then<'a, U>(
        &'a self,
        check: impl FnOnce(&'a T) -> Result<U, Invalid>,
    ) -> Result<U, Invalid> {
        check(&self.value).map_err(|error| Invalid {
            place: error.place.or(Some(self.place)),
            ..error
        })
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = serde_saphyr::Spanned::deserialize(deserializer)?;
        Ok(Self {
            value: spanned.value,
            place: yaml::place(spanned.referenced),
        })
    }
}

/// Text as it is written, even where YAML would read a number or a boolean.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct Scalar(pub String);

/// A map, in the order in which it is written.
pub struct Entries<T = Scalar>(pub Vec<(At<String>, At<T>)>);

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct EntriesVisitor<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for EntriesVisitor<T> {
            type Value = Entries<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a map of keys to values")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose())
                    .collect::<Result<_, _>>()
                    .map(Entries)
            }
        }
        deserializer.deserialize_map(EntriesVisitor(PhantomData))
    }
}

/// A short form as text, or a long one as a map. Unlike an untagged enum, it keeps the errors and
/// the unquoted text inside the map.
pub enum TextOr<T> {
    Text(String),
    Map(T),
}

impl<T> Default for TextOr<T> {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrVisitor<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for TextOrVisitor<T> {
            type Value = TextOr<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("quoted text or a map")
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(TextOr::Text(text.to_owned()))
            }

            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok(TextOr::default())
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(TextOr::Map)
            }
        }
        deserializer.deserialize_any(TextOrVisitor(PhantomData))
    }
}

/// One pattern, or a list of which any will do.
#[derive(Default)]
pub struct Patterns(pub Vec<Scalar>);

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct PatternsVisitor;
        impl<'de> Visitor<'de> for PatternsVisitor {
            type Value = Patterns;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("quoted text or a list")
            }

            fn visit_str<E>(self, text: &str) -> Result<Patterns, E> {
                Ok(Patterns(vec![Scalar(text.to_owned())]))
            }

            fn visit_unit<E>(self) -> Result<Patterns, E> {
                Ok(Patterns::default())
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Patterns, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items)).map(Patterns)
            }
        }
        deserializer.deserialize_any(PatternsVisitor)
    }
}
