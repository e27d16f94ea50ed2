//! One server's meters.

use super::samples::Samples;
use super::sink::NodeMeter;
use super::source::SourceMeter;
use crate::net::Address;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};

#[derive(Default)]
pub(crate) struct Meters {
    pub samples: Arc<Samples>,
    sources: Mutex<Vec<Arc<SourceMeter>>>,
    /// Held weakly, so that the series of a node that has left the cluster end.
    nodes: Mutex<Vec<Weak<NodeMeter>>>,
}

impl Meters {
    /// Asking twice gives the same meter, so a source's counts survive a reload.
    pub fn source(&self, name: &str) -> Arc<SourceMeter> {
        let mut sources = self.sources.lock();
        sources
            .iter()
            .find(|source| source.name == name)
            .cloned()
            .unwrap_or_else(|| sources.push_mut(Arc::new(SourceMeter::new(name, self.samples.clone()))).clone())
    }

    pub fn sources(&self) -> Vec<Arc<SourceMeter>> {
        self.sources.lock().clone()
    }

    pub fn node(&self, address: &Address) -> Arc<NodeMeter> {
        let mut nodes = self.nodes.lock();
        nodes.iter().filter_map(Weak::upgrade).find(|node| node.address == *address).unwrap_or_else(|| {
            let node = Arc::new(NodeMeter::new(address.clone()));
            nodes.retain(|node| node.strong_count() > 0);
            nodes.push(Arc::downgrade(&node));
            node
        })
    }
}
