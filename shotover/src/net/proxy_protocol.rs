//! The PROXY protocol, versions 1 and 2: a header in which a load balancer names the client that it connects for.

use super::Network;
use serde::Deserialize;
use std::io;
use std::net::{IpAddr, SocketAddr};
use tokio::io::{AsyncRead, AsyncReadExt};

const V1_SIGNATURE: &[u8] = b"PROXY ";
const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const MAX_V1_BYTES: usize = 107;

/// `proxy_protocol` on a source.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProxyProtocol {
    pub trusted: Vec<Network>,
}

impl ProxyProtocol {
    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.trusted.iter().any(|network| network.contains(peer))
    }
}

/// Whether a connection that starts with this byte has a header. Neither CQL nor TLS starts so.
pub(crate) fn begins_header(first: u8) -> bool {
    [V1_SIGNATURE[0], V2_SIGNATURE[0]].contains(&first)
}

/// Reads the header and nothing after it. `None` if it names no client, as in the balancer's own health checks.
pub(crate) async fn read_client(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<SocketAddr>> {
    let mut start = [0; V1_SIGNATURE.len()];
    stream.read_exact(&mut start).await?;
    if start == V1_SIGNATURE {
        read_v1(stream).await
    } else if let Some(rest) = V2_SIGNATURE.strip_prefix(&start) {
        read_v2(stream, rest).await
    } else {
        Err(io::Error::new(io::ErrorKind::InvalidData, "it is in proxy_protocol.trusted, and sent no PROXY header"))
    }
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its PROXY header is malformed")
}

async fn read_v1(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<SocketAddr>> {
    let mut line = Vec::from(V1_SIGNATURE);
    while !line.ends_with(b"\r\n") {
        if line.len() == MAX_V1_BYTES {
            return Err(malformed());
        }
        line.push(stream.read_u8().await?);
    }
    match Vec::from_iter(String::from_utf8_lossy(&line).split_ascii_whitespace())[1..] {
        ["UNKNOWN", ..] => Ok(None),
        ["TCP4" | "TCP6", ip, _, port, _] => {
            Ok(Some(SocketAddr::new(ip.parse().map_err(|_| malformed())?, port.parse().map_err(|_| malformed())?)))
        }
        _ => Err(malformed()),
    }
}

async fn read_v2(stream: &mut (impl AsyncRead + Unpin), rest_of_signature: &[u8]) -> io::Result<Option<SocketAddr>> {
    const LOCAL: u8 = 0x20;
    const PROXY: u8 = 0x21;
    const TCP4: u8 = 0x11;
    const TCP6: u8 = 0x21;
    let mut head = [0; 10];
    stream.read_exact(&mut head).await?;
    let [signature @ .., command, transport, high, low] = head;
    if signature != rest_of_signature || ![LOCAL, PROXY].contains(&command) {
        return Err(malformed());
    }
    let mut body = stream.take(u16::from_be_bytes([high, low]).into());
    let client = match (command, transport) {
        (PROXY, TCP4) if body.limit() >= 12 => Some(read_source::<4>(&mut body).await?),
        (PROXY, TCP6) if body.limit() >= 36 => Some(read_source::<16>(&mut body).await?),
        (PROXY, TCP4 | TCP6) => return Err(malformed()),
        _ => None,
    };
    // The rest is the destination's port, and any TLVs.
    tokio::io::copy(&mut body, &mut tokio::io::sink()).await?;
    Ok(client)
}

async fn read_source<const LENGTH: usize>(body: &mut (impl AsyncRead + Unpin)) -> io::Result<SocketAddr>
where
    IpAddr: From<[u8; LENGTH]>,
{
    let mut source_and_destination = [[0; LENGTH]; 2];
    body.read_exact(source_and_destination.as_flattened_mut()).await?;
    Ok(SocketAddr::new(source_and_destination[0].into(), body.read_u16().await?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;

    fn v2(command: u8, transport: u8, body: &[u8]) -> Vec<u8> {
        [V2_SIGNATURE, &[command, transport], &(body.len() as u16).to_be_bytes(), body].concat()
    }

    #[tokio::test]
    async fn reads_each_form_and_leaves_what_follows() {
        let (ports, tlvs) = ([0x13, 0x88, 0x23, 0x52], [&[0xEA, 0xFF, 0x00][..], &[7; 0xFF00]].concat());
        let (four, six) = ([&[10, 1, 2, 3, 10, 0, 0, 1], &ports[..]].concat(), [&[0xFD; 32], &ports[..]].concat());
        for (header, client) in [
            (b"PROXY TCP4 10.1.2.3 10.0.0.1 5000 9042\r\n".to_vec(), Some("10.1.2.3:5000")),
            (b"PROXY TCP6 fd00::7 ::1 5000 9042\r\n".to_vec(), Some("[fd00::7]:5000")),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (v2(0x21, 0x11, &four), Some("10.1.2.3:5000")),
            (v2(0x21, 0x11, &[&four[..], &tlvs].concat()), Some("10.1.2.3:5000")),
            (v2(0x21, 0x21, &six), Some("[fdfd:fdfd:fdfd:fdfd:fdfd:fdfd:fdfd:fdfd]:5000")),
            (v2(0x21, 0x31, &[0; 216]), None),
            (v2(0x20, 0x11, &four), None),
            (v2(0x20, 0x00, &[]), None),
        ] {
            let mut stream = &[&header[..], b"next"].concat()[..];
            assert_eq!(read_client(&mut stream).await.unwrap(), client.map(|it| it.parse().unwrap()));
            assert_eq!(stream, b"next");
        }
    }

    #[tokio::test]
    async fn refuses_what_is_malformed() {
        for header in [
            b"PROXY \r\n".to_vec(),
            b"PROXY TCP4 10.1.2.3 10.0.0.1 70000 9042\r\n".to_vec(),
            b"PROXY TCP4 host 10.0.0.1 5000 9042\r\n".to_vec(),
            [V1_SIGNATURE, &[b'x'; 200]].concat(),
            v2(0x31, 0x11, &[0; 12]),
            v2(0x21, 0x11, &[0; 11]),
            b"\x04\0\0\0\x05\0\0\0\0".to_vec(),
        ] {
            assert_eq!(read_client(&mut &header[..]).await.unwrap_err().kind(), io::ErrorKind::InvalidData);
        }
    }

    proptest::proptest! {
        #[test]
        fn no_header_causes_a_panic(is_v1: bool, rest: Vec<u8>) {
            let header = [if is_v1 { V1_SIGNATURE } else { V2_SIGNATURE }, &rest, b"\r\n"].concat();
            assert!(read_client(&mut &header[..]).now_or_never().is_some());
        }
    }
}
