//! Counts connections and requests, so that nobody takes them all.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use guard_worker::http::Allowance;
use tokio::sync::Notify;

/// How many seats each name holds. A name that holds none is forgotten.
#[derive(Clone, Default)]
pub struct Seats(Rc<RefCell<HashMap<String, (usize, Allowance)>>>);

pub struct Seat {
    seats: Seats,
    name: String,
    /// Shared by all seats of the name.
    pub allowance: Allowance,
}

impl Seats {
    pub fn take(&self, name: &str, limit: usize) -> Option<Seat> {
        let mut seats = self.0.borrow_mut();
        let (held, allowance) = seats.entry(name.into()).or_default();
        (*held < limit).then(|| {
            *held += 1;
            Seat {
                seats: self.clone(),
                name: name.into(),
                allowance: allowance.clone(),
            }
        })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut seats = self.seats.0.borrow_mut();
        match seats.get_mut(&self.name) {
            Some((held, _)) if *held > 1 => *held -= 1,
            _ => drop(seats.remove(&self.name)),
        }
    }
}

/// All connections. When it is full, the oldest with no authenticated request open makes room.
#[derive(Default)]
pub struct Lobby {
    arrivals: Cell<u64>,
    present: Rc<RefCell<BTreeMap<u64, Rc<Visitor>>>>,
}

#[derive(Default)]
pub struct Visitor {
    pub is_known: Cell<bool>,
    pub is_served: Cell<bool>,
    pub evicted: Notify,
}

pub struct Place {
    arrival: u64,
    present: Rc<RefCell<BTreeMap<u64, Rc<Visitor>>>>,
    pub visitor: Rc<Visitor>,
}

impl Lobby {
    pub fn enter(&self, limit: usize) -> Option<Place> {
        let mut present = self.present.borrow_mut();
        if present.len() >= limit {
            // Strangers go before callers that are between requests.
            let waiting = present.iter().filter(|(_, it)| !it.is_served.get());
            let (&oldest, _) = waiting.min_by_key(|(_, it)| it.is_known.get())?;
            present.remove(&oldest)?.evicted.notify_one();
        }
        let arrival = self.arrivals.replace(self.arrivals.get() + 1);
        Some(Place {
            arrival,
            present: Rc::clone(&self.present),
            visitor: Rc::clone(present.entry(arrival).or_default()),
        })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.present.borrow_mut().remove(&self.arrival);
    }
}
