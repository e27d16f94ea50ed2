//! A node's files and Java options, which are the same in a container and out of one.

use super::{ClusterSpec, Node, Tls, Version};
use crate::certificates::Authority;
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};

pub(super) const SERVER_CLASS: &str = "org.apache.cassandra.service.CassandraDaemon";
pub(super) const NODETOOL_CLASS: &str = "org.apache.cassandra.tools.NodeTool";

const TOKENS_PER_NODE: usize = 16;

/// How long a joining or leaving node lets gossip spread before it goes on. The default is 30 s.
const RING_DELAY_MS: u32 = 5_000;

/// What Cassandra reaches into by reflection.
const OPENED_PACKAGES: &[(&str, &[&str])] = &[
    ("java.base", &["java.io", "java.nio", "sun.nio.ch"]),
    ("java.base", &["java.lang", "java.lang.module", "java.lang.ref", "java.lang.reflect"]),
    ("java.base", &["java.util", "java.util.concurrent", "java.util.concurrent.atomic"]),
    ("java.base", &["jdk.internal.loader", "jdk.internal.math", "jdk.internal.misc"]),
    ("java.base", &["jdk.internal.module", "jdk.internal.ref", "jdk.internal.reflect"]),
    ("java.base", &["jdk.internal.util", "jdk.internal.util.jar"]),
    ("java.management", &["com.sun.jmx.remote.security"]),
    ("java.management.rmi", &["com.sun.jmx.remote.internal.rmi"]),
    ("java.rmi", &["sun.rmi.registry", "sun.rmi.server"]),
    ("java.sql", &["java.sql"]),
    ("jdk.management", &["com.sun.management.internal"]),
];

/// A node's folder, and what it takes to run Java on it.
#[derive(Clone)]
pub(super) struct NodeHome {
    pub folder: PathBuf,
    spec: ClusterSpec,
    jmx_port: u16,
    /// Founders start together with fixed tokens; later nodes bootstrap as in production.
    is_founder: bool,
}

impl NodeHome {
    pub fn create(
        folder: PathBuf,
        spec: &ClusterSpec,
        node: &Node,
        seeds: &[String],
        authority: Option<&Authority>,
    ) -> Self {
        let home = Self {
            folder,
            spec: spec.clone(),
            jmx_port: crate::loopback::reserve_port(),
            is_founder: node.index < spec.places.len(),
        };
        // A node that starts without a folder for triggers can load none.
        fs::create_dir_all(home.folder.join("conf/triggers")).unwrap();
        fs::create_dir_all(home.folder.join("tmp")).unwrap();
        let mut yaml = home.cassandra_yaml(node, seeds);
        if let Some(authority) = authority {
            yaml["client_encryption_options"] = home.encryption(node, authority);
        }
        yaml.as_object_mut().unwrap().extend(spec.settings.clone());
        home.write("cassandra.yaml", &yaml_serde::to_string(&yaml).unwrap());
        home.write("cassandra-rackdc.properties", &format!("dc={}\nrack={}\n", node.data_center, node.rack));
        home.write("logback.xml", include_str!("logback.xml"));
        home.write("quiet.xml", "<configuration/>");
        home
    }

    /// Sets a key of `cassandra.yaml`, for the next start.
    pub fn set(&self, key: &str, value: Value) {
        let mut yaml: Value =
            yaml_serde::from_slice(&fs::read(self.folder.join("conf/cassandra.yaml")).unwrap()).unwrap();
        yaml[key] = value;
        self.write("cassandra.yaml", &yaml_serde::to_string(&yaml).unwrap());
    }

    /// Cassandra's log of its latest run.
    pub fn log_path(&self) -> PathBuf {
        self.folder.join("system.log")
    }

    /// The arguments of `java` that run the server, given where its jars are.
    pub fn server_args(&self, lib: &Path) -> Vec<String> {
        let folder = self.folder.display();
        let mut args = self.java_args(lib);
        args.push(format!("-javaagent:{}", lib.join(self.spec.version.agent_jar()).display()));
        // A node that may lock its memory touches all of its first heap, so that is kept small.
        args.extend(["-Xms256m", "-Xmx512m", "-Xss512k", "-XX:+ExitOnOutOfMemoryError"].map(String::from));
        let properties = [
            format!("cassandra.config=file://{folder}/conf/cassandra.yaml"),
            format!("cassandra.storagedir={folder}/data"),
            format!("cassandra.jmx.local.port={}", self.jmx_port),
            format!("logback.configurationFile={folder}/conf/logback.xml"),
            format!("log.file={}", self.log_path().display()),
            format!("cassandra.ring_delay_ms={RING_DELAY_MS}"),
            // Skips the round of gossip that makes sure no other node has this address.
            format!("cassandra.allow_unsafe_join={}", self.is_founder),
            format!("cassandra.system_auth.default_rf={}", self.spec.places.len()),
        ];
        let fixed = [
            "cassandra-foreground=yes",
            "cassandra.skip_wait_for_gossip_to_settle=0",
            "cassandra.superuser_setup_delay_ms=500",
            "cassandra.shutdown_announce_in_ms=0",
            // At each start a node weighs this many rows. The default of 100,000 is a quarter of the start.
            "cassandra.memtable_row_overhead_computation_step=1000",
            // The clock of its timeouts. At the default of 2 ms, the ticks are most of what an idle node does.
            "cassandra.approximate_time_precision_ms=20",
            // The least that it takes. At the default of 10, each login costs a tenth of a second.
            "cassandra.auth_bcrypt_gensalt_log2_rounds=4",
            "io.netty.tryReflectionSetAccessible=true",
            "jdk.attach.allowAttachSelf=true",
        ];
        let properties = fixed.into_iter().chain(properties.iter().chain(&self.spec.properties).map(String::as_str));
        args.extend(properties.map(|property| format!("-D{property}")));
        args.push(SERVER_CLASS.to_owned());
        args
    }

    pub fn nodetool_args(&self, lib: &Path, command: &[&str]) -> Vec<String> {
        let mut args = self.java_args(lib);
        args.push(format!("-Dlogback.configurationFile={}/conf/quiet.xml", self.folder.display()));
        args.push(format!("-Duser.home={}", self.folder.display()));
        args.extend([NODETOOL_CLASS, "-p", &self.jmx_port.to_string()].map(String::from));
        args.extend(command.iter().map(|&word| word.to_owned()));
        args
    }

    /// Tuned for a short life on few cores, not for throughput.
    fn java_args(&self, lib: &Path) -> Vec<String> {
        let folder = self.folder.display();
        let mut args = vec![
            "-cp".to_owned(),
            format!("{}/*:{folder}/conf", lib.display()),
            format!("-Djava.io.tmpdir={folder}/tmp"),
        ];
        let tuning = [
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-XX:-UsePerfData",
            // Loading the classes then sets off no full collection.
            "-XX:MetaspaceSize=128m",
            "-XX:+UnlockDiagnosticVMOptions",
            "-XX:-BytecodeVerificationRemote",
            "-Djava.net.preferIPv4Stack=true",
        ];
        args.extend(tuning.map(String::from));
        let has_modules = self.spec.version.jdk() > 8;
        for (module, packages) in OPENED_PACKAGES.iter().filter(|_| has_modules) {
            args.extend(packages.iter().map(|package| format!("--add-opens={module}/{package}=ALL-UNNAMED")));
        }
        args
    }

    fn cassandra_yaml(&self, node: &Node, seeds: &[String]) -> Value {
        let mut yaml = json!({
            "cluster_name": "test",
            "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
            "endpoint_snitch": "GossipingPropertyFileSnitch",
            // A replica then reads its own data, and never waits for that of a node that a test has frozen.
            "dynamic_snitch": false,
            "seed_provider": [{
                "class_name": "org.apache.cassandra.locator.SimpleSeedProvider",
                "parameters": [{"seeds": seeds.join(",")}],
            }],
            "listen_address": node.direct_address.ip(),
            "rpc_address": node.direct_address.ip(),
            "broadcast_rpc_address": node.address.ip(),
            "num_tokens": TOKENS_PER_NODE,
            "initial_token": tokens(node.index),
            "auto_bootstrap": !self.is_founder,
            "auto_snapshot": false,
            "start_native_transport": true,
            "commitlog_sync": "periodic",
            "commitlog_sync_period": "10000ms",
            "commitlog_total_space": "256MiB",
            "force_new_prepared_statement_behaviour": true,
            "memtable_heap_space": "64MiB",
            "file_cache_size": "32MiB",
            "networking_cache_size": "32MiB",
            "concurrent_reads": 4,
            "concurrent_writes": 4,
            "concurrent_counter_writes": 2,
            "concurrent_compactors": 1,
            "native_transport_max_threads": 32,
            // A node that is only starved of CPU must not be taken for dead, or time out.
            "phi_convict_threshold": 12,
            "read_request_timeout": "10000ms",
            "write_request_timeout": "10000ms",
            "counter_write_request_timeout": "10000ms",
            "cas_contention_timeout": "10000ms",
        });
        if self.spec.login {
            yaml["authenticator"] = json!("PasswordAuthenticator");
            yaml["authorizer"] = json!("CassandraAuthorizer");
        }
        if self.spec.version == Version::V3_11 {
            for since_4_0 in ["force_new_prepared_statement_behaviour", "networking_cache_size"] {
                yaml.as_object_mut().unwrap().remove(since_4_0);
            }
        }
        if self.spec.version < Version::V4_1 { with_units_in_keys(&yaml) } else { yaml }
    }

    fn encryption(&self, node: &Node, authority: &Authority) -> Value {
        let identity = authority.issue(&[node.address.ip(), node.direct_address.ip()]);
        let trusted = fs::read_to_string(authority.certificate_path()).unwrap();
        json!({
            "enabled": true,
            "optional": self.spec.tls_is_optional,
            "require_client_auth": match self.spec.tls {
                Some(Tls::OptionallyMutual) => json!("optional"),
                tls => json!(tls == Some(Tls::Mutual)),
            },
            "ssl_context_factory": {
                "class_name": "org.apache.cassandra.security.PEMBasedSslContextFactory",
            },
            "keystore": self.write("keystore.pem", &identity.bundle()),
            "keystore_password": "",
            "truststore": self.write("truststore.pem", &trusted),
        })
    }

    fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.folder.join("conf").join(name);
        fs::write(&path, content).unwrap();
        path
    }
}

/// Before 4.1, `file_cache_size: 32MiB` is written `file_cache_size_in_mb: 32`.
fn with_units_in_keys(yaml: &Value) -> Value {
    let entries = yaml.as_object().unwrap().iter().map(|(key, value)| {
        let amount = |unit| value.as_str()?.strip_suffix(unit)?.parse::<u64>().ok();
        match (amount("MiB"), amount("ms")) {
            (Some(mebibytes), _) => (format!("{key}_in_mb"), json!(mebibytes)),
            (_, Some(millis)) => (format!("{key}_in_ms"), json!(millis)),
            _ => (key.clone(), value.clone()),
        }
    });
    Value::Object(entries.collect())
}

/// Scattered, and the same on every run, so that a failure can be repeated.
fn tokens(index: usize) -> String {
    let mut random = fastrand::Rng::with_seed(index as u64 + 1);
    let tokens: Vec<String> = (0..TOKENS_PER_NODE).map(|_| random.i64(..).to_string()).collect();
    tokens.join(",")
}
