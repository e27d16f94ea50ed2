use super::*;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

const QUICK: Duration = Duration::from_millis(1);
const SLOW: Duration = Duration::from_millis(51);

/// Nodes 0 and 1 are in the rack and node 2 is not. Time is simulated.
struct Simulation {
    chooser: Chooser,
    loads: [Load; 3],
    up: [bool; 3],
    in_doubt: [bool; 3],
    now: Instant,
}

impl Simulation {
    fn new(leave_slow_rack: bool) -> Self {
        let chooser = Chooser::new(fastrand::Rng::with_seed(7), leave_slow_rack);
        Self { chooser, loads: Default::default(), up: [true; 3], in_doubt: [false; 3], now: Instant::now() }
    }

    fn choose(&mut self, preference: RoutePreference) -> Option<u16> {
        let eligible = EligibleNodes { rack: vec![0, 1], data_center: vec![0, 1, 2] };
        self.chooser.choose(
            preference,
            &eligible,
            self.now,
            |node| node < 2,
            |node| {
                let node = usize::from(node);
                self.up[node].then(|| NodeState { is_in_doubt: self.in_doubt[node], load: &self.loads[node] })
            },
        )
    }

    /// Each node's share of the requests of a closed loop.
    fn run(&mut self, replicas: &[u16], latencies: [Duration; 3], in_flight: usize, seconds: u64) -> [f64; 3] {
        let end = self.now + Duration::from_secs(seconds);
        let (mut pending, mut counts) = (BinaryHeap::new(), [0.0; 3]);
        loop {
            while pending.len() < in_flight && self.now < end {
                let node = self.choose(RoutePreference::Replica(replicas)).unwrap() as usize;
                self.loads[node].begin();
                counts[node] += 1.0;
                pending.push(Reverse((self.now + latencies[node], node)));
            }
            let Some(Reverse((due, node))) = pending.pop() else { break };
            self.now = due;
            self.loads[node].end();
            self.loads[node].record(latencies[node], due);
        }
        counts.map(|count| count / counts.iter().sum::<f64>())
    }
}

#[test]
fn a_slow_replica_is_avoided_and_has_its_share_back_after_recovering() {
    for in_flight in [1, 32] {
        let mut simulation = Simulation::new(true);
        let [slow, _, far] = simulation.run(&[0, 1, 2], [SLOW, QUICK, QUICK], in_flight, 10);
        assert!(slow < 0.01 && far == 0.0, "{in_flight} in flight: {slow} and {far}");
        simulation.run(&[0, 1, 2], [QUICK; 3], in_flight, 10);
        let [recovered, ..] = simulation.run(&[0, 1, 2], [QUICK; 3], in_flight, 2);
        assert!((0.45..0.55).contains(&recovered), "{in_flight} in flight: {recovered}");
    }
}

#[test]
fn a_slow_rack_is_left_only_if_the_setting_allows_and_is_returned_to() {
    for in_flight in [1, 32] {
        let mut simulation = Simulation::new(true);
        assert_eq!(simulation.run(&[0, 2], [SLOW, QUICK, QUICK], in_flight, 2)[2], 0.0, "not at once");
        simulation.run(&[0, 2], [SLOW, QUICK, QUICK], in_flight, 2);
        assert!(simulation.run(&[0, 2], [SLOW, QUICK, QUICK], in_flight, 10)[2] > 0.95);
        simulation.run(&[0, 2], [QUICK; 3], in_flight, 10);
        assert_eq!(simulation.run(&[0, 2], [QUICK; 3], in_flight, 2)[2], 0.0);
        assert_eq!(Simulation::new(false).run(&[0, 2], [SLOW, QUICK, QUICK], in_flight, 10)[2], 0.0);
    }
}

#[test]
fn little_leaves_the_rack_when_every_node_is_as_slow() {
    let mut simulation = Simulation::new(true);
    simulation.run(&[0, 2], [SLOW; 3], 32, 10);
    let far = simulation.run(&[0, 2], [SLOW; 3], 32, 60)[2];
    assert!(far < 0.05, "{far}");
}

#[test]
fn the_search_widens_from_rack_replicas_to_any_node() {
    let mut simulation = Simulation::new(true);
    assert_eq!(simulation.choose(RoutePreference::Replica(&[2, 0])), Some(0));
    assert_eq!(simulation.choose(RoutePreference::FirstOf(&[2, 0])), Some(2));
    assert_eq!([(); 4].map(|()| simulation.choose(RoutePreference::AnyNode).unwrap()), [1, 0, 1, 0]);
    simulation.up = [false, true, true];
    assert_eq!(simulation.choose(RoutePreference::Replica(&[2, 0])), Some(2));
    assert_eq!(simulation.choose(RoutePreference::Replica(&[0])), Some(1));
    simulation.up = [false, false, true];
    assert_eq!(simulation.choose(RoutePreference::AnyNode), Some(2));
    simulation.up = [false; 3];
    assert_eq!(simulation.choose(RoutePreference::AnyNode), None);
}

#[test]
fn a_replica_in_doubt_comes_after_other_replicas_and_before_other_nodes() {
    let mut simulation = Simulation::new(true);
    simulation.in_doubt = [true, true, false];
    assert_eq!(simulation.choose(RoutePreference::Replica(&[0, 2])), Some(2));
    assert_eq!(simulation.choose(RoutePreference::FirstOf(&[0, 2])), Some(2));
    assert_eq!(simulation.choose(RoutePreference::AnyNode), Some(2));
    assert_eq!(simulation.choose(RoutePreference::Replica(&[0])), Some(0));
    simulation.up = [false, true, false];
    assert_eq!(simulation.choose(RoutePreference::Replica(&[0])), Some(1));
}
