//! The rig, with the proxy as a process.

use serde_json::json;
use test_helpers::certificates::Identity;
use test_helpers::proxy::{Proxy, ProxyBuilder};
pub use test_helpers::rig::{
    MIB, fresh_key, is_error, is_row_of, one_node, read, served, table_created, three_racks, write,
};
use test_helpers::scripted::ScriptedCluster;

pub type Rig = test_helpers::rig::Rig<Process>;

pub struct Process;

impl test_helpers::rig::Host for Process {
    type Proxy = Proxy;

    fn builder() -> ProxyBuilder {
        ProxyBuilder::new(env!("CARGO_BIN_EXE_shotover-proxy"))
    }

    async fn start(builder: ProxyBuilder) -> Proxy {
        builder.start().await
    }
}

pub fn proxy_for(cluster: &ScriptedCluster) -> ProxyBuilder {
    Rig::proxy_for(cluster)
}

pub fn with_tls(proxy: ProxyBuilder, identity: &Identity) -> ProxyBuilder {
    let Identity { certificate_path, private_key_path } = identity;
    proxy.source_key("tls", json!({"certificate_path": certificate_path, "private_key_path": private_key_path}))
}
