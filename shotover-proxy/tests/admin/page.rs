//! The status page, in Chromium.

use crate::port::{self, application, in_front_of};
use serde_json::json;
use std::time::Duration;
use test_helpers::browser::Browser;
use test_helpers::scripted::{Fault, READ, ScriptedCluster, WRITE};
use test_helpers::wire::Request;

const MARKUP: &str = "<img src=x onerror=document.title=1></td><b>bold</b>";

#[tokio::test]
async fn shows_clients_text_as_text_and_follows_the_proxy_live() {
    let cluster = ScriptedCluster::racks(&["rack1", "<b>rack</b>"]).role(MARKUP, "secret").start();
    let rules = json!({"QueryRules": {"rules": [{"name": MARKUP, "match": {"table": "items"}, "action": "Count"}]}});
    let (mut proxy, port) = port::start(in_front_of(&cluster).transform(rules).allow("is down")).await;
    let mut browser = Browser::open(&format!("http://{}/", port.0)).await;
    browser.text_with("#statements", "No statement").await;

    let mut client = application(&proxy, MARKUP, Some((MARKUP, "secret"))).await;
    let marked_up = format!("SELECT \"{MARKUP}\" FROM shop.items");
    client.call(marked_up.as_str()).await.unwrap();
    let row = browser.text_with("#statements", &marked_up).await;
    assert_eq!(row.matches(MARKUP).count(), 2, "{row}");
    browser.text_with("#clients", MARKUP).await;
    browser.text_with("#rules", MARKUP).await;
    browser.text_with("#nodes", "<b>rack</b>").await;
    assert_eq!(
        browser.evaluate("[document.title, document.querySelectorAll('img, b').length]").await,
        json!(["Shotover", 0])
    );

    cluster.inject(Fault::Delay(Duration::from_secs(3)).on_key("slow"));
    client.call(Request::query(WRITE).value("slow").value("")).await.unwrap();
    for _ in 0..20 {
        client.call(Request::query(READ).value("quick")).await.unwrap();
    }
    browser.text_with("#statements tbody tr", WRITE).await;
    browser.evaluate("document.querySelector('button[value=requests_per_second]').click()").await;
    browser.text_with("#statements tbody tr", READ).await;
    browser.text_with("#partitions", "shop.items").await;

    browser.resize(400, 800).await;
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth").await, true);

    cluster.stop(0).await;
    browser.text_with("#state", "1 of 2 nodes down").await;
    assert_eq!(browser.complaints, [(); 0].map(|()| json!(null)));
    proxy.kill();
    browser.text_with("#state", "The proxy does not answer").await;
}
