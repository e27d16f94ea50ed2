//! The result source, and the HTTP port that changes it.

use crate::net::http::{self, Server};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use serde::Deserialize;
use std::io;
use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use tracing::info;

const PATH: &str = "/transform/tee/result-source";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub(crate) enum Side {
    #[serde(rename = "regular-chain")]
    Regular,
    #[serde(rename = "tee-chain")]
    Tee,
}

pub(crate) struct Switch {
    tee_leads: Arc<AtomicBool>,
    _server: Option<Arc<Server>>,
}

/// A switch that is being served.
struct Served {
    port: NonZeroU16,
    configured: Side,
    tee_leads: Weak<AtomicBool>,
    server: Weak<Server>,
}

fn served() -> MutexGuard<'static, Vec<Served>> {
    static SERVED: Mutex<Vec<Served>> = Mutex::new(Vec::new());
    let mut served = SERVED.lock().unwrap_or_else(PoisonError::into_inner);
    served.retain(|it| it.server.strong_count() > 0);
    served
}

/// For an upgrade: the port of each switch that is not set as its file says, and whether the tee chain leads.
pub(crate) fn flipped_switches() -> Vec<(NonZeroU16, bool)> {
    let flipped = |it: &Served| {
        let tee_leads = it.tee_leads.upgrade()?.load(Relaxed);
        (tee_leads != (it.configured == Side::Tee)).then_some((it.port, tee_leads))
    };
    served().iter().filter_map(flipped).collect()
}

pub(crate) fn flip_switches(flipped: &[(NonZeroU16, bool)]) {
    for &(port, tee_leads) in flipped {
        let switch = served().iter().find(|it| it.port == port).and_then(|it| it.tee_leads.upgrade());
        switch.inspect(|switch| switch.store(tee_leads, Relaxed));
    }
}

impl Switch {
    /// A reload that keeps the port and the configured side gets the switch that is running, as it is set now.
    pub fn new(configured: Side, port: Option<NonZeroU16>, label: &str) -> io::Result<Self> {
        let tee_leads = Arc::new(AtomicBool::new(configured == Side::Tee));
        let Some(port) = port else { return Ok(Self { tee_leads, _server: None }) };

        let mut served = served();
        let running = served.iter().find(|it| (it.port, it.configured) == (port, configured));
        if let Some((tee_leads, server)) = running.and_then(|it| it.tee_leads.upgrade().zip(it.server.upgrade())) {
            return Ok(Self { tee_leads, _server: Some(server) });
        }
        let address = (Ipv4Addr::LOCALHOST, port.get()).into();
        let server = Arc::new(http::serve(address, routes(tee_leads.clone(), label.into()))?);
        served.push(Served {
            port,
            configured,
            tee_leads: Arc::downgrade(&tee_leads),
            server: Arc::downgrade(&server),
        });
        Ok(Self { tee_leads, _server: Some(server) })
    }

    #[inline]
    pub fn leader(&self) -> Side {
        if self.tee_leads.load(Relaxed) { Side::Tee } else { Side::Regular }
    }
}

fn routes(tee_leads: Arc<AtomicBool>, label: Arc<str>) -> Router {
    const NAMES: [&str; 2] = ["regular-chain", "tee-chain"];
    let current = tee_leads.clone();
    let read = move || async move { NAMES[usize::from(current.load(Relaxed))] };
    let set = move |body: String| async move {
        let Some(side) = NAMES.iter().position(|name| *name == body.trim()) else {
            // Scripts written for Shotover expect this status.
            return (StatusCode::INTERNAL_SERVER_ERROR, "The body must be regular-chain or tee-chain");
        };
        tee_leads.store(side == 1, Relaxed);
        info!("The result source of Tee {label:?} is now {}", NAMES[side]);
        (StatusCode::OK, "")
    };
    Router::new().route("/", get(async || format!("GET or PUT {PATH}"))).route(PATH, get(read).put(set))
}
