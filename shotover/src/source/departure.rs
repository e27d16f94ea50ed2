//! The ways in which the proxy parts with a client that has done nothing wrong.
//!
//! Closing a connection races with the client's next request, however idle it looks, and a driver cannot
//! tell whether a request that it lost has run. So a client is moved to a successor if it can be, and else
//! sent to a sibling if its driver will go. Only the rest are closed, at the safest moment to be had.

use super::Source;
use super::client::{Client, Phase};
use super::transfer::Parcel;
use crate::protocol::presence::Presence;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::sleep;

/// A client that has sent nothing for this long is idle, or waiting for the replies that are held back.
const LULL: Duration = Duration::from_millis(40);
/// Replies are held back for at most this many of those.
const MOST_LULLS: usize = 10;

#[derive(Default)]
pub(super) enum Departure {
    #[default]
    Stays,
    /// To a successor, once nothing is in flight. It has been trying for this many sweeps.
    Moving { to: mpsc::UnboundedSender<Parcel>, sweeps: u32 },
    /// It will be closed when this has passed.
    Dismissed { within: Duration },
    /// It is being closed, and gets its last replies together with the end of the stream.
    Cornered,
}

impl Departure {
    /// A moving client is not read, so that it comes to rest. One slow query must not starve its other
    /// requests, so it is read again for one sweep after 2, 4, 8 and so on.
    pub fn stops_reading(&self) -> bool {
        matches!(self, Self::Moving { sweeps, .. } if *sweeps < 2 || !sweeps.is_power_of_two())
    }
}

/// Whether a driver sends a request to another node when it is told IS_BOOTSTRAPPING, whatever the request.
/// With default policies gocql and Node fail it, and C++ drops the connection with all that is in flight.
pub(super) fn follows_redirects(driver_name: &str) -> bool {
    let name = driver_name.to_ascii_lowercase();
    ["java", "python", "rust", "cdrs"].iter().any(|family| name.contains(family))
}

impl Source {
    /// Sends each client to `successor` as it comes to rest. Those with TLS cannot go: their keys are ours.
    pub fn move_clients(&self, successor: mpsc::UnboundedSender<Parcel>) {
        self.each_client(|client| {
            if !client.has_tls && !client.is_sibling.get() && client.phase.get() == Phase::Open {
                client.depart(Departure::Moving { to: successor.clone(), sweeps: 0 });
            }
        });
    }

    pub fn stop_moving_clients(&self) {
        self.each_client(|client| client.depart(Departure::Stays));
    }

    /// Closes the clients one by one, spread over `duration`, and returns when all are gone.
    pub async fn dismiss_clients(self: Rc<Self>, duration: Duration) {
        // Workers must not all begin at once, and the last client needs time to find its lull.
        let (count, offset) = (self.clients.borrow().len() as f64, fastrand::f64());
        for (index, (_, client)) in self.clients.borrow().iter().enumerate() {
            client.depart(Departure::Dismissed { within: duration.mul_f64(0.9 * (index as f64 + offset) / count) });
        }
        self.until_every_client(|client| client.is_sibling.get()).await;
    }

    pub fn cut_clients_off(&self) {
        self.each_client(|client| client.close());
    }

    /// The first step of leaving: no new request is run here. Returns when none is running.
    pub async fn turn_clients_away(self: Rc<Self>) {
        self.presence.set(Presence::Unready);
        self.each_client(|client| match () {
            () if client.is_sibling.get() => {}
            () if client.state.borrow().follows_redirects => client.advance_to(Phase::Redirecting),
            // It must hear of our removal first.
            () if client.is_registered() => {}
            () => client.close_at_lull(),
        });
        let is_settled = |client: &Client| client.phase.get() == Phase::Redirecting || client.is_registered();
        self.until_every_client(|client| client.is_sibling.get() || is_settled(client) && client.in_flight.get() == 0)
            .await;
    }

    /// The second: siblings that ask are told to remove this proxy.
    pub fn admit_leaving(&self) {
        self.presence.set(Presence::Leaving);
    }

    /// The third: drivers move their control connections. Returns when they have closed the others too.
    pub async fn see_clients_off(self: Rc<Self>) {
        self.each_client(|client| {
            if client.is_registered() {
                client.close_at_lull();
            }
        });
        self.until_every_client(|client| client.is_sibling.get()).await;
    }
}

impl Client {
    pub(super) fn depart(&self, departure: Departure) {
        self.departure.replace(departure);
        self.signal.wake();
    }

    pub(super) fn sweep_departure(self: &Rc<Self>, elapsed: Duration) {
        let is_due = match &mut *self.departure.borrow_mut() {
            Departure::Moving { sweeps, .. } => {
                *sweeps += 1;
                self.signal.wake();
                false
            }
            Departure::Dismissed { within } => {
                *within = within.saturating_sub(elapsed);
                within.is_zero() && !self.is_sibling.get()
            }
            Departure::Stays | Departure::Cornered => false,
        };
        if is_due {
            self.close_at_lull();
        }
    }

    /// A busy client has no quiet moment, so one is made: with its replies held back it soon has nothing
    /// more to send.
    fn close_at_lull(self: &Rc<Self>) {
        self.depart(Departure::Cornered);
        let client = self.clone();
        tokio::task::spawn_local(async move {
            for _ in 0..MOST_LULLS {
                let unsent = client.out.borrow().unsent();
                sleep(LULL).await;
                if client.in_flight.get() == 0 && client.out.borrow().unsent() == unsent {
                    break;
                }
            }
            client.drain();
        });
    }

    #[inline]
    pub(super) fn holds_replies(&self) -> bool {
        self.phase.get() < Phase::Draining && matches!(*self.departure.borrow(), Departure::Cornered)
    }
}
