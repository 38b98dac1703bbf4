//! How many nodes may be disrupted without a hold, and how fast.

use std::time::Duration;

use crate::input::invalid::Invalid;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum MaxNodes {
    /// 20%, and at least 3.
    #[default]
    Default,
    Count(usize),
    Percent(usize),
}

impl std::str::FromStr for MaxNodes {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parsed = match text.strip_suffix('%') {
            Some(percent) => percent
                .parse()
                .ok()
                .filter(|percent| *percent <= 100)
                .map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        };
        parsed.ok_or_else(|| {
            Invalid::new(format!("invalid maxNodes {text:?}"))
                .hint("use a count such as 5, or 0% to 100%")
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rollout {
    pub(super) max_nodes: MaxNodes,
    /// The least time between two changes that evict.
    pub eviction_interval: Duration,
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            max_nodes: MaxNodes::Default,
            eviction_interval: Duration::from_secs(10),
        }
    }
}

impl Rollout {
    /// The most nodes, of a cluster with `total`, that may wait for a disruptive change without a hold.
    pub fn limit(&self, total: usize) -> usize {
        let share = |percent: usize| (total * percent).div_ceil(100);
        match self.max_nodes {
            MaxNodes::Default => share(20).max(3),
            MaxNodes::Count(count) => count,
            MaxNodes::Percent(percent) => share(percent),
        }
    }

    pub fn holds(&self, disrupted: usize, total: usize) -> bool {
        disrupted > self.limit(total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_rounds_up_and_only_the_default_has_a_floor() {
        let limit = |text: &str, total| {
            Rollout {
                max_nodes: text.parse().unwrap(),
                ..Rollout::default()
            }
            .limit(total)
        };
        assert_eq!(
            [
                limit("10%", 11),
                limit("20%", 4),
                limit("0", 9),
                limit("7", 2)
            ],
            [2, 1, 0, 7]
        );
        assert_eq!(
            [Rollout::default().limit(4), Rollout::default().limit(51)],
            [3, 11]
        );
    }
}
