//! CassandraPeersRewrite: for one proxy beside each node, makes drivers dial the proxies' port.

use crate::{DataType, Error, Kind, Next, NodeEvent, Request, Response, Setup, Transform};
use serde::Deserialize;
use std::num::NonZeroU16;

#[derive(Deserialize)]
pub(crate) struct PeersRewrite {
    port: NonZeroU16,
}

impl Transform for PeersRewrite {
    type Config = Self;
    const IS_GUARD: bool = false;

    fn new(config: Self, _: &mut Setup) -> Result<Self, Error> {
        Ok(config)
    }

    fn wants(&self, request: &Request) -> bool {
        request.kind() == Kind::Select
            && request.table().as_deref() == Some("peers_v2")
            && request.keyspace().as_deref() == Some("system")
    }

    async fn call(&self, request: Request, next: Next<'_>) -> Result<Response, Error> {
        let mut response = next.run(request.clone()).await?;
        if let Some(mut page) = response.rows()? {
            for column in page.columns_showing(&request, "native_port") {
                if page.columns()[column].data_type() == DataType::Int {
                    page.rows.iter_mut().for_each(|row| row[column] = i32::from(self.port.get()).into());
                }
            }
            response.set_rows(&page)?;
        }
        Ok(response)
    }

    fn on_node_event(&self, event: &mut NodeEvent) {
        event.address.set_port(self.port.get());
    }
}
