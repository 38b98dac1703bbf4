//! A rule's `active`.

use crate::{
    input::{invalid::Invalid, time},
    policy::{
        Window,
        syntax::{self, At, Scalar},
    },
};

pub fn window(written: &Option<At<syntax::Active>>) -> Result<Window, Invalid> {
    let Some(written) = written else {
        return Ok(Window::default());
    };
    let edge = |text: &Option<At<Scalar>>| {
        let parse = |text: &At<Scalar>| text.then(|text| time::parse(&text.0));
        text.as_ref().map(parse).transpose()
    };
    written.then(|active| match (edge(&active.from)?, edge(&active.until)?) {
        (None, None) => Err(Invalid::new("`active` is empty")
            .hint("give `from`, `until` or both, or leave it out to mean always")),
        (Some(from), Some(until)) if until <= from => {
            Err(Invalid::new("the window ends before it starts").hint("put `until` after `from`"))
        }
        (from, until) => Ok(Window { from, until }),
    })
}
