//! The result source, and the HTTP port that changes it.

use crate::net::http::{Endpoint, Http};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use serde::Deserialize;
use std::io;
use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use tracing::info;

const PATH: &str = "/transform/tee/result-source";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub(crate) enum Side {
    #[serde(rename = "regular-chain")]
    Regular,
    #[serde(rename = "tee-chain")]
    Tee,
}

/// Says which side of a Tee leads. Clones share one setting, and its port stays open until the last is dropped.
#[derive(Clone)]
pub(crate) struct Switch {
    configured: Side,
    tee_leads: Arc<AtomicBool>,
    served: Option<(NonZeroU16, Arc<Endpoint>)>,
}

impl Switch {
    /// A switch with no port, which stays as the file sets it.
    pub fn fixed(configured: Side) -> Self {
        Self { configured, tee_leads: Arc::new(AtomicBool::new(configured == Side::Tee)), served: None }
    }

    pub fn serve(configured: Side, port: NonZeroU16, label: &str, http: &Http) -> io::Result<Self> {
        let switch = Self::fixed(configured);
        let endpoint =
            http.serve((Ipv4Addr::LOCALHOST, port.get()).into(), routes(switch.tee_leads.clone(), label.into()))?;
        Ok(Self { served: Some((port, Arc::new(endpoint))), ..switch })
    }

    pub fn port(&self) -> Option<NonZeroU16> {
        self.served.as_ref().map(|(port, _)| *port)
    }

    /// The side that leads according to the file.
    pub fn configured(&self) -> Side {
        self.configured
    }

    pub fn set_leader(&self, side: Side) {
        self.tee_leads.store(side == Side::Tee, Relaxed);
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
            // Scripts written for the original Shotover expect a 500 here, not a 400.
            return (StatusCode::INTERNAL_SERVER_ERROR, "The body must be regular-chain or tee-chain");
        };
        tee_leads.store(side == 1, Relaxed);
        info!("The result source of Tee {label:?} is now {}", NAMES[side]);
        (StatusCode::OK, "")
    };
    Router::new().route("/", get(async || format!("GET or PUT {PATH}"))).route(PATH, get(read).put(set))
}
