//! The policy's JSON Schema, for editors.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};

use super::syntax::{self, At, Entries, Patterns, Scalar, TextOr};

pub fn schema() -> serde_json::Value {
    schema_of::<syntax::Policy>()
}

/// The schema of a file that a policy includes.
pub fn team_file_schema() -> serde_json::Value {
    schema_of::<syntax::TeamFile>()
}

fn schema_of<T: JsonSchema>() -> serde_json::Value {
    SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}

macro_rules! inline_schema {
    ($name:ident $(<$inner:ident>)?, |$generator:pat_param| $schema:expr) => {
        impl$(<$inner: JsonSchema>)? JsonSchema for $name$(<$inner>)? {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                [stringify!($name) $(, &$inner::schema_name())?].concat().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

inline_schema!(At<T>, |generator| generator.subschema_for::<T>());
inline_schema!(
    Scalar,
    |_| json_schema!({"type": ["string", "number", "boolean"]})
);
inline_schema!(Entries<T>, |generator| {
    json_schema!({"type": "object", "additionalProperties": generator.subschema_for::<T>()})
});
inline_schema!(Patterns, |generator| {
    json_schema!({"anyOf": [{"type": "string"}, generator.subschema_for::<Vec<Scalar>>()]})
});
inline_schema!(
    TextOr<T>,
    |generator| json_schema!({"anyOf": [{"type": "string"}, generator.subschema_for::<T>()]})
);
