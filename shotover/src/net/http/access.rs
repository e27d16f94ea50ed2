//! Who may use the HTTP ports, and the record of what they change.

use crate::throttle::warn_throttled;
use crate::yaml::read_text;
use anyhow::{Result, ensure};
use axum::Extension;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{AppendHeaders, IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::sha::sha256;
use parking_lot::Mutex;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use tracing::info;

/// The log target of changes, which no filter hides.
pub(crate) const CHANGES: &str = module_path!();
const PROBES: [&str; 2] = ["/healthz", "/readyz"];
const MAX_BODY_BYTES: usize = 16 << 10;

/// Held as a digest, so that the time that a comparison takes says nothing of the token.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Token([u8; 32]);

impl Token {
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let token = text.trim();
        let is_usable = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(is_usable, "{} must hold one token, of ASCII letters, digits and punctuation", path.display());
        Ok(Self(sha256(token.as_bytes())))
    }

    /// Browsers cannot send a bearer token, but will ask their user for a password.
    fn presented_in(headers: &HeaderMap) -> Option<Self> {
        let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let token = match &*scheme.to_ascii_lowercase() {
            "bearer" => value.trim().into(),
            "basic" => BASE64_STANDARD.decode(value.trim()).ok()?.splitn(2, |&byte| byte == b':').nth(1)?.to_vec(),
            _ => return None,
        };
        Some(Self(sha256(&token)))
    }
}

pub(super) type SharedToken = Arc<Mutex<Option<Token>>>;

pub(super) async fn guard(
    State(token): State<SharedToken>,
    Extension(peer): Extension<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let (token, (head, body)) = (*token.lock(), request.into_parts());
    let (is_change, asked) = (!head.method.is_safe(), format!("{} {}", head.method, head.uri.path()));
    let refusal = match token {
        _ if PROBES.contains(&head.uri.path()) && !is_change => None,
        Some(token) => (Token::presented_in(&head.headers) != Some(token)).then(ask_for_token),
        None => (is_change && !peer.ip().to_canonical().is_loopback()).then(|| {
            let why = "Changes are accepted only from loopback, unless observability.token_file is set\n";
            (StatusCode::FORBIDDEN, why).into_response()
        }),
    };
    if let Some(refusal) = refusal {
        if is_change {
            warn_throttled!(client = %peer, "Refused {asked:.80} from {peer}: {}", refusal.status());
        }
        return refusal;
    }
    let Ok(body) = to_bytes(body, MAX_BODY_BYTES).await else { return StatusCode::PAYLOAD_TOO_LARGE.into_response() };
    let response = next.run(Request::from_parts(head, Body::from(body.clone()))).await;
    if is_change && response.status().is_success() {
        info!(target: CHANGES, client = %peer, "Accepted {asked} from {peer}: {:?}", String::from_utf8_lossy(&body));
    }
    response
}

fn ask_for_token() -> Response {
    let challenges = ["Bearer realm=\"Shotover\"", "Basic realm=\"Shotover\""].map(|it| (header::WWW_AUTHENTICATE, it));
    let advice = "Send the token of observability.token_file as `Authorization: Bearer TOKEN`.\n\
                  In a browser, give it as the password, with any user name.\n";
    (StatusCode::UNAUTHORIZED, AppendHeaders(challenges), advice).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;
    use axum::routing::get;
    use axum::{Router, middleware};
    use hyper::service::Service;
    use hyper_util::service::TowerToHyperService;

    async fn status(token: Option<&str>, peer: &str, method: &str) -> u16 {
        let shared = Arc::new(Mutex::new(token.map(|it| Token(sha256(it.as_bytes())))));
        let routes = Router::new().route("/", get(async || "").put(async || ""));
        let request = Request::builder().method(method).header(header::AUTHORIZATION, "Bearer right");
        let request = request.extension(peer.parse::<SocketAddr>().unwrap()).body(Body::empty()).unwrap();
        let service = TowerToHyperService::new(routes.layer(middleware::from_fn_with_state(shared, guard)));
        service.call(request).await.unwrap().status().as_u16()
    }

    #[tokio::test]
    async fn without_a_token_only_loopback_may_change_anything() {
        for (peer, put) in [("127.0.0.9:1", 200), ("[::1]:1", 200), ("[::ffff:127.0.0.1]:1", 200), ("10.0.0.1:1", 403)]
        {
            assert_eq!([status(None, peer, "GET").await, status(None, peer, "PUT").await], [200, put], "{peer}");
            assert_eq!(
                [status(Some("right"), peer, "PUT").await, status(Some("other"), peer, "PUT").await],
                [200, 401]
            );
        }
    }
}
