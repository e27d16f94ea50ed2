//! DebugPrinter, DebugReturner and NullSink: for trying a chain out.

use crate::{DataType, Error, Next, Request, Response, Rows, Setup, Transform};
use serde::Deserialize;
use tracing::info;

pub(crate) struct DebugPrinter;

impl Transform for DebugPrinter {
    type Config = ();
    const IS_GUARD: bool = false;

    fn new((): (), _: &mut Setup) -> Result<Self, Error> {
        Ok(Self)
    }

    fn reads_rows(&self) -> bool {
        false
    }

    async fn call(&self, request: Request, next: Next<'_>) -> Result<Response, Error> {
        let summary = format!("{request:?}");
        info!("Request: {summary}");
        next.run(request).await.inspect(|response| info!("Response: {response:?} to {summary}"))
    }
}

#[derive(Deserialize)]
pub(crate) enum DebugReturner {
    /// A fixed reply, under the original Shotover's key. It is sent as one row with one text column.
    #[serde(rename = "Valkey", alias = "Redis")]
    Text(String),
    Fail,
}

impl Transform for DebugReturner {
    type Config = Self;
    const IS_TERMINAL: bool = true;

    fn new(config: Self, _: &mut Setup) -> Result<Self, Error> {
        Ok(config)
    }

    async fn call(&self, request: Request, _: Next<'_>) -> Result<Response, Error> {
        let Self::Text(text) = self else { return Err("DebugReturner is set to fail".into()) };
        if request.is_prepare() {
            return Ok(Response::invalid("DebugReturner cannot prepare statements"));
        }
        let mut rows = Rows::new("shotover", "debug", &[("response", DataType::Text)]);
        rows.rows.push(vec![text.as_str().into()]);
        Response::from_rows(&rows)
    }
}

pub(crate) struct NullSink;

impl Transform for NullSink {
    type Config = ();
    const IS_TERMINAL: bool = true;

    fn new((): (), _: &mut Setup) -> Result<Self, Error> {
        Ok(Self)
    }

    async fn call(&self, _: Request, _: Next<'_>) -> Result<Response, Error> {
        Ok(Response::server_error("Handled by shotover null transform"))
    }
}
