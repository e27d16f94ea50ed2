//! LoadShedding: finds how many requests the cluster can have in flight without queueing (`controller`), and shares those
//! places out among applications (`places`).

mod controller;
mod latencies;
mod places;
mod probe;

use crate::{Counter, Error, Gauge, Next, Request, Response, Setup, StatusTable, Transform};
use places::Places;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// How often the limit and the queue are looked at while no response comes.
const TICK: Duration = Duration::from_millis(25);
const WRITE_TIMEOUT: i32 = 0x1100;
const READ_TIMEOUT: i32 = 0x1200;

#[derive(Deserialize)]
pub(crate) struct Keys {
    #[serde(default)]
    weights: BTreeMap<String, Weight>,
}

/// In thousandths.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Weight(u64);

pub(crate) struct LoadShedding {
    weights: BTreeMap<String, Weight>,
    places: Arc<Places>,
    delayed: Counter,
    shed: Counter,
    table: Arc<StatusTable>,
}

impl Transform for LoadShedding {
    type Config = Keys;
    const IS_GUARD: bool = false;

    fn new(Keys { weights }: Keys, setup: &mut Setup) -> Result<Self, Error> {
        // A reload in the middle of an incident must not let the flood in again.
        let (chain, name) = (setup.chain().to_owned(), format!("{:?}", (setup.chain(), setup.name())));
        let (places, gauges) = (setup.keep(&name, Places::default), setup.keep(&name, || Gauges::new(&chain)));
        setup.spawn(keep_time(places.clone(), gauges));
        let help = "Requests that LoadShedding held back, by what became of them.";
        let [delayed, shed] = ["delayed", "shed"].map(|outcome| {
            Counter::new("shotover_shedding_requests_total", help, &[("chain", &chain), ("outcome", outcome)])
        });
        let table = setup.status_table("Load shedding", &["Application", "Role", "Outcome"]);
        Ok(Self { weights, places, delayed, shed, table })
    }

    fn wants(&self, request: &Request) -> bool {
        !request.is_prepare() && !request.is_driver_metadata()
    }

    fn reads_rows(&self) -> bool {
        false
    }

    async fn call(&self, request: Request, next: Next<'_>) -> Result<Response, Error> {
        let names = [request.application(), request.role()];
        let weight = names.into_iter().flatten().find_map(|name| self.weights.get(name)).unwrap_or(&Weight::ONE);
        let mut place = self.places.ask(names, weight.0);
        if place.is_waiting() {
            let is_given = place.wait().await;
            self.note_wait(&request, is_given);
            if !is_given {
                return Ok(Response::overloaded(
                    "Shed by the proxy: the cluster is overloaded, and this application is over its share",
                ));
            }
        }
        let response = next.run(request).await?;
        // Other errors come quickly however long the queue is.
        if response.error().is_none_or(|(code, _)| matches!(code, WRITE_TIMEOUT | READ_TIMEOUT)) {
            place.release_as_answered();
        }
        Ok(response)
    }
}

impl LoadShedding {
    fn note_wait(&self, request: &Request, is_given: bool) {
        let (counter, outcome) = if is_given { (&self.delayed, "delayed") } else { (&self.shed, "shed") };
        counter.increment();
        match (request.application(), request.role(), request.client_address()) {
            (None, None, Some(address)) => self.table.count(&[&format!("unnamed, at {}", address.ip()), "", outcome]),
            (application, role, _) => {
                self.table.count(&[application.unwrap_or_default(), role.unwrap_or_default(), outcome])
            }
        }
    }
}

/// They fall to zero when a reload has removed the transform.
struct Gauges([Gauge; 3]);

impl Gauges {
    fn new(chain: &str) -> Self {
        let series = [
            ("shotover_shedding_limit", "How many requests LoadShedding lets be in flight."),
            ("shotover_shedding_in_flight", "Requests that LoadShedding has let through, and that are not answered."),
            ("shotover_shedding_waiting", "Requests that wait for a place."),
        ];
        Self(series.map(|(name, help)| Gauge::new(name, help, &[("chain", chain)])))
    }

    fn set(&self, levels: [usize; 3]) {
        self.0.iter().zip(levels).for_each(|(gauge, level)| gauge.set(level as i64));
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        self.set([0; 3]);
    }
}

async fn keep_time(places: Arc<Places>, gauges: Arc<Gauges>) {
    loop {
        gauges.set(places.tick());
        tokio::time::sleep(TICK).await;
    }
}

impl Weight {
    const ONE: Self = Self(1000);
}

impl TryFrom<f64> for Weight {
    type Error = &'static str;

    fn try_from(weight: f64) -> Result<Self, Self::Error> {
        let thousandths = (0.001..=1000.0).contains(&weight).then(|| (weight * Self::ONE.0 as f64).round() as u64);
        thousandths.map(Self).ok_or("a weight is between 0.001 and 1000")
    }
}
