//! The HTTP port that reads and changes one Tee's result source.

use super::mirror::Mirror;
use super::side::Side;
use crate::net::http::{Endpoint, Http};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use std::io;
use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::sync::Arc;

const PATH: &str = "/transform/tee/result-source";
const NAMES: [&str; 2] = ["regular-chain", "tee-chain"];

/// The port stays open until this is dropped.
pub(crate) struct SwitchPort {
    pub number: NonZeroU16,
    _endpoint: Endpoint,
}

impl SwitchPort {
    pub fn open(number: NonZeroU16, mirror: Arc<Mirror>, http: &Http) -> io::Result<Arc<Self>> {
        let endpoint = http.serve((Ipv4Addr::LOCALHOST, number.get()).into(), routes(mirror))?;
        Ok(Arc::new(Self { number, _endpoint: endpoint }))
    }
}

fn routes(mirror: Arc<Mirror>) -> Router {
    let current = mirror.clone();
    let read = move || async move { *current.leader().of(&NAMES) };
    let set = move |body: String| async move {
        let Some(side) = Side::BOTH.into_iter().find(|side| *side.of(&NAMES) == body.trim()) else {
            // Scripts written for the original Shotover expect a 500 here, not a 400.
            return (StatusCode::INTERNAL_SERVER_ERROR, "The body must be regular-chain or tee-chain");
        };
        mirror.set_leader(side);
        (StatusCode::OK, "")
    };
    Router::new().route("/", get(async || format!("GET or PUT {PATH}"))).route(PATH, get(read).put(set))
}
