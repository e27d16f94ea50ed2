//! AuditLog. `leaks` has its lines for what a real node makes of a password.

use crate::rig::{metric, proxy_for};
use anyhow::Result;
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;
use test_helpers::proxy::Proxy;
use test_helpers::rig::{fresh_key, is_error, one_node, read, served, write};
use test_helpers::scripted::{Fault, Gate, READ, Received, ScriptedCluster, ScriptedSpec, WRITE};
use test_helpers::wait;
use test_helpers::wire::{BatchKind, Client, Message, Request, code};

struct Audited {
    proxy: Proxy,
    cluster: ScriptedCluster,
    path: PathBuf,
    _folder: TempDir,
}

impl Audited {
    async fn start(nodes: ScriptedSpec, mut keys: Value) -> Self {
        let (cluster, folder) = (nodes.start(), tempfile::tempdir().unwrap());
        // A scripted node would take a batch in plain text for a syntax error.
        let is_batch = |it: &Received| matches!(&it.request.message, Message::Query(text) if text.starts_with("BEGIN"));
        cluster.inject(Fault::refuse(code::UNAUTHORIZED, "no").when(is_batch));
        let path = folder.path().join("audit.jsonl");
        keys["path"] = json!(path);
        let proxy = proxy_for(cluster.node(0).address).workers(2).transform(json!({"AuditLog": keys})).start().await;
        Self { proxy, cluster, path, _folder: folder }
    }

    /// Stops the proxy, and returns these fields of each line.
    async fn finish(&mut self, fields: &str) -> Vec<Value> {
        self.proxy.stop().await;
        lines(&self.path).iter().map(|line| fields.split(' ').map(|field| line[field].clone()).collect()).collect()
    }

    fn fill_the_disk(&self) {
        let link = self.path.with_extension("new");
        std::os::unix::fs::symlink("/dev/full", &link).unwrap();
        fs::rename(link, &self.path).unwrap();
        self.proxy.allow("Cannot write the audit log");
    }
}

fn lines(path: &Path) -> Vec<Value> {
    fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn records_logins_and_every_form_of_statement_with_no_value() -> Result<()> {
    let mut audited = Audited::start(one_node().role("web", "hunter2"), json!({})).await;
    let to = Client::to(audited.proxy.address()).application("two\nlines");
    assert!(to.clone().login("intruder", "hunter3").connect().await.is_err());
    let mut client = to.login("web", "hunter2").connect().await?;
    let prepared = client.prepare(WRITE).await?;
    audited.cluster.inject(Fault::refuse(code::UNAUTHORIZED, "private").on_key("private"));
    let traced = read("private").custom_payload("traceparent", "00-ab-01").custom_payload("request-id", [0xFF, 1]);
    client.call(traced).await?.error()?;
    let twice = |batch: Request| batch.statement(&prepared).values(["hunter4", "hunter5"]);
    let delete = "DELETE FROM other.t WHERE k = 'hunter6'";
    client.call(twice(twice(Request::batch(BatchKind::Logged))).statement(delete)).await?;
    client.call(format!("BEGIN BATCH {delete}; UPDATE shop.t SET v = 7 WHERE k = 8 APPLY BATCH")).await?;

    let (delete, update) = ("DELETE FROM other.t WHERE k = ?", "UPDATE shop.t SET v = ? WHERE k = ?");
    let expected = json!([
        ["FailedLogin", "intruder", null, null, null],
        ["Login", "web", null, null, null],
        ["Prepare", "web", "shop", WRITE, null],
        ["Select", "web", "shop", READ, null],
        ["Insert", "web", "shop", WRITE, 2],
        ["Delete", "web", "other", delete, 1],
        ["Delete", "web", "other", delete, 1],
        ["Update", "web", "shop", update, 1],
    ]);
    assert_eq!(json!(audited.finish("kind role keyspace text in_batch").await), expected);
    let lines = lines(&audited.path);
    assert_eq!(
        Vec::from_iter(lines[..4].iter().map(|it| &it["outcome"])),
        ["bad_credentials", "ok", "ok", "unauthorized"]
    );
    assert_eq!([&lines[3]["traceparent"], &lines[3]["request_id"]], ["00-ab-01", "ff01"]);
    for line in &lines {
        assert_eq!([&line["application"], &line["source"]], ["two\nlines", "cassandra"]);
        assert!(line["client"].as_str().unwrap().starts_with("127.0.0.1:"));
        assert_eq!(line["time"].as_str().unwrap().len(), "2030-01-01T00:00:00.000000Z".len());
        assert!(["hunter", "private"].iter().all(|secret| !line.to_string().contains(secret)), "{line}");
    }
    Ok(())
}

#[tokio::test]
async fn kinds_and_keyspaces_narrow_it_and_nothing_hides_in_a_batch() -> Result<()> {
    let keys = json!({"kinds": ["FailedLogin", "Delete", "SchemaChange"], "keyspaces": ["bank"]});
    let mut audited = Audited::start(one_node().role("web", "hunter2"), keys).await;
    let to = Client::to(audited.proxy.address());
    assert!(to.clone().login("web", "wrong").connect().await.is_err());
    let mut client = to.login("web", "hunter2").connect().await?;
    let padding = "UPDATE shop.t SET v = 1 WHERE k = 1; ".repeat(2000);
    for text in [
        "SELECT * FROM bank.t",
        "DELETE FROM shop.t WHERE k = 1",
        &format!("BEGIN BATCH {padding} DELETE FROM bank.t WHERE k = 1 APPLY BATCH"),
        "GRANT ALL ON ALL KEYSPACES TO web",
        "what is this",
    ] {
        client.call(text).await?;
    }
    assert_eq!(
        json!(audited.finish("kind").await),
        json!([["FailedLogin"], ["Delete"], ["SchemaChange"], ["Unknown"]])
    );
    Ok(())
}

#[tokio::test]
async fn a_batch_of_any_size_is_accounted_for_in_few_lines() -> Result<()> {
    let mut audited = Audited::start(one_node(), json!({})).await;
    let mut client = Client::connect(audited.proxy.address()).await?;
    let updates = String::from_iter((0..5000).map(|column| format!("UPDATE shop.t SET c{column} = 1 WHERE k = 1;")));
    client.call(format!("BEGIN BATCH {updates} DELETE FROM bank.t WHERE k = 1 APPLY BATCH")).await?;
    client.call("BEGIN BATCH APPLY BATCH").await?;
    let lines = audited.finish("kind keyspace in_batch").await;
    assert_eq!(json!(lines[500..]), json!([["Update", "shop", 4500], ["Delete", "bank", 1], ["Unknown", null, 1]]));
    Ok(())
}

#[tokio::test]
async fn a_login_whose_client_leaves_is_recorded_after_a_torn_line() -> Result<()> {
    let mut audited = Audited::start(one_node().role("web", "hunter2"), json!({})).await;
    audited.proxy.stop().await;
    fs::write(&audited.path, "{}")?;
    audited.proxy.restart().await;
    let mut client = Client::to(audited.proxy.address()).resetting().open().await?;
    client.call(Request::startup(&[])).await?;
    let guess = Request::login("web", "guess");
    audited.cluster.inject(Gate::default().hold().when(|it| it.request == Request::login("web", "guess")));
    client.send(guess.clone()).await?;
    wait::until("the login to be checked", async || audited.cluster.count(|it| it.request == guess) > 0).await;
    drop(client);
    wait::until("a line", async || fs::read_to_string(&audited.path).unwrap().contains("abandoned")).await;
    assert_eq!(json!(audited.finish("kind role").await), json!([[null, null], ["FailedLogin", "web"]]));
    Ok(())
}

#[tokio::test]
async fn no_line_is_lost_to_rotation_a_reload_or_a_stop() -> Result<()> {
    let mut audited = Audited::start(one_node(), json!({})).await;
    let mut client = Client::connect(audited.proxy.address()).await?;
    let mut files = vec![audited.path.clone()];
    for round in 0..5 {
        client.pipeline(vec![read("key"); 500]).await?;
        wait::until("a new file", async || audited.path.exists()).await;
        fs::rename(&audited.path, files.push_mut(audited.path.with_extension(round.to_string())))?;
        audited.proxy.reload(|same| same).await;
    }
    // The node never answers this one, and its client leaves.
    audited.cluster.inject(Gate::default().hold().on_key("held"));
    let mut leaver = Client::to(audited.proxy.address()).resetting().connect().await?;
    client.pipeline(vec![read("key"); 500]).await?;
    leaver.send(write("held")).await?;
    wait::until("the write to run", async || !audited.cluster.nodes_that_received("held").is_empty()).await;
    drop(leaver);

    assert_eq!(audited.finish("kind outcome").await.last(), Some(&json!(["Insert", "unknown"])));
    assert_eq!(files.iter().map(|file| lines(file).len()).sum::<usize>(), 3001);
    Ok(())
}

#[tokio::test]
async fn while_the_disk_is_full_nothing_runs_and_what_had_run_is_recorded_afterwards() -> Result<()> {
    let mut audited =
        Audited::start(one_node().role("web", "hunter2"), json!({"kinds": ["FailedLogin", "Insert"]})).await;
    let to = Client::to(audited.proxy.address());
    let mut client = to.clone().login("web", "hunter2").connect().await?;
    audited.fill_the_disk();
    let refused = wait::until_ok("a refusal", async || {
        let key = fresh_key();
        is_error(&client.call(write(&key)).await?, code::OVERLOADED, "audit log").map(|()| key)
    })
    .await;
    assert!(audited.cluster.nodes_that_received(refused).is_empty());
    for password in ["hunter2", "guess"] {
        let refusal = to.clone().login("web", password).connect().await.err().unwrap();
        assert!(format!("{refusal:#}").contains("cannot write its audit log"), "{refusal:#}");
    }
    served(&mut client).await?;
    assert_eq!(metric(&audited.proxy, "shotover_audit_failures_total", "refused").await, 3.0);

    fs::remove_file(&audited.path)?;
    wait::until_ok("a write", async || client.call(write("again")).await?.void()).await;
    let ran = audited.cluster.count(|it| it.touches_items()) - 1;
    assert!(ran > 1);
    assert_eq!(audited.finish("kind outcome").await, vec![json!(["Insert", "ok"]); ran]);
    Ok(())
}

#[tokio::test]
async fn or_else_lines_are_dropped_and_counted() -> Result<()> {
    let mut audited = Audited::start(one_node(), json!({"on_failure": "Drop"})).await;
    let (mut client, mut sent) = (Client::connect(audited.proxy.address()).await?, 0);
    audited.fill_the_disk();
    let dropped = async |proxy| metric(proxy, "shotover_audit_failures_total", "dropped").await as usize;
    while dropped(&audited.proxy).await < 10 {
        served(&mut client).await?;
        sent += 1;
    }
    fs::remove_file(&audited.path)?;
    assert_eq!(audited.finish("kind").await.len(), sent - 10);
    Ok(())
}

#[tokio::test]
async fn a_file_that_cannot_be_written_is_a_mistake_and_a_check_makes_none() {
    let (node, folder) = (test_helpers::loopback::cql_address(), tempfile::tempdir().unwrap());
    let check = |name: &str| {
        let log = json!({"AuditLog": {"path": folder.path().join(name)}});
        proxy_for(node).transform(log).args(["check"]).run_to_exit()
    };
    for (name, cause) in [("missing/audit.jsonl", "No such file"), ("", "is a directory")] {
        let exit = check(name).await;
        assert!(exit.code == Some(1) && exit.output.contains(cause), "{exit:?}");
    }
    assert_eq!(check("audit.jsonl").await.code, Some(0));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
