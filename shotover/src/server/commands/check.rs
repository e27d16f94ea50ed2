//! `shotover-proxy check`

use super::{Cli, Plan};
use crate::cluster::{ConnectError, ExpectedNode, ProxyLocation, Scope, Settings, SinkSettings, Survey};
use crate::config::Bypass;
use crate::migrate::Migration;
use crate::net::tls::CertificateFile;
use crate::report::{Report, say};
use crate::server::cli::CheckArguments;
use anyhow::Result;
use futures_util::future::join_all;
use openssl::asn1::Asn1Time;
use openssl::x509::X509;
use shotover_ring::system_tables::Proxy;
use std::collections::BTreeSet;

const RENEW_WITHIN_DAYS: i64 = 14;

pub(super) async fn run(cli: &Cli, arguments: &CheckArguments) -> Result<()> {
    let plan = Plan::load(cli).await?;
    crate::server::logging::parse_filter(&[("main_log_level", &plan.config.main_log_level)])?;
    let report = &mut Report::default();
    // The plan does not know which of its files hold certificates, nor the passwords of those that are not PEM.
    let mut files: Vec<_> = plan.files.iter().filter_map(|path| CertificateFile::from_pem(path).ok()).collect();
    for source in &plan.sources {
        report.ok(format_args!("source {:?} is valid, and would listen on {}", source.name, source.address));
        if let Some(bypass) = source.bypass() {
            report.warning(bypass.finding, Bypass::ADVICE);
        }
        if let Some(tls) = &source.keys.tls {
            files.extend(tls.load()?.certificate_files);
        }
        for SinkSettings { cluster: sink, .. } in source.sink_settings()? {
            files.extend(sink.tls.iter().flat_map(|tls| tls.certificate_files().cloned()));
            if arguments.connect {
                try_sink(&sink, report).await;
            }
        }
        for tee in source.tees().into_iter().filter(|_| arguments.connect) {
            let label = tee.label.clone();
            let compared =
                async { Migration::connect(tee, Default::default()).await?.check_briefly(&label, report).await };
            if let Err(why) = compared.await {
                report.warning(
                    format_args!("cannot compare the sides of Tee {label:?}: {why:#}"),
                    "The mirror may lack tables.",
                );
            }
        }
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    files.dedup_by(|a, b| a.path == b.path);
    files.iter().try_for_each(|file| check_certificate_dates(file, report))?;
    let verdict = report.verdict()?;
    say(format_args!("{verdict}{}", if arguments.connect { "" } else { " Add --connect to try the nodes too." }));
    Ok(())
}

impl Report {
    fn connect_error(&mut self, what: &str, connect_error: &ConnectError) {
        if connect_error.lacks_login() {
            let finding =
                format_args!("{what} {connect_error}. The proxy will borrow a client's, but this check has none");
            self.warning(finding, connect_error.advice());
        } else {
            self.problem(format_args!("{what} {connect_error}"), connect_error.advice());
        }
    }
}

async fn try_sink(settings: &Settings, report: &mut Report) {
    let Scope::Cluster { contact_points, location } = &settings.scope else {
        for address in settings.contact_points() {
            match settings.try_node(address, &ExpectedNode::AnyNode).await {
                Ok(()) => report.ok(format_args!("node {address} answers{}", how(settings))),
                Err(connect_error) => report.connect_error("node", &connect_error),
            }
        }
        return;
    };
    if let Some(name) = settings.scope.siblings_name() {
        match name.resolve_in_time().await {
            Ok(found) => report.ok(format_args!("the siblings' name {name} has {} addresses", found.count())),
            Err(error) => report.warning(
                format_args!("cannot look up the siblings at {name}: {error}"),
                "That is as it should be only while no proxy is running.",
            ),
        }
    }
    let mut first = None::<Survey>;
    for (address, outcome) in
        contact_points.iter().zip(join_all(contact_points.iter().map(|it| settings.survey(it))).await)
    {
        match (outcome, &first) {
            (Err(connect_error), _) => report.connect_error("contact point", &connect_error),
            (Ok(survey), Some(first)) if !survey.is_same_cluster(first) => report.problem(
                format_args!("contact point {address} belongs to another cluster than the one before it"),
                "List only nodes of one cluster.",
            ),
            (Ok(survey), _) => {
                report.ok(format_args!("contact point {address} knows {} nodes", survey.nodes().count()));
                first.get_or_insert(survey);
            }
        }
    }
    if let Some(survey) = first {
        let own = match survey.placement(location) {
            Ok(own) => own,
            Err(cause) => return report.problem(cause, "Until then the proxy serves no client."),
        };
        try_nodes(settings, &survey, &own, report).await;
        compare_racks(&survey, location, &own, &settings.fallback_data_centers, report);
        if !survey.partitioner().ends_with("Murmur3Partitioner") {
            let finding = format_args!("the partitioner is {:?}", survey.partitioner());
            report.warning(finding, "Only Murmur3Partitioner is routed by token. Requests will go to any node.");
        }
    }
}

async fn try_nodes(settings: &Settings, survey: &Survey, own: &Proxy, report: &mut Report) {
    let nodes = survey.nodes().zip(survey.expected());
    let outcomes =
        join_all(nodes.map(async |((address, _), expected)| settings.try_node(address, &expected).await)).await;
    for ((address, node_row), outcome) in survey.nodes().zip(outcomes) {
        let place = format!("{:?} of {:?}", node_row.rack, node_row.data_center);
        match outcome {
            Ok(()) => report.ok(format_args!("node {address} in rack {place} answers{}", how(settings))),
            Err(connect_error) if node_row.data_center == own.data_center => {
                report.connect_error("node", &connect_error)
            }
            Err(connect_error) => report.warning(
                format_args!("node {connect_error}"),
                "It is in another data center, and is only asked whether the schema agrees.",
            ),
        }
    }
}

fn how(settings: &Settings) -> String {
    let tls = if settings.tls.is_some() { " over TLS" } else { "" };
    settings.credentials.as_ref().map_or(tls.into(), |login| format!("{tls} as role {login:?}"))
}

fn compare_racks(survey: &Survey, location: &ProxyLocation, own: &Proxy, fallbacks: &[String], report: &mut Report) {
    let proxies = match location {
        ProxyLocation::Listed { proxies, .. } => proxies.clone(),
        ProxyLocation::Discovered { .. } => vec![own.clone()],
    };
    for proxy in &proxies {
        let Proxy { address, data_center, rack, .. } = proxy;
        match survey.misplacement(proxy, if *address == own.address { fallbacks } else { &[] }) {
            None => report.ok(format_args!("proxy {address} stands for rack {rack:?} of {data_center:?}")),
            Some(fault) => report.problem(
                format_args!("proxy {address} is misplaced: {fault}"),
                "Give the data centers and the rack that `nodetool status` shows. Letter case matters.",
            ),
        }
    }
    let racks: BTreeSet<_> = survey.nodes().map(|(_, node_row)| (&node_row.data_center, &node_row.rack)).collect();
    for (data_center, rack) in racks {
        let mut neighbours = proxies.iter().filter(|proxy| proxy.data_center == *data_center).peekable();
        if proxies.len() > 1 && neighbours.peek().is_some() && neighbours.all(|proxy| proxy.rack != *rack) {
            report.warning(
                format_args!("rack {rack:?} of {data_center:?} has no entry in shotover_nodes"),
                "Its nodes are only reached from other racks. Add a proxy for it.",
            );
        }
    }
}

/// Checks the dates of the file's first certificate.
fn check_certificate_dates(file: &CertificateFile, report: &mut Report) -> Result<()> {
    let Ok(certificate) = X509::from_der(&file.certificates[0]) else { return Ok(()) };
    let (now, path) = (crate::seam::system_time().as_second(), file.path.display());
    if Asn1Time::from_unix(now)? > certificate.not_after() {
        report.problem(format_args!("certificate {path} has expired"), "Replace it, or set the clock.");
    } else if Asn1Time::from_unix(now)? < certificate.not_before() {
        report.problem(format_args!("certificate {path} is not valid yet"), "Replace it, or set the clock.");
    } else if Asn1Time::from_unix(now + RENEW_WITHIN_DAYS * 86_400)? > certificate.not_after() {
        report.warning(format_args!("certificate {path} expires within {RENEW_WITHIN_DAYS} days"), "Renew it.");
    } else {
        report.ok(format_args!("certificate {path} is in date"));
    }
    Ok(())
}
