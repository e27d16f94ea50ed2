//! `shotover-proxy init`

use super::{Cli, say, settings_from_flags, survey};
use crate::cluster::Survey;

use crate::net::tls::SinkTls;
use crate::server::cli::InitArguments;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use uuid::Uuid;

/// The port of a proxy that shares a host with a node, which keeps 9042.
const PORT_BESIDE_NODE: u16 = 19042;
const MAX_CONTACT_POINTS: usize = 3;

const CONFIG: &str = "\
main_log_level: info
# Metrics, health checks and the status page. It has no login: open it only to a network that you trust.
observability_interface: \"127.0.0.1:9001\"
";

struct Rack<'a> {
    data_center: &'a str,
    name: &'a str,
    nodes: Vec<String>,
    proxy: SocketAddr,
    host_id: Uuid,
}

pub(super) async fn run(cli: &Cli, arguments: &InitArguments) -> Result<()> {
    ensure!(!cli.direct.contact_points.is_empty(), "init needs --contact-point HOST");
    let mut settings = settings_from_flags(cli)?;
    let (mut sink_keys, mut named_contact_points) = (Vec::new(), Vec::new());
    if let Some(tls) = tls_keys(arguments)? {
        settings.tls = Some(serde_json::from_value::<SinkTls>(tls.clone())?.load(&cli.direct.contact_points)?);
        // The nodes' certificates may have only these names.
        let named = cli.direct.contact_points.iter().filter(|address| address.host.parse::<IpAddr>().is_err());
        named_contact_points.extend(named.map(ToString::to_string));
        sink_keys.push(("tls", tls));
    }
    if let Some(path) = &cli.direct.credentials_file {
        sink_keys.push(("credentials_file", serde_json::to_value(std::path::absolute(path)?)?));
    }
    let survey = survey(&settings).await?;
    let racks = racks(&survey, cli.direct.data_center.as_deref(), &arguments.proxies)?;

    let config = arguments.out.join("config.yaml");
    let mut files = BTreeMap::from([(config.clone(), CONFIG.to_owned())]);
    let mut instructions = Vec::new();
    for rack in &racks {
        let name = format!("topology-{}-{}", rack.data_center, rack.name);
        let name = name.replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
        let names = [name.clone()].into_iter().chain((2..).map(|number| format!("{name}-{number}")));
        let path = names.map(|name| arguments.out.join(name + ".yaml")).find(|path| !files.contains_key(path));
        let path = path.expect("there is no end to the names");
        instructions.push(format!(
            "  on {}: shotover-proxy -c {} -t {}",
            rack.proxy.ip(),
            config.display(),
            path.display()
        ));
        files.insert(path, topology(rack, &racks, &named_contact_points, &sink_keys));
    }
    if let Some(path) = files.keys().find(|path| path.exists()) {
        bail!("{} exists, so nothing was written; give --out another folder", path.display());
    }
    std::fs::create_dir_all(&arguments.out).with_context(|| format!("cannot make {}", arguments.out.display()))?;
    for (path, text) in &files {
        std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    say(format_args!("Wrote {} files. Start one proxy for each rack:\n{}", files.len(), instructions.join("\n")));
    if arguments.proxies.len() < racks.len() {
        say("A proxy that --proxy RACK=IP did not place stands beside its rack's first node.");
    }
    Ok(())
}

fn tls_keys(arguments: &InitArguments) -> Result<Option<Value>> {
    let mut keys = json!({"verify_hostname": true});
    for (key, path) in [
        ("certificate_authority_path", &arguments.tls_authority),
        ("truststore_path", &arguments.tls_truststore),
        ("truststore_password_file", &arguments.tls_truststore_password_file),
        ("certificate_path", &arguments.tls_certificate),
        ("private_key_path", &arguments.tls_key),
        ("keystore_path", &arguments.tls_keystore),
        ("keystore_password_file", &arguments.tls_keystore_password_file),
    ] {
        if let Some(path) = path {
            keys[key] = serde_json::to_value(std::path::absolute(path)?)?;
        }
    }
    if let Some(name) = &arguments.tls_server_name {
        keys["server_name"] = json!(name);
    }
    Ok((arguments.tls_authority.is_some() || arguments.tls_truststore.is_some()).then_some(keys))
}

fn racks<'a>(survey: &'a Survey, only: Option<&str>, placements: &[(String, SocketAddr)]) -> Result<Vec<Rack<'a>>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (address, node_row) in survey.nodes() {
        found.entry((node_row.data_center.as_str(), node_row.rack.as_str())).or_default().push(address);
    }
    let known: Vec<_> = found.keys().map(|(data_center, rack)| format!("{data_center}/{rack}")).collect();
    found.retain(|(data_center, _), _| only.is_none_or(|only| only == *data_center));
    ensure!(
        !found.is_empty(),
        "the cluster has no data center {:?}; its racks are {known:?}",
        only.unwrap_or_default()
    );
    let names =
        |label: &str, (data_center, rack): (&str, &str)| label == rack || label == format!("{data_center}/{rack}");
    for (label, _) in placements {
        let count = found.keys().filter(|rack| names(label, **rack)).count();
        ensure!(count == 1, "--proxy {label:?} must name one rack of {known:?}");
    }
    let mut racks = Vec::<Rack>::new();
    for ((data_center, name), mut nodes) in found {
        nodes.sort_by_key(|node| (node.host.parse::<IpAddr>().ok(), node.port));
        let proxy = match placements.iter().find(|(label, _)| names(label, (data_center, name))) {
            Some((_, address)) => *address,
            None => SocketAddr::new(nodes[0].host.parse()?, PORT_BESIDE_NODE),
        };
        ensure!(
            racks.iter().all(|other| other.proxy != proxy),
            "two proxies would be at {proxy}; place them with --proxy"
        );
        let nodes = nodes.iter().take(MAX_CONTACT_POINTS).map(ToString::to_string).collect();
        racks.push(Rack { data_center, name, nodes, proxy, host_id: crate::seam::random_uuid() });
    }
    Ok(racks)
}

/// The topology file of one rack's proxy. Values are written as JSON, which is valid YAML whatever they hold.
fn topology(own: &Rack, racks: &[Rack], named_contact_points: &[String], sink_keys: &[(&str, Value)]) -> String {
    let others = racks.iter().filter(|rack| rack.data_center == own.data_center && rack.proxy != own.proxy);
    let contact_points = own.nodes.iter().chain(others.flat_map(|rack| &rack.nodes)).take(MAX_CONTACT_POINTS);
    let mut text = format!(
        r#"# The proxy of one rack. The files of all racks have the same shotover_nodes.
sources:
  - Cassandra:
      name: cassandra
      listen_addr: "{}"
      chain:
        - CassandraSinkCluster:
            first_contact_points: {}
            local_shotover_host_id: "{}"
"#,
        own.proxy,
        json!(contact_points.chain(named_contact_points).collect::<Vec<_>>()),
        own.host_id,
    );
    text.extend(sink_keys.iter().map(|(key, value)| format!("            {key}: {value}\n")));
    text += "            shotover_nodes:\n";
    for Rack { data_center, name, proxy, host_id, .. } in racks {
        let keys = [
            ("address", json!(proxy)),
            ("data_center", json!(data_center)),
            ("rack", json!(name)),
            ("host_id", json!(host_id)),
        ];
        text += &format!(
            "              - {}\n",
            keys.map(|(key, value)| format!("{key}: {value}")).join("\n                ")
        );
    }
    text
}
