//! Loopback addresses and ports that no other test process is using.
//!
//! A claim is a bound UDP socket, so the kernel arbitrates between processes and releases the claim
//! when its process ends, however that happens. All of 127/8 is loopback on Linux.

use crate::network::Network;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::Mutex;

pub const CQL_PORT: u16 = 9042;

const ATTEMPTS: usize = 100;

static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
static UNUSED: Mutex<Vec<Ipv4Addr>> = Mutex::new(Vec::new());

/// An address that is the caller's for the life of this process.
pub fn reserve() -> Ipv4Addr {
    if let Some(network) = Network::current() {
        return network.new_host();
    }
    let mut unused = UNUSED.lock().unwrap();
    loop {
        if let Some(address) = unused.pop() {
            return address;
        }
        let (second, third) = (0..ATTEMPTS)
            .map(|_| (fastrand::u8(64..255), fastrand::u8(..)))
            .find(|&(second, third)| claim(Ipv4Addr::new(127, second, third, 1), CQL_PORT))
            .expect("cannot bind addresses in 127.0.0.0/8; these tests need Linux");
        unused.extend((1..255).rev().map(|host| Ipv4Addr::new(127, second, third, host)));
    }
}

/// A reserved address with the usual CQL port, which is the only one that some drivers dial.
pub fn cql_address() -> SocketAddr {
    (reserve(), CQL_PORT).into()
}

/// A TCP port of 127.0.0.1, below the ephemeral range, for a program that can listen nowhere else.
pub fn reserve_port() -> u16 {
    let localhost = Ipv4Addr::LOCALHOST;
    (0..ATTEMPTS)
        .map(|_| fastrand::u16(20_000..32_000))
        .find(|&port| claim(localhost, port) && TcpListener::bind((localhost, port)).is_ok())
        .expect("no free port on 127.0.0.1")
}

fn claim(address: Ipv4Addr, port: u16) -> bool {
    UdpSocket::bind((address, port)).map(|socket| CLAIMS.lock().unwrap().push(socket)).is_ok()
}
