//! What a source does with all its clients when the process is upgraded or stops.

use super::Source;
use super::client::Client;
use super::departure::Departure;
use super::mover::Mover;
use super::state::Phase;
use shotover_cql::protocol::presence::Presence;
use std::rc::Rc;
use std::time::Duration;

impl Source {
    /// Sends each client to `successor` once it has nothing in flight. TLS clients stay, since their keys cannot move.
    pub fn move_clients(&self, successor: &Mover) {
        self.each_client(|client| {
            if client.can_move() {
                client.depart(Departure::Moving { to: successor.clone(), sweeps: 0 });
            }
        });
    }

    pub fn stop_moving_clients(&self) {
        self.each_client(|client| drop(client.depart(Departure::Stays)));
    }

    /// Closes the clients one by one, spread over `duration`, and returns when all are gone.
    pub async fn dismiss_clients(self: Rc<Self>, duration: Duration) {
        self.dismiss(duration, |_| true);
        self.until_every_client(|client| client.is_sibling()).await;
    }

    /// Has each client that `is_chosen` closed in its turn, before `duration` has passed.
    pub(super) fn dismiss(&self, duration: Duration, is_chosen: impl Fn(&Client) -> bool) {
        let schedule = self.context.active().settings.schedule.current();
        self.each_client(|client| {
            if !client.is_sibling() && is_chosen(client) {
                let pool = (client.address().ip(), client.state().traits.pool);
                client.depart(Departure::dismissed(schedule.add(pool, client.traffic()), duration));
            }
        });
    }

    pub fn cut_clients_off(&self) {
        self.each_client(|client| client.close());
    }

    /// The first step of leaving: redirects or closes clients. Returns when none has a request in flight.
    pub async fn turn_clients_away(self: Rc<Self>) {
        self.context.presence.set(Presence::Unready);
        self.each_client(|client| match () {
            () if client.is_sibling() => {}
            () if client.state().traits.follows_redirects => client.redirect(),
            // A client that registered for events must first hear that this proxy is removed.
            () if client.is_registered() => {}
            () => client.close_at_lull(),
        });
        let is_settled = |client: &Client| client.phase() == Phase::Redirecting || client.is_registered();
        self.until_every_client(|client| client.is_sibling() || is_settled(client) && client.in_flight() == 0).await;
    }

    /// The second step of leaving: siblings that probe this proxy are told to remove it.
    pub fn announce_leaving(&self) {
        self.context.presence.set(Presence::Leaving);
    }

    /// The third step of leaving: closes drivers' control connections. Returns when drivers have closed the rest.
    pub async fn see_clients_off(self: Rc<Self>) {
        self.each_client(|client| {
            if client.is_registered() {
                client.close_at_lull();
            }
        });
        self.until_every_client(|client| client.is_sibling()).await;
    }
}
