//! Multigrid chooses its parts from the matrix, on the kinds of system that applications assemble.

use biloba::comm::testing::rank_test;
use biloba::{
    Assembly, Coarsening, Context, Matrix, Method, Partition, Precond, Reason, Smoother, Vector,
};

use crate::amg::{held, irregular, solve, spring};
use crate::layout::context;
use crate::support::Noise;

/// Between 0 and 1.
fn random(key: u64) -> f64 {
    Noise(key.wrapping_mul(0x9e37_79b9_7f4a_7c15)).below(1000) as f64 / 1000.0
}

/// Linear elements on a jittered mesh of the unit square, with identity rows on its edges.
/// `form(centre, test, trial)` is the integrand for the gradients of two shape functions.
fn triangles(
    context: &Context,
    side: u64,
    form: impl Fn([f64; 2], [f64; 2], [f64; 2]) -> f64,
) -> Matrix<f64> {
    let partition = Partition::uniform(context, side * side).unwrap();
    let is_fixed =
        |node: u64| [node % side, node / side].iter().any(|&at| at == 0 || at == side - 1);
    let point = |node: u64| {
        let jitter = |axis: u64| 0.4 * (random(3 * node + axis) - 0.5);
        [(node % side) as f64 + jitter(0), (node / side) as f64 + jitter(1)]
            .map(|x| x / side as f64)
    };
    let mut rows = Assembly::new(&partition);
    partition.owned().filter(|&node| is_fixed(node)).for_each(|node| rows.add(node, node, 1.0));
    for corner in partition.owned().filter(|node| node % side < side - 1 && node / side < side - 1)
    {
        let mut square = [corner, corner + 1, corner + side + 1, corner + side];
        square.rotate_left(usize::from(random(3 * corner + 2) < 0.5));
        for nodes in [[0, 1, 2], [2, 3, 0]].map(|corners| corners.map(|at| square[at])) {
            let p = nodes.map(point);
            let normal = |i: usize| {
                let (from, to) = (p[(i + 1) % 3], p[(i + 2) % 3]);
                [from[1] - to[1], to[0] - from[0]]
            };
            let twice_area = normal(0)[0] * normal(1)[1] - normal(0)[1] * normal(1)[0];
            let gradient = |i: usize| normal(i).map(|part| part / twice_area);
            let centre = [0, 1].map(|axis| p.iter().map(|point| point[axis]).sum::<f64>() / 3.0);
            let free = || (0..3).filter(|&i| !is_fixed(nodes[i]));
            for (i, j) in free().flat_map(|i| free().map(move |j| (i, j))) {
                rows.add(
                    nodes[i],
                    nodes[j],
                    form(centre, gradient(i), gradient(j)) * twice_area / 2.0,
                );
            }
        }
    }
    rows.finish().unwrap()
}

fn dot(a: [f64; 2], b: [f64; 2]) -> f64 {
    a[0] * b[0] + a[1] * b[1]
}

/// The iterations of multigrid with no setting, after checking that its view says `words`.
#[track_caller]
fn by_default(a: &Matrix<f64>, b: &Vector<f64>, words: &str) -> usize {
    let skew = a.add_scaled(-1.0, &a.transpose().unwrap()).unwrap();
    let [defect, size] = [&skew, a].map(|it| {
        let mut image = b.duplicate().unwrap();
        it.apply(b, &mut image).and_then(|()| image.norm(biloba::Norm::Two)).unwrap()
    });
    let method = if defect < 1e-12 * size { Method::cg() } else { Method::bicgstab() };
    let mut solver = method.precond(Precond::amg()).build(a).unwrap();
    let (taken, view) = (solve(&mut solver, b), solver.view().to_string());
    assert!(view.contains(words) && !view.contains("ended as"), "{view}");
    taken
}

/// Whether `method` fails to solve it in so many iterations.
pub fn needs_over(iterations: usize, method: Method, a: &Matrix<f64>, b: &Vector<f64>) -> bool {
    let mut solver = method.max_iters(iterations).build(a).unwrap();
    let mut x = Vector::zeros(b.partition()).unwrap();
    solver.try_solve(b, &mut x).unwrap().report.reason != Reason::Converged
}

fn with(coarsening: Coarsening) -> Method {
    Method::auto().precond(Precond::amg().coarsening(coarsening))
}

rank_test!(anisotropy_off_the_mesh_lines, [3], |comm| {
    for angle in [0.4f64, 2.0] {
        let along = [angle.cos(), angle.sin()];
        let a = triangles(&context(comm), 70, |_, v, u| {
            dot(along, u) * dot(along, v) + 1e-3 * dot(u, v)
        });
        let b = irregular(a.row_partition());
        let taken = by_default(&a, &b, "coarsening semi, since");
        assert!(taken <= 35 && needs_over(taken, with(Coarsening::Smoothed), &a, &b), "{taken}");
    }
    for (stretch, most) in [(0.0, 20), (3.0, 25)] {
        let along = [0.9, 0.4];
        let mild = triangles(&context(comm), 70, |_, v, u| {
            dot(u, v) + stretch * dot(along, u) * dot(along, v)
        });
        assert!(by_default(&mild, &irregular(mild.row_partition()), "coarsening smoothed") <= most);
    }
});

rank_test!(an_odd_grid_takes_no_longer, [1], |comm| {
    let [even, odd] = [24, 25].map(|side| {
        let a = biloba::problems::poisson::<f64>(&context(comm), &[side; 3]).unwrap();
        by_default(&a, &irregular(a.row_partition()), "coarsening smoothed")
    });
    assert!(odd <= even + 1, "{odd} iterations, and {even}");
});

// Five species turn into each other in a ring, quickly in a tenth of the domain.
rank_test!(reactions_in_a_ring, [2], |comm| {
    let (side, species) = (40, 5);
    let partition = Partition::uniform(&context(comm), side * side * species).unwrap();
    let mut rows = Assembly::new(&partition);
    for row in partition.owned() {
        let (node, kind) = (row / species, row % species);
        let (x, y, rate) = (node % side, node / side, if node % side < 4 { 100.0 } else { 0.01 });
        rows.add(row, row, 4.0 + rate);
        rows.add(row, node * species + (kind + 1) % species, -rate);
        for (at, stride) in [(x, species), (y, side * species)] {
            let around = [(at > 0).then(|| row - stride), (at + 1 < side).then(|| row + stride)];
            around.into_iter().flatten().for_each(|other| rows.add(row, other, -1.0));
        }
    }
    let (a, b) = (rows.finish().unwrap(), irregular(&partition));
    let taken = by_default(&a, &b, "smoother jacobi");
    let chebyshev = Method::bicgstab().precond(Precond::amg().smoother(Smoother::Chebyshev));
    assert!(taken <= 25 && needs_over(taken, chebyshev, &a, &b), "{taken}");
});

rank_test!(recirculating_flow, [3], |comm| {
    let side = 70;
    for (diffusivity, most) in [(1e-3, 25), (1e-4, 40)] {
        let a = triangles(&context(comm), side, |centre, v, u| {
            let [s, t] = centre.map(|x| 2.0 * x - 1.0);
            let wind = [2.0 * t * (1.0 - s * s), -2.0 * s * (1.0 - t * t)];
            let upwind = 0.5 / (side as f64 * dot(wind, wind).sqrt());
            diffusivity * dot(u, v) + dot(wind, u) * (1.0 / 3.0 + upwind * dot(wind, v))
        });
        let taken =
            by_default(&a, &irregular(a.row_partition()), "coarsening petrov-galerkin, since");
        assert!(taken <= most, "{taken} iterations at a diffusivity of {diffusivity}");
    }
});

rank_test!(a_power_law_graph, [1, 4], |comm| {
    let partition = Partition::uniform(&context(comm), 21_000).unwrap();
    let mut rows = Assembly::new(&partition);
    for node in partition.owned() {
        rows.add(node, node, f64::from(node % 1000 == 0));
        for edge in 3 * node..3 * node + 3 {
            let older = (node as f64 * random(2 * edge).powi(3)) as u64;
            let weight = 1e4f64.powf(random(2 * edge + 1));
            rows.add_block(&[node, older], &[node, older], &spring(weight));
        }
    }
    let a = rows.finish().unwrap();
    let taken =
        by_default(&a, &irregular(&partition), "coarsening plain, since the graph has hubs");
    let view = Method::auto().precond(Precond::amg()).build(&a).unwrap().view();
    assert!(taken <= 30 && view.entries <= 4 * a.entries(), "{taken} iterations of {view}");
    assert!(!view.to_string().contains("reordered"), "{view}");
});

rank_test!(scaling_does_not_matter, [3], |comm| {
    let a = held(&context(comm), 60, |i, axis| spring(1e-4f64.powf(random(2 * i + axis as u64))));
    let (partition, b) = (a.row_partition(), irregular(a.row_partition()));
    let unscaled = by_default(&a, &b, "coarsening smoothed");
    let diagonal = a.diagonal().unwrap().to_local_vec().unwrap();
    let roots: Vec<_> = diagonal.iter().map(|entry| entry.sqrt().recip()).collect();
    let unit = Vector::from_local(partition, &roots).unwrap();
    let rough = Vector::from_fn(partition, |i| 1e3f64.powf(random(7 * i))).unwrap();
    let sides = [[Some(&unit); 2], [Some(&rough); 2], [Some(&rough), None], [None, Some(&rough)]];
    for (case, [left, right]) in sides.into_iter().enumerate() {
        let scaled = a.scale_by(left, right).unwrap();
        let taken = by_default(&scaled, &b, "found by relaxation");
        assert!(
            2 * taken <= 3 * unscaled,
            "case {case}: {taken} iterations, and {unscaled} unscaled"
        );
        let assuming = Method::auto().precond(Precond::amg().adaptive(false));
        assert!(left.xor(right).is_some() || needs_over(2 * taken, assuming, &scaled, &b));
    }
});

rank_test!(lone_rows_have_no_say, [3], |comm| {
    let clean = held(&context(comm), 100, |_, _| spring(1.0));
    let (partition, is_decoupled) = (clean.row_partition(), |row: u64| row % 97 == 5);
    let expected = by_default(&clean, &irregular(partition), "amg");
    for (sign, diagonal) in [(1.0, 1.0), (1.0, 0.0), (1.0, -1e9), (-1.0, 1.0), (-1.0, 0.0)] {
        let entry = |i, j, value: f64| match is_decoupled(i) || is_decoupled(j) {
            true => diagonal * f64::from(i == j),
            false => sign * value,
        };
        let (a, mut b) = (clean.map(entry).unwrap(), Vector::zeros(partition).unwrap());
        a.apply(&irregular(partition), &mut b).unwrap();
        for method in [crate::layout::iterative(), Method::cg().precond(Precond::amg())] {
            let mut solver = method.build(&a).unwrap();
            let (taken, view) = (solve(&mut solver, &b), solver.view());
            let names = [view.name.as_str(), &view.parts[0].name];
            assert!(
                taken <= 2 * expected && names == ["cg", "amg"],
                "{taken} iterations of {view}"
            );
        }
    }
});

rank_test!(a_sequence_on_long_rows_gets_a_stronger_hierarchy, [1, 2], |comm| {
    let short = biloba::problems::poisson::<f64>(&context(comm), &[16; 3]).unwrap();
    let pulls = short.map(|i, j, _| if i == j { 0.0 } else { 1.0 }).unwrap();
    // Each row also pulls on the neighbours of its neighbours.
    let far = pulls.multiply(&pulls).unwrap();
    let long = short.add_scaled(-0.1, &far).unwrap().shift(3.6).unwrap();
    for (a, is_stronger) in [(short, false), (long, true)] {
        let amg = Precond::amg().coarsening(Coarsening::Smoothed);
        let entries = |method: Method, precond: Precond| {
            method.precond(precond).build(&a).unwrap().view().parts[0].entries
        };
        let [once, smoothed] = [1, 0].map(|it| entries(Method::cg(), amg.clone().plain_levels(it)));
        assert_eq!(entries(Method::cg(), amg.clone()), once);
        for method in [Method::cg().expected_solves(10), Method::cg().projected_guess(4)] {
            assert_eq!(entries(method, amg.clone()), if is_stronger { smoothed } else { once });
        }
        assert_ne!(once, smoothed);
    }
});
