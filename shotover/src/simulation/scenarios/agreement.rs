//! A driver's poll for schema agreement, when the nodes do not agree or do not say.

use crate::simulation::{Rig, simulate};

use test_helpers::rig::{RunningProxy, is_error, three_racks};
use test_helpers::scripted::{Fault, Received};
use test_helpers::wire::{Column, Metadata, Rows, Type, code, opcode};

const POLL: &str = "SELECT schema_version FROM system.local WHERE key='local'";
const POLL_OF_JAVA_3: &str = "SELECT schema_version, host_id FROM system.local WHERE key='local'";

fn is_poll(received: &Received) -> bool {
    received.is_query_containing("SELECT schema_version FROM")
}

fn another_version() -> Fault {
    let metadata = Metadata::of(vec![Column::new("system", "local", "schema_version", Type::UUID)]);
    Fault::Forge(opcode::RESULT, Rows { metadata, rows: vec![vec![uuid::Uuid::max().into()]] }.encode())
}

#[test]
fn it_fails_unless_every_live_node_has_given_the_same_version() {
    let overloaded = || Fault::refuse(code::OVERLOADED, "busy");
    let cases = [
        (POLL, vec![another_version().when(is_poll).on_node(1)]),
        (POLL_OF_JAVA_3, vec![another_version().when(is_poll).on_node(1)]),
        (POLL, vec![overloaded().when(is_poll).on_node(1)]),
        (POLL, vec![overloaded().when(is_poll)]),
        (POLL, vec![Fault::HangUp.when(is_poll)]),
    ];
    for (poll, rules) in cases {
        simulate(async || {
            let rig = Rig::start(three_racks()).await.expecting_trouble();
            rig.proxy.allow("still disagree");
            let mut client = rig.client().await?;
            rules.into_iter().for_each(|rule| rig.cluster.inject(rule));
            is_error(&client.call(poll).await?, code::READ_TIMEOUT, "disagree about the schema")?;

            rig.cluster.heal();
            client.call(poll).await?.rows().map(drop)
        });
    }
}
