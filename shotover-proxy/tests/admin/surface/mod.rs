//! The names that users depend on, held to the files in `snapshots` so that none changes by accident.
//!
//! Each part is read from the built program or library, never from the source. Moving code or renaming a private
//! item therefore changes no snapshot.

mod flags;
mod keys;
mod rust_api;
mod served;
mod snapshot;

#[test]
fn the_rust_api_matches_its_snapshot() {
    snapshot::compare("rust-api.txt", rust_api::items());
}

#[test]
fn the_flags_match_their_snapshot() {
    snapshot::compare("flags.txt", flags::of_every_command());
}

#[test]
fn the_keys_match_their_snapshot() {
    snapshot::compare("keys.txt", keys::of_both_files());
}

#[tokio::test]
async fn the_metrics_match_their_snapshot() {
    snapshot::compare("metrics.txt", served::metrics().await);
}

#[tokio::test]
async fn the_status_fields_match_their_snapshot() {
    snapshot::compare("status-json.txt", served::status_fields().await);
}
