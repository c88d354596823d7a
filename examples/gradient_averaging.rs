//! Data-parallel training of a linear model. Each rank has its own samples, and the ranks average
//! their gradients in f16, which halves the traffic.
//!
//! `cargo build --release --features mpi --example gradient_averaging`, then
//! `mpirun -n 2 target/release/examples/gradient_averaging`.

use biloba::comm::{Communicator, ReduceOp};
use biloba::{Result, f16};

const FEATURES: usize = 64;
const SAMPLES_PER_RANK: usize = 512;
const LEARNING_RATE: f32 = 1.0;
/// Lifts small gradients into the range where f16 has all its digits. A mean cannot overflow.
const LOSS_SCALE: f32 = 1024.0;

struct Sample {
    features: [f32; FEATURES],
    label: f32,
}

fn main() -> Result<()> {
    let comm = Communicator::world()?;
    let truth = std::array::from_fn(|i| (i as f32).sin());
    let samples = draw_samples(comm.rank(), &truth);

    let mut weights = [0.0; FEATURES];
    for step in 0..=60 {
        let (loss, gradient) = loss_and_gradient(&weights, &samples);
        // The loss is only reported, so it travels while the gradient does.
        let mean_loss = comm.start_all_reduce(vec![loss], ReduceOp::Mean)?;

        let mut gradient = gradient.map(|slope| f16::from_f32(LOSS_SCALE * slope));
        comm.all_reduce_in_place(&mut gradient, ReduceOp::Mean)?;
        for (weight, slope) in weights.iter_mut().zip(gradient) {
            *weight -= LEARNING_RATE * slope.to_f32() / LOSS_SCALE;
        }

        let mean_loss = mean_loss.wait()?[0];
        if comm.rank() == 0 && step % 10 == 0 {
            println!("step {step:2}: loss {mean_loss:.3e}");
        }
    }
    let error = weights.iter().zip(truth).map(|(w, t)| (w - t).abs()).fold(0.0, f32::max);
    assert!(error < 1e-3, "a weight is off by {error}");
    Ok(())
}

/// Half the mean squared error, and its gradient.
fn loss_and_gradient(weights: &[f32; FEATURES], samples: &[Sample]) -> (f32, [f32; FEATURES]) {
    let (mut loss, mut gradient, count) = (0.0, [0.0; FEATURES], samples.len() as f32);
    for Sample { features, label } in samples {
        let miss = dot(weights, features) - label;
        loss += 0.5 * miss * miss / count;
        gradient.iter_mut().zip(features).for_each(|(slope, x)| *slope += miss * x / count);
    }
    (loss, gradient)
}

fn draw_samples(rank: usize, truth: &[f32; FEATURES]) -> Vec<Sample> {
    let mut state = rank as u64;
    let mut uniform = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 40) as f32 / (1 << 23) as f32 - 1.0
    };
    let draw = |_| {
        let features = std::array::from_fn(|_| uniform());
        Sample { features, label: dot(truth, &features) }
    };
    (0..SAMPLES_PER_RANK).map(draw).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
