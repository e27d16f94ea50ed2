mod fixture;
mod load;
mod ring;
mod route;

pub use fixture::*;
pub use load::Load;
pub use ring::{Ring, keys_with_tokens};
pub use route::{mark, marked, route, route_one, shares};
