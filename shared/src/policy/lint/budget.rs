//! A bound on the work of a lint. Some policies need a comparison for each pair of rules.

pub struct Budget(Option<usize>);

impl Budget {
    pub fn of(comparisons: usize) -> Self {
        Self(Some(comparisons))
    }

    /// Whether a search has stopped short.
    pub fn is_overdrawn(&self) -> bool {
        self.0.is_none()
    }

    /// `None` if the search must stop.
    pub fn spend(&mut self, comparisons: usize) -> Option<()> {
        self.0 = self.0?.checked_sub(comparisons);
        self.0.map(drop)
    }
}
