//! What first assembly takes at its peak. It is alone in its binary, since it measures the process.
#![cfg(target_os = "linux")]

use biloba::{Assembly, Context, Partition};

fn resident_bytes(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    1024.0 * line.trim().trim_end_matches(" kB").parse::<f64>().unwrap()
}

#[test]
fn assembly_peaks_at_two_and_a_half_times_the_matrix() {
    const EDGE: u64 = 52;
    let context = Context::builder().threads(2).build(&biloba::comm::Communicator::solo()).unwrap();
    let rows = Partition::uniform(&context, (EDGE + 1).pow(3)).unwrap();
    let before = resident_bytes("VmRSS:");
    let mut assembly = Assembly::new(&rows);
    // Bricks in a scattered order, which is the hardest to merge.
    for brick in (0..EDGE.pow(3)).map(|brick| brick * 7919 % EDGE.pow(3)) {
        let corner = |bits: u64| {
            (0..3)
                .map(|axis| {
                    (brick / EDGE.pow(axis) % EDGE + (bits >> axis & 1)) * (EDGE + 1).pow(axis)
                })
                .sum()
        };
        let nodes = [0, 1, 2, 3, 4, 5, 6, 7].map(corner);
        assembly.add_block(&nodes, &nodes, &[1.0; 64]);
    }
    let a = assembly.finish().unwrap();
    assert_eq!(a.entries(), (3 * EDGE + 1).pow(3));
    let ratio = (resident_bytes("VmHWM:") - before) / (12 * a.entries() + 8 * a.shape().0) as f64;
    println!("the peak is {ratio:.2} times the matrix");
    assert!(ratio <= 2.5);
}
