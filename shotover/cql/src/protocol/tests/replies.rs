use cassandra_protocol::compression::Compression;
use cassandra_protocol::frame::events::{
    SchemaChange, SchemaChangeOptions, SchemaChangeTarget, SchemaChangeType, ServerEvent,
};
use cassandra_protocol::frame::message_error::{ErrorBody, ErrorType, WriteType};
use cassandra_protocol::frame::message_response::ResponseBody;
use cassandra_protocol::frame::message_result::{
    BodyResResultPrepared, BodyResResultRows, CTuple, CUdt, ColSpec, ColType, ColTypeOption, ColTypeOptionValue,
    PreparedMetadata, ResResultBody, RowsMetadata, RowsMetadataFlags, TableSpec,
};
use cassandra_protocol::frame::{self, Direction, Envelope, Flags, Serialize};
use cassandra_protocol::types::{CBytes, CBytesShort};
use proptest::prelude::*;
use proptest::sample::select;

use super::theirs;
use crate::protocol::envelope::{Header, Opcode, Version};
use crate::protocol::error::ErrorCode;
use crate::protocol::event::Event;
use crate::protocol::handshake::{self, Greeting};
use crate::protocol::parameters::ConsistencyCode;
use crate::protocol::reply::Reply;
use crate::protocol::translate;
use crate::protocol::wire::Writer;
use crate::test_support::seeded;

fn they_read(reply: &Reply, version: Version) -> ResponseBody {
    ResponseBody::try_from(&reply.body, reply.opcode.0.try_into().unwrap(), theirs(version)).unwrap()
}

fn result(body: &ResResultBody, version: Version) -> Reply<'static> {
    Reply::new(Opcode::RESULT, body.serialize_to_vec(theirs(version)))
}

fn column_type() -> impl Strategy<Value = ColTypeOption> {
    use ColTypeOptionValue::{CList, CMap, CSet, CString, TupleType, UdtType};
    let with = |id, value| ColTypeOption { id, value: Some(value) };
    let leaf = prop_oneof![
        select(&[ColType::Int, ColType::Varchar, ColType::Date][..]).prop_map(|id| ColTypeOption { id, value: None }),
        Just(with(ColType::Custom, CString("a.Class".into()))),
    ];
    leaf.prop_recursive(4, 16, 3, move |inner| {
        let user_type = |descriptions| UdtType(CUdt { ks: "ks".into(), udt_name: "u".into(), descriptions });
        prop_oneof![
            inner.clone().prop_map(move |item| with(ColType::List, CList(item.into()))),
            inner.clone().prop_map(move |item| with(ColType::Set, CSet(item.into()))),
            (inner.clone(), inner.clone())
                .prop_map(move |(key, item)| with(ColType::Map, CMap(key.into(), item.into()))),
            prop::collection::vec(inner.clone(), 0..3)
                .prop_map(move |types| with(ColType::Tuple, TupleType(CTuple { types }))),
            prop::collection::vec(("[a-z]", inner), 0..3).prop_map(move |fields| with(ColType::Udt, user_type(fields))),
        ]
    })
}

fn columns() -> impl Strategy<Value = Vec<ColSpec>> {
    let column = |(name, col_type)| ColSpec { table_spec: None, name, col_type };
    prop::collection::vec(("[a-zé]{1,3}", column_type()).prop_map(column), 1..4)
}

fn metadata(col_specs: Vec<ColSpec>) -> RowsMetadata {
    RowsMetadata {
        flags: RowsMetadataFlags::GLOBAL_TABLE_SPACE,
        columns_count: col_specs.len() as i32,
        paging_state: None,
        new_metadata_id: None,
        global_table_spec: Some(TableSpec { ks_name: "ks".into(), table_name: "t".into() }),
        col_specs,
    }
}

fn rows(metadata: RowsMetadata, rows_content: Vec<Vec<CBytes>>, version: Version) -> Reply<'static> {
    let (rows_count, protocol_version) = (rows_content.len() as i32, theirs(version));
    result(&ResResultBody::Rows(BodyResResultRows { metadata, rows_count, rows_content, protocol_version }), version)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn rows_that_we_read_and_write_again_are_their_bytes(columns in columns(), cell in any::<Option<Vec<u8>>>()) {
        let row = vec![cell.clone().map_or_else(CBytes::new_null, CBytes::new); columns.len()];
        let reply = rows(metadata(columns.clone()), vec![row; 2], Version::V4);
        let table = reply.to_table().unwrap();
        prop_assert!(table.columns.iter().map(|column| &column.name).eq(columns.iter().map(|column| &column.name)));
        prop_assert_eq!(&table.rows, &vec![vec![cell; columns.len()]; 2]);
        prop_assert_eq!(Reply::rows(&table, false), reply);

        let skipped = Reply::rows(&table, true);
        let read = they_read(&skipped, Version::V4);
        prop_assert_eq!(read.as_rows_metadata().unwrap().flags, RowsMetadataFlags::NO_METADATA);
        prop_assert_eq!(skipped.rows_shape().map(|shape| (shape.column_count, shape.digest)), Some((columns.len(), None)));
    }

    #[test]
    fn a_prepared_result_has_the_shape_of_its_rows(version in select(&Version::ALL[..]), markers in columns(), columns in columns()) {
        let last = markers.len() - 1;
        let prepared = BodyResResultPrepared {
            id: CBytesShort::new(b"id".into()),
            result_metadata_id: (version == Version::V5).then(|| CBytesShort::new(b"shape".into())),
            metadata: PreparedMetadata {
                pk_indexes: vec![last as i16, 0],
                global_table_spec: metadata(vec![]).global_table_spec,
                col_specs: markers.clone(),
            },
            result_metadata: metadata(columns.clone()),
        };
        let mut reply = result(&ResResultBody::Prepared(prepared), version);
        if version == Version::V3 {
            // `cassandra-protocol` writes the key's count and positions even in v3, which has none.
            reply.body.to_mut().drain(16..24);
        }
        let ours = reply.as_prepared(version).unwrap();
        prop_assert_eq!(ours.id, b"id");
        let key_markers = [last, 0].map(|position| (position, markers[position].name.clone()));
        prop_assert_eq!(ours.key_markers, if version == Version::V3 { &[][..] } else { &key_markers });

        let mut page = metadata(columns);
        page.flags |= RowsMetadataFlags::HAS_MORE_PAGES | RowsMetadataFlags::METADATA_CHANGED;
        (page.paging_state, page.new_metadata_id) = (Some(CBytes::new(vec![1])), Some(CBytesShort::new(vec![2])));
        prop_assert_eq!(rows(page.clone(), vec![], Version::V5).rows_shape(), Some(ours.shape));
        page.col_specs[0].name.push('2');
        prop_assert_ne!(rows(page, vec![], Version::V5).rows_shape(), Some(ours.shape));
    }
}

#[test]
fn a_type_nested_a_million_deep_is_read_without_recursion() {
    let deep = [&[0, 0x20].repeat(1_000_000)[..], &[0, 0x09]].concat();
    let body = [&b"\0\0\0\x02\0\0\0\x01\0\0\0\x01\0\x01k\0\x01t\0\x01c"[..], &deep, &[0; 4]].concat();
    assert!(Reply::new(Opcode::RESULT, body).to_table().unwrap().columns[0].data_type == deep);
}

#[test]
fn they_read_our_errors() {
    let quorum = ConsistencyCode(4);
    for version in Version::ALL {
        let read = |reply: Reply| match they_read(&reply, version) {
            ResponseBody::Error(error) if error.serialize_to_vec(theirs(version)) == *reply.body => error.ty,
            other => panic!("{other:?}"),
        };
        assert_eq!(read(Reply::error(ErrorCode::OVERLOADED, "why")), ErrorType::Overloaded);
        assert!(
            matches!(read(Reply::unavailable(quorum, "why")), ErrorType::Unavailable(e) if e.cl.to_string() == "Quorum")
        );
        assert!(
            matches!(read(Reply::read_timeout(quorum, "why")), ErrorType::ReadTimeout(e) if e.received < e.block_for)
        );
        assert!(
            matches!(read(Reply::write_timeout(Version::V4, quorum, crate::protocol::error::WriteType::Simple, "why")), ErrorType::WriteTimeout(e) if e.write_type == WriteType::Simple)
        );
        assert!(
            matches!(read(Reply::unprepared(b"id")), ErrorType::Unprepared(e) if e.id == CBytesShort::new(b"id".into()))
        );
    }
}

#[test]
fn a_message_too_long_for_the_protocol_is_cut_between_characters() {
    let reply = Reply::error(ErrorCode::INVALID, "é".repeat(40_000));
    assert_eq!(reply.as_error().unwrap().message, "é".repeat(32_767));
}

#[test]
fn reads_an_error_behind_a_trace_id_and_warnings() {
    let version = theirs(Version::V4);
    let body = ErrorBody { message: "why".into(), ty: ErrorType::IsBootstrapping }.serialize_to_vec(version);
    let (flags, trace) = (Flags::TRACING | Flags::WARNING, Some(uuid::Uuid::max()));
    let envelope = Envelope::new(
        version,
        Direction::Response,
        flags,
        frame::Opcode::Error,
        1,
        body,
        trace,
        vec!["careful".into()],
    );
    let wire = envelope.encode_with(Compression::None).unwrap();
    let reply = Reply::received(Header::read(&wire).unwrap().unwrap().0, &wire[Header::LENGTH..]);
    let error = reply.as_error().unwrap();
    assert_eq!((error.code, error.message, error.was_not_run()), (ErrorCode::IS_BOOTSTRAPPING, "why", true));
}

#[test]
fn they_read_our_handshake() {
    let greeting = Greeting {
        cql_versions: vec!["3.4.7".into()],
        highest_version: Version::V5,
        authenticator: Some("a.B".into()),
    };
    let ResponseBody::Supported(supported) = they_read(&greeting.supported(), Version::V4) else { panic!() };
    assert_eq!(supported.data["PROTOCOL_VERSIONS"], ["3/v3", "4/v4", "5/v5"]);
    let supported = Reply::new(Opcode::SUPPORTED, supported.serialize_to_vec(theirs(Version::V4)));
    assert_eq!(Greeting::from_supported(&supported, Version::V4, Some("a.B".into())).as_ref(), Ok(&greeting));
    assert_eq!(they_read(&greeting.answer_to_startup(), Version::V4).authenticator(), Some("a.B"));

    let refusal =
        Envelope::from_buffer(&handshake::version_refusal(0x42, 7, Version::V4), Compression::None).unwrap().envelope;
    let message = "Invalid or unsupported protocol version (66); supported versions are (3/v3, 4/v4)".into();
    assert_eq!((refusal.version, refusal.stream_id), (theirs(Version::V4), 7));
    assert_eq!(refusal.response_body().unwrap(), ResponseBody::Error(ErrorBody { message, ty: ErrorType::Protocol }));
}

#[test]
fn a_v3_client_sees_a_changed_function_as_a_changed_keyspace() {
    let change =
        |change_type, target, options| ServerEvent::SchemaChange(SchemaChange { change_type, target, options });
    let function = SchemaChangeOptions::FunctionAggregate("ks".into(), "f".into(), vec!["int".into()]);
    let function = change(SchemaChangeType::Created, SchemaChangeTarget::Function, function);
    let keyspace =
        change(SchemaChangeType::Updated, SchemaChangeTarget::Keyspace, SchemaChangeOptions::Keyspace("ks".into()));
    let event = Event::read(&Reply::new(Opcode::EVENT, function.serialize_to_vec(theirs(Version::V4)))).unwrap();
    for (version, expected) in [(Version::V3, keyspace), (Version::V5, function)] {
        assert!(
            matches!(they_read(&event.to_reply(version), version), ResponseBody::Event(read) if read.event == expected)
        );
    }
}

#[test]
fn they_read_a_v4_failure_as_v5_once_it_is_translated() {
    let failure = |code, last_field: &[u8]| {
        let body = Writer::default().int(code).string("failed").short(4).int(1).int(2).int(1).raw(last_field).finish();
        let ResponseBody::Error(error) =
            they_read(&translate::reply_to_v5(Reply::new(Opcode::ERROR, body)).unwrap(), Version::V5)
        else {
            panic!("not an error")
        };
        error.ty
    };
    assert!(
        matches!(failure(0x1300, &[1]), ErrorType::ReadFailure(it) if it.block_for == 2 && it.replica_has_responded())
    );
    assert!(
        matches!(failure(0x1500, b"\0\x05BATCH"), ErrorType::WriteFailure(it) if it.write_type == WriteType::Batch)
    );
}
