//! The half that needs AWS: rent an instance, and make sure that it goes away.

mod client;
mod image;
mod keys;
mod removal;
mod rental;
mod user_data;

pub use removal::cleanup;
pub use rental::Rental;

/// Who made a resource. `cleanup` touches only what carries the caller's.
const OWNER_TAG: &str = "ec2-cargo:owner";
/// Which run made it.
const RUN_TAG: &str = "ec2-cargo:run";
