//! `migrate check`

use crate::rig::{Rig, keyspace, run_all};
use test_helpers::wire::Client;

#[tokio::test]
async fn it_prints_and_runs_what_is_missing_and_names_what_is_unsafe() {
    let rig = Rig::shared(1).await;
    let schema = [
        &keyspace(&rig.old, "\"Shop\""),
        "CREATE TYPE \"Shop\".z (n int)",
        "CREATE TYPE \"Shop\".a (inner frozen<z>)",
        "CREATE TABLE \"Shop\".\"order\" (k int, \"from\" text, a a, v int, PRIMARY KEY (k, \"from\")) \
         WITH CLUSTERING ORDER BY (\"from\" DESC) AND comment = 'it''s' AND gc_grace_seconds = 600 \
         AND compaction = {'class': 'LeveledCompactionStrategy'}",
        "CREATE INDEX by_v ON \"Shop\".\"order\" (v)",
        "CREATE MATERIALIZED VIEW \"Shop\".by_from AS SELECT k, \"from\", v FROM \"Shop\".\"order\" \
         WHERE k IS NOT NULL AND \"from\" IS NOT NULL PRIMARY KEY (\"from\", k)",
        "CREATE FUNCTION \"Shop\".plus(a int, b int) CALLED ON NULL INPUT RETURNS int LANGUAGE java AS 'return a + b;'",
        "CREATE AGGREGATE \"Shop\".total(int) SFUNC plus STYPE int INITCOND 0",
        "CREATE ROLE readers",
        "CREATE ROLE app WITH PASSWORD = 'secret' AND LOGIN = true",
        "GRANT readers TO app",
        "GRANT SELECT ON \"Shop\".\"order\" TO readers",
    ];
    run_all(&rig.old, schema).await;
    rig.fails("check --connect", "the new cluster lacks keyspace Shop").await;
    for command in ["check", "status"] {
        rig.fails(&format!("migrate {command} --table nothing"), "no table \"nothing\"").await;
    }
    rig.fails("migrate check --keyspace shop", "keyspace \"shop\"").await;
    let output = rig.fails("migrate check", "CREATE TABLE \"Shop\".\"order\" (k int, \"from\" text,").await;
    assert!(
        output.contains("gc_grace_seconds of only 600")
            && output.contains("HASHED PASSWORD")
            && !output.contains("$2a$")
    );

    rig.succeeds("migrate check --apply", "Nothing to fix").await;
    rig.succeeds("check --connect", "have the same schema").await;
    for (columns, table) in [
        ("table_name, column_name, kind, position, type, clustering_order", "columns"),
        ("comment, gc_grace_seconds, compaction['class']", "tables"),
        ("*", "types"),
        ("*", "indexes"),
        ("view_name, where_clause", "views"),
        ("*", "functions"),
        ("*", "aggregates"),
    ] {
        assert!(
            rig.assert_same(&format!("SELECT {columns} FROM system_schema.{table} WHERE keyspace_name = 'Shop'")).await
                > 0
        );
    }
    let mut app = Client::to(rig.new.node(0).address).login("app", "secret").connect().await.unwrap();
    app.call("SELECT * FROM \"Shop\".\"order\"").await.unwrap().rows().unwrap();

    run_all(
        &rig.old,
        [
            "ALTER TABLE \"Shop\".\"order\" ADD (w int, x int)",
            "ALTER TYPE \"Shop\".z ADD m int",
            "ALTER TYPE \"Shop\".a ADD m int",
        ],
    )
    .await;
    run_all(&rig.new, ["ALTER TABLE \"Shop\".\"order\" ADD w float", "ALTER TYPE \"Shop\".z ADD m float"]).await;
    let output = rig.fails("migrate check --apply", "2 problems to fix").await;
    for line in [
        "ADD x int;",
        "a ADD m int;",
        "column w of Shop.order is int on the old cluster, and float on the new",
        "(n int, m float)",
    ] {
        assert!(output.contains(line), "{line}");
    }
    for command in ["migrate copy", "migrate verify"] {
        rig.fails(command, "See `migrate check`").await;
    }
}
