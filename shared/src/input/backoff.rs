//! How long to wait before trying again: the one formula of every retry loop.

use std::time::Duration;

/// `first` in round 0, and twice as long in each later round, up to `max`.
pub fn delay(round: u32, first: Duration, max: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(round)).min(max)
}

/// Takes up to a quarter off `delay`, so that clients that failed together do not return
/// together. `chance` is a random number from 0 to 1.
pub fn jitter(delay: Duration, chance: f64) -> Duration {
    delay.mul_f64(0.75 + chance / 4.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_its_limit_and_stays_there() {
        let (first, max) = (Duration::from_millis(200), Duration::from_secs(1));
        let delays = [0, 1, 2, 3, 32, u32::MAX].map(|round| delay(round, first, max).as_millis());
        assert_eq!(delays, [200, 400, 800, 1000, 1000, 1000]);
    }

    #[test]
    fn jitter_takes_off_at_most_a_quarter() {
        let delays = [0.0, 0.5, 1.0].map(|chance| jitter(Duration::from_secs(8), chance).as_secs());
        assert_eq!(delays, [6, 7, 8]);
    }
}
