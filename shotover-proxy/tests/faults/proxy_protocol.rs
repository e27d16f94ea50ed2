//! PROXY headers. `matrix::balancer` has those of a real HAProxy.

use crate::http::{self, with_http};
use crate::rig::{Rig, is_error, one_node, proxy_for, read, served, three_racks, with_tls};
use anyhow::Result;
use serde_json::json;
use test_helpers::certificates::Authority;
use test_helpers::proxy::{ProxyBuilder, ShotoverNode};
use test_helpers::scripted::DATA_CENTER;
use test_helpers::wait;
use test_helpers::wire::{Client, Event, Request, code};

const V1: &[u8] = b"PROXY TCP4 10.1.2.3 10.0.0.1 5000 9042\r\n";
/// From 10.9.9.9, with a TLV such as AWS sends.
const V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x11\x0a\x09\x09\x09\x0a\0\0\x01\x13\x88\x23\x52\xea\0\x02\x01v";

fn trusting(network: &str, proxy: ProxyBuilder) -> ProxyBuilder {
    proxy.source_key("proxy_protocol", json!({"trusted": [network]}))
}

#[tokio::test]
async fn rules_and_the_page_see_the_real_client_also_after_an_upgrade() -> Result<()> {
    let rule = json!({"name": "office", "match": {"client_network": "10.1.0.0/16"}, "action": {"Deny": {}}});
    let rules = json!({"QueryRules": {"rules": [rule]}});
    let mut rig =
        Rig::start_with(one_node(), |it| with_http(trusting("127.0.0.0/8", it)).transform(rules).upgradable()).await;
    let mut denied = rig.connector().preamble(V1).connect().await?;
    let mut allowed = rig.connector().preamble(V2).connect().await?;
    for _ in 0..2 {
        is_error(&denied.call(read("key")).await?, code::INVALID, "office")?;
        served(&mut allowed).await?;
        let status = async || http::get(rig.proxy.address(), "/status.json").await.unwrap().1;
        wait::until("the page to name it", async || status().await.contains("10.9.9.9")).await;
        rig.proxy.upgrade().await;
    }
    Ok(())
}

#[tokio::test]
async fn the_header_comes_before_tls() -> Result<()> {
    let authority = Authority::new("authority");
    let secure = |proxy: ProxyBuilder| with_tls(proxy.clone(), &authority.issue(&[proxy.address().ip()]));
    let rig = Rig::start_with(one_node(), |proxy| secure(trusting("127.0.0.1", proxy))).await;
    served(&mut rig.connector().preamble(V2).tls(authority.client_config(None)).connect().await?).await.map(drop)
}

#[tokio::test]
async fn a_stranger_may_send_no_header_and_a_trusted_peer_must() -> Result<()> {
    for (network, refused, accepted, cause) in
        [("10.0.0.0/8", V1, &[][..], "not in proxy_protocol.trusted"), ("127.0.0.1", &[], V1, "sent no PROXY header")]
    {
        let rig = Rig::start_with(one_node(), |proxy| trusting(network, proxy)).await;
        assert!(rig.connector().preamble(refused).connect().await.is_err());
        rig.proxy.wait_for_complaint(cause).await;
        served(&mut rig.connector().preamble(accepted).connect().await?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn siblings_probe_without_one() -> Result<()> {
    let (cluster, proxies) = (three_racks().start(), ["rack1", "rack2"].map(|it| ShotoverNode::new(DATA_CENTER, it)));
    let start = |index| trusting("127.0.0.0/8", proxy_for(&cluster).among(&proxies, index)).start();
    let first = start(0).await;
    let mut client = Client::to(first.address()).preamble(V1).connect().await?;
    client.call(Request::register(&["STATUS_CHANGE"])).await?.ok()?;
    served(&mut client).await?;
    let second = start(1).await;
    assert_eq!(client.event().await?, Event::Status { change: "UP".into(), node: second.address() });
    Ok(())
}
