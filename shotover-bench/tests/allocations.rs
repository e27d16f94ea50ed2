use shotover_bench::allocator::{Counting, allocations, exempt_this_thread};
use shotover_bench::contender::Kind;
use shotover_bench::lockstep::{EXECUTE, IN_FLIGHT, LARGE_ROWS, Rig, TRAFFIC};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const ROUNDS: usize = 200;

/// Counts the worker alone: the control thread allocates whenever it polls the cluster.
#[test]
fn a_request_in_steady_state_allocates_nothing() {
    exempt_this_thread();
    let rig = Rig::start(exempt_this_thread);
    let [plain, with_calls] = rig.host_proxy([&[], &Kind::ThreeCalls.transforms()]);
    let cases = TRAFFIC
        .map(|it| (it.name, plain, it))
        .into_iter()
        .chain([("three calls", with_calls, EXECUTE), ("three calls, large rows", with_calls, LARGE_ROWS)]);
    for (name, proxy, traffic) in cases {
        let before_connecting = allocations();
        let mut round = rig.rounds(proxy, traffic);
        let mut count_run = || {
            let before = allocations();
            (0..ROUNDS).for_each(|_| round());
            allocations() - before
        };
        // Buffers grow at first, and a run that stalls for a second makes a heartbeat. But what
        // a request or a round allocates shows in every run.
        let runs = [(); 4].map(|()| count_run());
        assert!(allocations() > before_connecting, "the worker's allocations are not being counted");
        assert!(runs.contains(&0), "{name}: {runs:?} allocations in runs of {ROUNDS} x {IN_FLIGHT} requests");
    }
}
