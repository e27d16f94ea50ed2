use cassandra_protocol::consistency::Consistency;
use cassandra_protocol::frame::message_batch::{BatchQuery, BatchQuerySubj, BatchType, BodyReqBatch};
use cassandra_protocol::frame::message_execute::BodyReqExecuteOwned;
use cassandra_protocol::frame::message_prepare::BodyReqPrepare;
use cassandra_protocol::frame::message_query::BodyReqQuery;
use cassandra_protocol::frame::message_request::RequestBody;
use cassandra_protocol::frame::message_startup::BodyReqStartup;
use cassandra_protocol::frame::{self, Serialize};
use cassandra_protocol::query::{QueryParams, QueryValues};
use cassandra_protocol::types::value::Value;
use cassandra_protocol::types::{CBytes, CBytesShort};
use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::select;

use super::theirs;
use crate::protocol::compression::Compression;
use crate::protocol::envelope::{Header, Opcode, Version, flags};
use crate::protocol::event::{self, EventKind, Registrations};
use crate::protocol::handshake;
use crate::protocol::request::{self, Entry, Layout};
use crate::protocol::translate;
use crate::protocol::wire::Malformed;
use crate::test_support::seeded;

fn read(version: Version, opcode: Opcode, body: &[u8]) -> Result<Layout, Malformed> {
    let mut layout = Layout::default();
    layout.read(Header::request(version, 0, opcode), body).map(|()| layout)
}

/// Reads a body, having checked that every shorter one is refused.
fn read_exactly(version: Version, opcode: Opcode, body: &[u8]) -> Layout {
    for length in 0..body.len() {
        assert!(read(version, opcode, &body[..length]).is_err(), "{length} of {} bytes", body.len());
    }
    read(version, opcode, body).unwrap()
}

fn assert_values(entry: &Entry, body: &[u8], values: &QueryValues) {
    let bytes = |value: &Value| if let Value::Some(bytes) = value { Some(bytes.clone()) } else { None };
    let ours = |position, name| entry.value(body, position, name).map(Vec::from);
    match values {
        QueryValues::SimpleValues(values) => {
            values.iter().enumerate().for_each(|(at, value)| assert_eq!(ours(at, ""), bytes(value)))
        }
        QueryValues::NamedValues(values) => {
            values.iter().for_each(|(name, value)| assert_eq!(ours(0, name), bytes(value)))
        }
    }
    assert_eq!(ours(values.len(), "missing"), None);
}

fn value() -> impl Strategy<Value = Value> {
    prop_oneof![Just(Value::Null), Just(Value::NotSet), prop::collection::vec(any::<u8>(), 0..9).prop_map(Value::Some)]
}

fn positional() -> impl Strategy<Value = QueryValues> {
    prop::collection::vec(value(), 0..4).prop_map(QueryValues::SimpleValues)
}

prop_compose! {
    fn parameters()(
        version in select(&Version::ALL[..]),
        consistency in 0..=10_i16,
        values in of(prop_oneof![positional(), prop::collection::hash_map("[a-c]", value(), 0..3).prop_map(QueryValues::NamedValues)]),
        page_size in of(1..5000),
        paging_state in of(prop::collection::vec(any::<u8>(), 1..9).prop_map(CBytes::new)),
        serial_consistency in of(Just(Consistency::LocalSerial)),
        timestamp in of(-9..i64::MAX),
        keyspace in of("[a-zé]{1,4}"),
        now_in_seconds in of(any::<i32>()),
    ) -> (Version, QueryParams) {
        let parameters = QueryParams {
            consistency: consistency.try_into().unwrap(),
            with_names: matches!(values, Some(QueryValues::NamedValues(_))),
            keyspace: keyspace.filter(|_| version == Version::V5),
            now_in_seconds: now_in_seconds.filter(|_| version == Version::V5),
            values, page_size, paging_state, serial_consistency, timestamp,
        };
        (version, parameters)
    }
}

fn assert_options(layout: &Layout, body: &[u8], parameters: &QueryParams) {
    assert_eq!(layout.consistency.0 as i16, i16::from(parameters.consistency));
    assert_eq!(layout.keyspace(body), parameters.keyspace.as_deref());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn reads_their_query_and_execute((version, parameters) in parameters(), text in ".{0,12}") {
        let query = BodyReqQuery { query: text.clone(), query_params: parameters.clone() };
        let execute = BodyReqExecuteOwned {
            id: CBytesShort::new(text.clone().into()),
            result_metadata_id: (version == Version::V5).then(|| CBytesShort::new(b"shape".into())),
            query_parameters: parameters.clone(),
        };
        for (opcode, request) in [(Opcode::QUERY, RequestBody::Query(query)), (Opcode::EXECUTE, RequestBody::Execute(execute))] {
            let body = request.serialize_to_vec(theirs(version));
            let layout = read_exactly(version, opcode, &body);
            let [entry] = &layout.entries[..] else { panic!("{layout:?}") };
            prop_assert_eq!((entry.is_prepared, &body[entry.source.clone()]), (opcode == Opcode::EXECUTE, text.as_bytes()));
            prop_assert_eq!(layout.has_paging_state(), parameters.paging_state.is_some());
            assert_options(&layout, &body, &parameters);
            assert_values(entry, &body, parameters.values.as_ref().unwrap_or(&QueryValues::SimpleValues(vec![])));
        }
    }

    #[test]
    fn a_translated_execute_is_the_one_that_they_write_in_v4((_, parameters) in parameters()) {
        let values = parameters.values.clone().filter(|values| !values.is_empty());
        let parameters = QueryParams { with_names: parameters.with_names && values.is_some(), values, ..parameters };
        let write = |version, query_parameters| {
            let result_metadata_id = (version == Version::V5).then(|| CBytesShort::new(b"shape".into()));
            BodyReqExecuteOwned { id: CBytesShort::new(b"id".into()), result_metadata_id, query_parameters }.serialize_to_vec(theirs(version))
        };
        let translated = translate::request_to_v4(Header::request(Version::V5, 0, Opcode::EXECUTE), &write(Version::V5, parameters.clone()));
        let expected = parameters.now_in_seconds.is_none().then(|| write(Version::V4, QueryParams { keyspace: None, ..parameters }));
        prop_assert_eq!(translated.ok(), expected);
    }

    #[test]
    fn reads_their_batch(
        (version, parameters) in parameters(),
        entries in prop::collection::vec((any::<bool>(), ".{0,6}", positional()), 0..4),
    ) {
        let query = |(is_prepared, source, values): (bool, String, QueryValues)| match is_prepared {
            true => BatchQuery { subject: BatchQuerySubj::PreparedId(CBytesShort::new(source.into())), values },
            false => BatchQuery { subject: BatchQuerySubj::QueryString(source), values },
        };
        let QueryParams { consistency, serial_consistency, timestamp, keyspace, now_in_seconds, .. } = parameters.clone();
        let queries = entries.iter().cloned().map(query).collect();
        let batch = BodyReqBatch { batch_type: BatchType::Unlogged, queries, consistency, serial_consistency, timestamp, keyspace, now_in_seconds };
        let body = batch.serialize_to_vec(theirs(version));
        let layout = read_exactly(version, Opcode::BATCH, &body);
        assert_options(&layout, &body, &parameters);
        prop_assert_eq!(layout.entries.len(), entries.len());
        for (entry, (is_prepared, source, values)) in layout.entries.iter().zip(&entries) {
            prop_assert_eq!((entry.is_prepared, &body[entry.source.clone()]), (*is_prepared, source.as_bytes()));
            assert_values(entry, &body, values);
        }
    }

    #[test]
    fn reads_their_prepare((version, parameters) in parameters(), text in ".{0,12}") {
        let body = BodyReqPrepare { query: text.clone(), keyspace: parameters.keyspace.clone() }.serialize_to_vec(theirs(version));
        let layout = read_exactly(version, Opcode::PREPARE, &body);
        prop_assert_eq!(&body[layout.entries[0].source.clone()], text.as_bytes());
        prop_assert_eq!(layout.keyspace(&body), parameters.keyspace.as_deref());
    }
}

#[test]
fn refuses_what_a_node_could_not_decode() {
    const TEXT: &[u8] = b"\0\0\0\x01x";
    let cases: [(Opcode, &[&[u8]], &str); 9] = [
        (Opcode::QUERY, &[b"\0\0\0\x01\xff\0\x01\0"], "UTF-8"),
        (Opcode::QUERY, &[TEXT, b"\0\x63\0"], "consistency"),
        (Opcode::QUERY, &[TEXT, b"\0\x01\x10\0\x63"], "consistency"),
        (Opcode::QUERY, &[TEXT, b"\0\x01\x01\0\x01\xff\xff\xff\xfd"], "below -2"),
        (Opcode::QUERY, &[TEXT, b"\0\x01\x01\0\x01\x40\0\0\0"], "shorter"),
        (Opcode::QUERY, &[TEXT, b"\0\x01\x08\0\0\0\0"], "paging state"),
        (Opcode::QUERY, &[TEXT, b"\0\x01\x20", &i64::MIN.to_be_bytes()], "timestamp"),
        (Opcode::BATCH, &[b"\x03\0\0\0\x01\0"], "batch type"),
        (Opcode::BATCH, &[b"\0\0\x01\x02", TEXT], "batch entry"),
    ];
    for (opcode, parts, cause) in cases {
        let error = read(Version::V4, opcode, &parts.concat()).unwrap_err();
        assert!(error.0.contains(cause), "{error} does not mention {cause}");
    }
}

#[test]
fn a_custom_payload_comes_first() {
    let body = [&b"\0\x01\0\x01k\0\0\0\x01v"[..], &request::query_body(Version::V4, "text")].concat();
    let header = Header { flags: flags::CUSTOM_PAYLOAD, ..Header::request(Version::V4, 0, Opcode::QUERY) };
    let mut layout = Layout::default();
    layout.read(header, &body).unwrap();
    assert_eq!(&body[layout.entries[0].source.clone()], b"text");
    assert!(layout.read(Header { version: Version::V3, ..header }, &body).is_err());
}

#[test]
fn asking_for_metadata_clears_one_bit() {
    for version in Version::ALL {
        let plain = request::query_body(version, "text");
        let mut body = plain.clone();
        *body.last_mut().unwrap() = 0x02;
        let layout = read(version, Opcode::QUERY, &body).unwrap();
        assert!(layout.omits_metadata(&body));
        layout.ask_for_metadata(&mut body);
        assert_eq!((layout.omits_metadata(&body), body), (false, plain));
    }
}

#[test]
fn they_read_our_requests() {
    for version in Version::ALL {
        let parse = |opcode, body: Vec<u8>| RequestBody::try_from(&body, opcode, theirs(version)).unwrap();
        let query = parse(frame::Opcode::Query, request::query_body(version, "é"));
        assert!(
            matches!(query, RequestBody::Query(q) if q.query == "é" && q.query_params.consistency == Consistency::One)
        );
        let prepare = parse(frame::Opcode::Prepare, request::prepare_body(version, "é", None));
        assert!(matches!(prepare, RequestBody::Prepare(prepare) if prepare.query == "é"));
        let startup = parse(frame::Opcode::Startup, handshake::startup_body());
        assert!(matches!(startup, RequestBody::Startup(startup) if startup.map["THROW_ON_OVERLOAD"] == "1"));
        let register = parse(frame::Opcode::Register, event::register_body());
        assert!(matches!(&register, RequestBody::Register(register) if register.events.len() == 3));
        let registrations = Registrations::default().with(&register.serialize_to_vec(theirs(version))).unwrap();
        assert!(registrations.contains(EventKind::Schema));
    }
}

#[test]
fn reads_their_startup() {
    let read = |version, compression: Option<&str>| {
        let startup = BodyReqStartup::new(compression.map(String::from), theirs(version));
        handshake::Startup::read(version, &startup.serialize_to_vec(theirs(version))).map(|read| read.compression)
    };
    assert_eq!(read(Version::V3, None), Ok(None));
    assert_eq!(read(Version::V4, Some("snappy")), Ok(Some(Compression::Snappy)));
    assert_eq!(read(Version::V5, Some("LZ4")), Ok(Some(Compression::Lz4)));
    assert!(read(Version::V5, Some("snappy")).is_err());
    assert!(read(Version::V4, Some("zstd")).is_err());
}
