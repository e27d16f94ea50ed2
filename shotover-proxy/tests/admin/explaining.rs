//! The status page says why requests fail, and leaves nothing out without a word. All of it runs in Chromium.

use crate::port::{self, Port, application, in_front_of};
use crate::rules::query_rules;
use serde_json::json;
use std::time::Duration;
use test_helpers::browser::Browser;
use test_helpers::proxy::Proxy;
use test_helpers::rig::{one_node, read, served, write};
use test_helpers::scripted::{Fault, Gate, READ, ScriptedCluster, WRITE};
use test_helpers::wait;
use test_helpers::wire::{BatchKind, Client, Request, code};
use tokio::time::interval;

async fn open(cluster: &ScriptedCluster) -> (Proxy, Port, Browser) {
    let (proxy, port) = port::start(in_front_of(cluster).workers(2)).await;
    let mut browser = Browser::open(&format!("http://{}/", port.0)).await;
    browser.text_with("#errors", "None in the last ten minutes").await;
    (proxy, port, browser)
}

async fn count(browser: &mut Browser, selector: &str) -> u64 {
    browser.evaluate(&format!("document.querySelectorAll({}).length", json!(selector))).await.as_u64().unwrap()
}

#[tokio::test]
async fn errors_name_their_statement_and_client_and_a_hung_request_shows_its_age() {
    let cluster = one_node().role("web", "hunter2").start();
    let (proxy, _, mut browser) = open(&cluster).await;
    assert!(Client::to(proxy.address()).login("<b>etl</b>", "hunter3").connect().await.is_err());
    let row = browser.text_with("#errors tbody tr", "<b>etl</b>").await;
    assert!(row.contains("bad_credentials\nin a login") && row.contains(" ago") && !row.contains("hunter"), "{row}");

    let mut client = application(&proxy, "storefront", Some(("web", "hunter2"))).await;
    let mistyped = "SELECT vlaue FROM shop.items WHERE key = ?";
    cluster.inject(Fault::refuse(code::INVALID, "private").when(move |it| it.request == Request::prepare(mistyped)));
    client.call(Request::prepare(mistyped)).await.unwrap().error().unwrap();
    let errors = browser.text_with("#errors", mistyped).await;
    assert!(
        errors.contains("invalid\nin a prepare") && errors.contains("storefront") && !errors.contains("private"),
        "{errors}"
    );

    let gate = Gate::default();
    cluster.inject(gate.hold().on_key("hung"));
    client.send(write("hung")).await.unwrap();
    let row = browser.text_with("#in-flight tbody tr:has(.warn)", WRITE).await;
    assert!([" s", "storefront", &cluster.node(0).address.to_string()].iter().all(|part| row.contains(part)), "{row}");
    gate.open();
    browser.text_with("#in-flight", "No request has waited").await;
    assert!(browser.complaints.is_empty(), "{:?}", browser.complaints);
}

#[tokio::test]
async fn the_failing_sender_is_named_and_every_client_can_be_found() {
    let cluster = one_node().start();
    let (proxy, _, mut browser) = open(&cluster).await;
    cluster.inject(Fault::refuse(code::OVERLOADED, "no").on_key("doomed"));
    let mut clients = Vec::new();
    for number in 0..17 {
        let client = clients.push_mut(application(&proxy, &format!("app-{number}"), None).await);
        client.pipeline(if number == 16 { vec![read("doomed"); 5] } else { vec![read("fine"); 50] }).await.unwrap();
    }
    for _ in 0..300 {
        clients.push(application(&proxy, "hoarder", None).await);
    }
    let row = browser.text_with("#statements tbody tr", "+16 more").await;
    assert!(row.contains("app-16") && row.contains("100% of errors"), "{row}");
    browser.click("#statements [data-action=open]").await;
    assert_eq!(count(&mut browser, "#statements .sender").await, 17);

    browser.text_with("#clients", "hoarder has 300 of 317 connections").await;
    browser.text_with("#clients", "Showing 15 of 18 rows").await;
    browser.click("#clients button[value=connections]").await;
    browser.text_with("#clients tbody tr", "hoarder").await;
    browser.click("#clients [data-action=showAll]").await;
    assert_eq!(count(&mut browser, "#clients tbody tr").await, 18);
    browser.click("#clients input").await;
    browser.call("Input.insertText", json!({"text": "APP-7"})).await;
    assert!(browser.text_with("#clients", "Showing 1 of 18 rows").await.contains("app-7"));
}

#[tokio::test]
async fn the_keyboard_copies_a_fingerprint_while_the_table_stays_live() {
    let cluster = one_node().start();
    let (mut proxy, _, mut browser) = open(&cluster).await;
    let mut client = Client::connect(proxy.address()).await.unwrap();
    served(&mut client).await.unwrap();
    let fingerprint = browser.text_with("#statements .copyable", "q").await;
    let focused = "document.activeElement.ariaLabel";
    wait::until("Tab to reach the button", async || {
        browser.press("Tab").await;
        browser.evaluate(focused).await == format!("Copy {fingerprint}")
    })
    .await;

    // Another statement takes the first row.
    let batch = Request::batch(BatchKind::Unlogged).statement(WRITE).values(["a", "b"]);
    client.pipeline(vec![batch.statement("DELETE FROM shop.items WHERE key = 0x00"); 500]).await.unwrap();
    let whole = format!("BEGIN UNLOGGED BATCH {WRITE}; DELETE FROM shop.items WHERE key = ?; APPLY BATCH");
    browser.text_with("#statements tbody tr", &whole).await;
    browser.press("Enter").await;
    browser.text_with("#copied", &format!("Copied {fingerprint}")).await;
    client.call(write("alone")).await.unwrap();
    wait::until("a row of its own", async || count(&mut browser, "#statements tbody tr").await == 3).await;
    assert_eq!(browser.evaluate("getSelection().toString()").await, fingerprint);

    browser.click("#statements input").await;
    browser.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "commands": ["paste"]})).await;
    assert!(browser.text_with("#statements", "Showing 1 of 3 rows").await.contains(READ));

    browser.click("[data-action=pause]").await;
    browser.text_with("#stale", "Not live").await;
    browser.click("[data-action=pause]").await;
    browser.until_without("#stale", "Not live").await;
    proxy.kill();
    browser.text_with("#stale", "Not live").await;
    proxy.restart().await;
    browser.text_with("#statements", "No statement has run").await;
    browser.until_without("#stale", "Not live").await;
}

#[tokio::test]
async fn it_shows_what_is_in_force_and_no_failure_that_has_passed() {
    let cluster = one_node().role("web", "hunter2").start();
    let builder = in_front_of(&cluster).allow("is down").allow("Cannot reach the cluster");
    let (mut proxy, port) = port::start(builder.clone()).await;
    let mut browser = Browser::open(&format!("http://{}/", port.0)).await;
    let rule =
        |name| json!({"name": name, "match": {"table": "none"}, "action": "Count", "expires": "2020-01-01T00:00:00Z"});
    proxy.reload(|files| files.transform(query_rules(json!([rule("unmatched")])))).await;
    let rules = browser.text_with("#rules", "unmatched\nexpired").await;
    assert!(rules.contains("cassandra: QueryRules → CassandraSinkCluster"), "{rules}");

    proxy.rewrite(|files| files.transform(json!("<b>Misspelt</b>")));
    proxy.try_reload().await.unwrap_err();
    assert!(browser.text_with("#reload", "A reload failed").await.contains("unknown transform `<b>Misspelt</b>`"));
    browser.text_with("#rules", "unmatched").await;
    proxy.reload(|_| builder).await;
    browser.text_with("#rules", "There is no rule").await;
    browser.until_without("main", "A reload failed").await;

    // With no login to borrow, the proxy makes no control connection when the node is back.
    cluster.stop(0).await;
    browser.text_with("#nodes", "refused").await;
    cluster.start(0);
    browser.until_without("#nodes", "refused").await;
}

#[tokio::test]
async fn a_phone_shows_a_statements_figures_without_scrolling() {
    let cluster = one_node().start();
    let (proxy, _, mut browser) = open(&cluster).await;
    browser.resize(390, 844).await;
    served(&mut application(&proxy, "storefront", None).await).await.unwrap();
    browser.text_with("#statements", READ).await;
    let cells = "[...document.querySelectorAll('#statements td.number')].map(it => it.getBoundingClientRect())";
    let in_view =
        format!("{cells}.filter(it => it.width > 0 && it.right <= innerWidth && it.bottom <= innerHeight).length");
    assert_eq!(browser.evaluate(&in_view).await, 6);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth").await, true);
}

#[tokio::test]
async fn a_steady_rate_is_soon_shown_as_it_is() {
    let cluster = one_node().start();
    let (proxy, port, mut browser) = open(&cluster).await;
    let (mut client, mut ticks) =
        (Client::connect(proxy.address()).await.unwrap(), interval(Duration::from_millis(10)));
    let load = async {
        loop {
            ticks.tick().await;
            served(&mut client).await.unwrap();
        }
    };
    let reading = "Math.abs(document.querySelector('.tile strong').innerText - 100) <= 5";
    tokio::select! {
        _ = load => {}
        () = wait::until("the true rate", async || browser.evaluate(reading).await == true) => {}
    }
    let status = port.status_when("the history", |_| true).await;
    let periods_of_load =
        port::items(&status["totals"]["history"]["requests_per_second"]).iter().filter(|it| **it != 0.0);
    assert!(periods_of_load.count() <= 12, "{}", status["totals"]);
}
