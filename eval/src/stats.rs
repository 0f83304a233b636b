//! Rates, their uncertainty and their targets.

use std::fmt;

/// The normal quantile for 95% confidence, two-sided.
const Z: f64 = 1.959_964;

/// A count out of a total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rate {
    pub count: u64,
    pub total: u64,
}

impl Rate {
    /// `None` when nothing was measured.
    pub fn percent(self) -> Option<f64> {
        (self.total > 0).then(|| 100.0 * self.count as f64 / self.total as f64)
    }

    /// The Wilson score interval in percent. Unlike the normal one, it has a width at 0 and 100.
    pub fn interval(self) -> (f64, f64) {
        if self.total == 0 {
            return (0.0, 100.0);
        }
        let count = self.count as f64;
        let total = self.total as f64;
        let centre = count + Z * Z / 2.0;
        let margin = Z * (count * (total - count) / total + Z * Z / 4.0).sqrt();
        let percent = |bound: f64| (100.0 * bound / (total + Z * Z)).clamp(0.0, 100.0);
        (percent(centre - margin), percent(centre + margin))
    }
}

/// A bound in parts per thousand, so that a rate right on it is compared exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    AtLeast(u64),
    AtMost(u64),
}

impl Target {
    pub const ALL: Self = Self::AtLeast(1000);
    pub const NONE: Self = Self::AtMost(0);

    /// An empty set meets no target: its data has gone missing.
    pub fn is_met_by(self, Rate { count, total }: Rate) -> bool {
        total > 0
            && match self {
                Self::AtLeast(permille) => count * 1000 >= permille * total,
                Self::AtMost(permille) => count * 1000 <= permille * total,
            }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ALL => f.write_str("all"),
            Self::NONE => f.write_str("none"),
            Self::AtLeast(permille) => write!(f, ">= {}%", permille as f64 / 10.0),
            Self::AtMost(permille) => write!(f, "<= {}%", permille as f64 / 10.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(count: u64, total: u64) -> Rate {
        Rate { count, total }
    }

    #[test]
    fn intervals_match_values_worked_out_from_the_textbook_form() {
        for (count, total, low, high) in [
            (50, 100, 40.383, 59.617),
            (0, 10, 0.0, 27.753),
            (10, 10, 72.247, 100.0),
            (1, 10, 1.788, 40.415),
        ] {
            let found = rate(count, total).interval();
            assert!((found.0 - low).abs() < 0.001, "{count}/{total}: {found:?}");
            assert!((found.1 - high).abs() < 0.001, "{count}/{total}: {found:?}");
        }
    }

    #[test]
    fn a_target_is_met_on_its_bound_and_missed_one_row_past_it() {
        assert!(Target::AtLeast(970).is_met_by(rate(97, 100)));
        assert!(!Target::AtLeast(970).is_met_by(rate(96, 100)));
        assert!(Target::AtMost(2).is_met_by(rate(4, 2000)));
        assert!(!Target::AtMost(2).is_met_by(rate(5, 2000)));
        assert!(!Target::ALL.is_met_by(rate(99_999, 100_000)));
        assert!(!Target::NONE.is_met_by(rate(1, 100_000)));
    }

    #[test]
    fn an_empty_set_has_no_rate_and_meets_no_target() {
        assert_eq!(rate(0, 0).percent(), None);
        assert!(!Target::NONE.is_met_by(rate(0, 0)));
        assert!(!Target::ALL.is_met_by(rate(0, 0)));
    }
}
