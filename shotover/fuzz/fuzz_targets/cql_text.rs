#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| shotover::internals::fuzz::cql_text(data));
