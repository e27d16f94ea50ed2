//! The operator's HTTP port: metrics, health checks and the status page. Nothing on it changes traffic.

mod board;
mod exposition;
mod metrics;
mod overview;
mod readiness;

pub(crate) use overview::{InForce, Log, Overview};

use crate::net::http::{Endpoint, Http};
use crate::observe::{Counter, Gauge, Limit};
use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use axum::routing::{get, put};
use axum::{Json, Router, middleware};
use board::Board;
use parking_lot::Mutex;
use readiness::Readiness;
use std::net::SocketAddr;
use std::sync::Arc;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio::time::MissedTickBehavior;
use tracing::{error, info};

/// The page shows text that clients chose. Even if some became markup, it could run and load nothing.
const CONTENT_POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'";

/// The running admin port, which closes when this is dropped.
pub(crate) struct Admin {
    _endpoint: Endpoint,
    _collector: JoinSet<()>,
}

struct Shared {
    overview: Arc<Overview>,
    board: Mutex<Board>,
    readiness: Readiness,
}

/// Opens the admin port, on the control thread only. If it cannot be opened, that is logged and the proxy serves on.
/// `gather` has each worker hand over its samples.
pub(crate) fn start(
    address: SocketAddr,
    http: &Http,
    overview: Arc<Overview>,
    gather: impl AsyncFn() + 'static,
) -> Option<Admin> {
    Limit::register();
    if [true, false].into_iter().all(|succeeded| reloads(succeeded).get() == 0) {
        last_reload().set(1);
    }
    let board = Board::new(overview.clone(), Instant::now()).into();
    let shared = Arc::new(Shared { overview, board, readiness: Readiness::default() });
    let endpoint = http
        .serve(address, routes(shared.clone()))
        .inspect_err(|error| error!("Cannot serve metrics and status on {address}: {error}"))
        .ok()?;
    info!("The status page is at http://{address}/");
    let mut collector = JoinSet::new();
    collector.spawn_local(async move {
        let supervisor = &shared.overview.services.supervisor;
        supervisor.restarting("gathers the status page's figures", async || collect(&shared, &gather).await).await;
    });
    Some(Admin { _endpoint: endpoint, _collector: collector })
}

pub(crate) fn note_reload(overview: &Overview, failure: Option<&anyhow::Error>) {
    reloads(failure.is_none()).increment();
    last_reload().set(failure.is_none().into());
    overview.set_reload_failure(failure.map(|cause| format!("{cause:#}")));
}

fn reloads(succeeded: bool) -> Counter {
    let outcome = if succeeded { "success" } else { "failure" };
    Counter::new("shotover_reloads_total", "Attempts to reload the configuration.", &[("outcome", outcome)])
}

fn last_reload() -> Gauge {
    Gauge::new(
        "shotover_last_reload_successful",
        "0 if the last reload failed, so that the files are not in force.",
        &[],
    )
}

async fn collect(shared: &Shared, gather: &impl AsyncFn()) {
    let mut periods = tokio::time::interval_at(Instant::now() + board::PERIOD, board::PERIOD);
    periods.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        periods.tick().await;
        // The samples of a worker that is held up count towards a later period.
        drop(tokio::time::timeout(board::PERIOD / 4, gather()).await);
        shared.board.lock().advance(Instant::now());
    }
}

fn routes(shared: Arc<Shared>) -> Router {
    let file = |kind: &'static str, content: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], content));
    let script = |content| file("text/javascript; charset=utf-8", content);
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("page/index.html")))
        .route("/status.css", file("text/css; charset=utf-8", include_str!("page/status.css")))
        .route("/status.js", script(include_str!("page/status.js")))
        .route("/dom.js", script(include_str!("page/dom.js")))
        .route("/format.js", script(include_str!("page/format.js")))
        .route("/sections.js", script(include_str!("page/sections.js")))
        .route("/table.js", script(include_str!("page/table.js")))
        .route("/status.json", get(async |State(shared): State<Arc<Shared>>| Json(shared.board.lock().status())))
        .route("/metrics", get(serve_metrics))
        .route("/healthz", get(serve_health))
        .route("/readyz", get(serve_readiness))
        .route("/filter", put(set_filter))
        .layer(middleware::map_response(with_fixed_headers))
        .with_state(shared)
}

async fn serve_metrics(State(shared): State<Arc<Shared>>) -> ([(header::HeaderName, &'static str); 1], String) {
    ([(header::CONTENT_TYPE, exposition::CONTENT_TYPE)], metrics::render(&shared.overview, &shared.board.lock()))
}

async fn serve_health(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    match shared.overview.services.supervisor.check() {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(dead) => (StatusCode::SERVICE_UNAVAILABLE, format!("not healthy: {dead}\n")),
    }
}

async fn serve_readiness(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    let is_being_answered = shared.board.lock().nodes_are_answering();
    match shared.readiness.check(&shared.overview, is_being_answered).await {
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")),
    }
}

async fn set_filter(State(shared): State<Arc<Shared>>, directives: String) -> (StatusCode, String) {
    match shared.overview.log.set_filter(&directives) {
        Ok(()) => (StatusCode::OK, "Filter set".into()),
        // Scripts written for the original Shotover expect a 500 here, not a 400.
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")),
    }
}

async fn with_fixed_headers(mut response: Response) -> Response {
    response.headers_mut().extend([
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_POLICY)),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}
