//! What a rule or a gate asks of a node's condition, and the answer.

use std::{fmt, str::FromStr, time::Duration};

use jiff::{SignedDuration, Timestamp};

use crate::{
    input::{
        duration,
        invalid::{Invalid, suggest},
    },
    model::{key, node::Node},
};

pub(crate) const STATUSES: [&str; 3] = ["True", "False", "Unknown"];

/// Whether something is true of a node. Of several that must all hold, the least decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Fails,
    /// With the time at which it will be known, if time alone can tell.
    Unknown(Option<Timestamp>),
    Holds,
}

impl Verdict {
    pub fn of(holds: bool) -> Self {
        if holds { Self::Holds } else { Self::Fails }
    }

    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown(a), Self::Unknown(b)) => Self::Unknown(a.into_iter().chain(b).min()),
            _ => self.min(other),
        }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Fails => Self::Holds,
            Self::Holds => Self::Fails,
            unknown => unknown,
        }
    }

    pub fn known_at(self) -> Option<Timestamp> {
        match self {
            Self::Unknown(at) => at,
            _ => None,
        }
    }
}

/// `TYPE=STATUS` or `TYPE!=STATUS`, and for how long that must have been so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ConditionTest {
    pub kind: String,
    pub status: &'static str,
    pub negated: bool,
    pub lasting: Duration,
}

impl ConditionTest {
    pub fn new(kind: &str, status: &str) -> Result<Self, Invalid> {
        if key::check_annotation(kind).is_err() {
            return Err(Invalid::new(format!("invalid condition type {kind:?}"))
                .hint("write TYPE=STATUS, as in Ready=True"));
        }
        let known = STATUSES.into_iter().find(|known| *known == status);
        Ok(Self {
            kind: kind.to_owned(),
            status: known.ok_or_else(|| {
                Invalid::new(format!("unknown status {status:?}")).hint(suggest(status, &STATUSES))
            })?,
            negated: false,
            lasting: Duration::ZERO,
        })
    }

    /// `TYPE=STATUS` or `TYPE!=STATUS`.
    pub fn comparison(&self) -> String {
        let sign = if self.negated { "!=" } else { "=" };
        [&self.kind, sign, self.status].concat()
    }

    /// As a policy writes `for`, unless any time will do.
    pub fn duration(&self) -> Option<String> {
        let lasting = SignedDuration::try_from(self.lasting).ok()?;
        (!lasting.is_zero()).then(|| format!("{lasting:#}").replace(' ', ""))
    }

    /// It is unknown while it has yet to last long enough. Without a clock, that is not asked.
    pub fn verdict(&self, node: &Node, now: Option<Timestamp>) -> Verdict {
        let found = node.condition(&self.kind);
        if found.is_some_and(|found| *found.status == *self.status) == self.negated {
            return Verdict::Fails;
        }
        let Some(now) = now.filter(|_| !self.lasting.is_zero()) else {
            return Verdict::Holds;
        };
        let since = found.map_or(node.created, |found| found.since);
        match since.and_then(|since| since.checked_add(self.lasting).ok()) {
            Some(end) if end <= now => Verdict::Holds,
            end => Verdict::Unknown(end),
        }
    }
}

/// `Ready`, `Ready=True` or `Ready!=False for 5m`.
impl FromStr for ConditionTest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (text, lasting) = text.split_once(" for ").unwrap_or((text, "0"));
        let (kind, status) = text.split_once('=').unwrap_or((text, "True"));
        let negated = kind.strip_suffix('!');
        Ok(Self {
            negated: negated.is_some(),
            lasting: duration::parse(lasting)?,
            ..Self::new(negated.unwrap_or(kind), status)?
        })
    }
}

impl fmt::Display for ConditionTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.comparison())?;
        self.duration()
            .map_or(Ok(()), |duration| write!(f, " for {duration}"))
    }
}
