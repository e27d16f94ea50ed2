//! Our reading and writing, compared with that of the `cassandra-protocol` crate ("theirs").

mod framing;
mod replies;
mod requests;

use cassandra_protocol::frame::Version as TheirVersion;

use super::envelope::Version;

fn theirs(version: Version) -> TheirVersion {
    TheirVersion::try_from(version as u8).unwrap()
}
