//! Cassandra's own keyspaces, and the three ways in which the proxy sets them apart.

pub struct SystemKeyspace {
    /// Drivers read the keyspace in order to connect.
    pub is_driver_metadata: bool,
    /// Each node has content of its own, so reads go to one node that a client can keep to.
    pub is_node_local: bool,
    /// A Tee sends reads of the keyspace to the leader alone. Reads of `system` have a rule of their own.
    pub is_never_mirrored: bool,
}

impl SystemKeyspace {
    #[inline(always)]
    pub fn named(name: &str) -> Option<Self> {
        #[rustfmt::skip]
        let (is_driver_metadata, is_node_local, is_never_mirrored) = match name.strip_prefix("system")? {
            ""                => (true,  true,  false),
            "_schema"         => (true,  true,  true),
            "_virtual_schema" => (true,  true,  true),
            "_views"          => (false, true,  true),
            "_traces"         => (false, false, true),
            "_auth"           => (false, false, true),
            "_distributed"    => (false, false, true),
            _ => return None,
        };
        Some(Self { is_driver_metadata, is_node_local, is_never_mirrored })
    }
}
