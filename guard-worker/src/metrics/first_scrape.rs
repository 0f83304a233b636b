//! Shows a scraper each new counter at zero once. Prometheus sees no increase in a series that
//! first appears at 1, so a host's first block would otherwise reach no graph and no alert.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    time::{Duration, Instant},
};

use prometheus::proto::{Counter, MetricFamily, MetricType};

/// A scraper that first comes later than this is not told that all the counts so far are news.
const STARTUP_WINDOW: Duration = Duration::from_secs(300);
const MAX_SCRAPERS: usize = 64;

/// Remembers which series each scraper has seen.
pub struct ZeroFirstScrape {
    started: Instant,
    hasher: RandomState,
    scrapes: u64,
    /// The number of the scrape in which each series was first seen.
    first_seen: HashMap<u64, u64>,
    last_scrape: HashMap<IpAddr, u64>,
}

impl ZeroFirstScrape {
    pub fn new(started: Instant) -> Self {
        Self {
            started,
            hasher: RandomState::new(),
            scrapes: 0,
            first_seen: HashMap::new(),
            last_scrape: HashMap::new(),
        }
    }

    pub fn zero_new_series(
        &mut self,
        families: &mut [MetricFamily],
        scraper: IpAddr,
        now: Instant,
    ) {
        self.scrapes += 1;
        let is_young = now.duration_since(self.started) < STARTUP_WINDOW;
        let unknown = if is_young { 0 } else { self.scrapes };
        let seen_up_to = self.note_scrape(scraper).unwrap_or(unknown);
        for family in families {
            if family.get_field_type() != MetricType::COUNTER {
                continue;
            }
            let name = self.hasher.hash_one(family.name());
            // One with no labels is there from the start, and may carry on from the last worker.
            for series in
                (family.mut_metric().iter_mut()).filter(|series| !series.get_label().is_empty())
            {
                let values: Vec<_> = series
                    .get_label()
                    .iter()
                    .map(|label| label.value())
                    .collect();
                let key = self.hasher.hash_one((name, values));
                if *self.first_seen.entry(key).or_insert(self.scrapes) > seen_up_to {
                    series.set_counter(Counter::default());
                }
            }
        }
    }

    /// Returns the number of the scraper's last scrape.
    fn note_scrape(&mut self, scraper: IpAddr) -> Option<u64> {
        let last = self.last_scrape.insert(scraper, self.scrapes);
        if self.last_scrape.len() > MAX_SCRAPERS {
            let oldest = self.last_scrape.values().min().copied();
            self.last_scrape.retain(|_, scrape| Some(*scrape) != oldest);
        }
        last
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::catalogue::Registrar;

    #[test]
    fn each_scraper_sees_one_zero_and_a_late_one_sees_no_false_rise() {
        let catalogue = Registrar::default();
        let start = Instant::now();
        let blocks = catalogue.counters("total", &["rule"], "Blocks").unwrap();
        let mut first_scrape = ZeroFirstScrape::new(start);
        let mut scrape = |host: u8, after: Duration| {
            let mut families = catalogue.gather();
            first_scrape.zero_new_series(&mut families, [127, 0, 0, host].into(), start + after);
            let page = prometheus::TextEncoder::new().encode_to_string(&families);
            let value = |line: &str| line.chars().last().unwrap();
            page.unwrap().lines().skip(2).map(value).collect::<String>()
        };
        blocks.with_label_values(&["a"]).inc();
        let early = [1, 2, 1].map(|host| scrape(host, Duration::ZERO));
        assert_eq!(early, ["0", "0", "1"]);
        blocks.with_label_values(&["b"]).inc();
        let late = [3, 1, 2, 1].map(|host| scrape(host, STARTUP_WINDOW));
        assert_eq!(late, ["11", "10", "10", "11"]);
    }
}
