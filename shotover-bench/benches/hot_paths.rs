//! Times the same paths that the instruction gate counts.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use shotover::internals::steps;
use shotover_bench::lockstep::{IN_FLIGHT, Rig, TRAFFIC};

fn single_steps(criterion: &mut Criterion) {
    for (name, mut step) in steps::all() {
        criterion.bench_function(&name, |bencher| bencher.iter(&mut step));
    }
}

/// These times include the client and the node, which are in the same process.
fn whole_requests(criterion: &mut Criterion) {
    let rig = Rig::start(|| {});
    let [proxy] = rig.host_proxy([&[]]);
    let mut group = criterion.benchmark_group("proxy");
    group.throughput(Throughput::Elements(IN_FLIGHT as u64));
    for traffic in TRAFFIC {
        let mut round = rig.rounds(proxy, traffic);
        group.bench_function(traffic.name, |bencher| bencher.iter(&mut round));
    }
}

criterion_group!(benches, single_steps, whole_requests);
criterion_main!(benches);
