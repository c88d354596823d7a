//! Assembly plans, assembly that merges, and matrices from an application's arrays.

use biloba::ErrorKind::{InvalidInput, Overflow};
use biloba::comm::testing::{check, rank_test};
use biloba::{
    Assembly, AssemblyPlan, C64, Complex, Context, Csr, CsrIndex, Ghosts, Matrix, Method, Norm,
    Partition, Scalar, Vector, f16,
};
use nalgebra::DMatrix;
use proptest::prelude::*;

use crate::layout::{Layout, all_hold, assert_fails, context, holds, whole_vector};
use crate::matrices::{assemble, has_rows};
use crate::support::{Noise, can_test_segments};

fn plans_match_nalgebra<T: Scalar>(context: &Context) {
    let comm = context.comm();
    check(comm, 8, (Layout::any(20), any::<u64>()), |(rows, seed)| {
        let (rows, noise) = (rows.partition(context), &mut Noise(seed));
        let n = rows.global_len() as usize;
        let element = |noise: &mut Noise| {
            let unknowns: Vec<_> = (0..noise.below(5)).map(|_| noise.below(n) as u64).collect();
            (unknowns, noise.below(comm.size()) == comm.rank())
        };
        let all: Vec<_> = (0..n).map(|_| element(noise)).collect();
        let own: Vec<_> = all.iter().filter(|it| it.1).map(|it| &it.0).collect();
        let fixed: Vec<_> = (0..n as u64).filter(|_| noise.below(5) == 0).collect();
        let mut plain = AssemblyPlan::from_elements(&rows, &own)?;
        let named = if comm.rank() == 0 { &fixed[..] } else { &[] };
        let mut bound =
            AssemblyPlan::from_elements(&rows, &own)?.with_dirichlet(named, T::one())?;
        let pairs = |it: &&Vec<u64>| {
            it.iter().flat_map(|&i| it.iter().map(move |&j| (i, j))).collect::<Vec<_>>()
        };
        let mut indexed = AssemblyPlan::from_indices(&rows, &rows, own.iter().flat_map(pairs))?;

        // Only rank 0 holds on to matrices, which no later one may then overwrite.
        let (mut conditions, mut held) = (Vec::new(), Vec::new());
        for _ in 0..5 {
            let (mut whole, mut whole_b) = (DMatrix::zeros(n, n), DMatrix::zeros(n, 1));
            let (mut matrices, mut loads) = (Vec::new(), Vec::new());
            for (unknowns, is_own) in &all {
                let mut add = |sum: &mut C64| {
                    let value = noise.whole(T::KIND);
                    *sum += value;
                    T::from_c64(value)
                };
                let matrix = pairs(&unknowns)
                    .into_iter()
                    .map(|(i, j)| add(&mut whole[(i as usize, j as usize)]));
                let matrix: Vec<_> = matrix.collect();
                let load: Vec<_> =
                    unknowns.iter().map(|&i| add(&mut whole_b[i as usize])).collect();
                matrices.extend(is_own.then_some(matrix));
                loads.extend(is_own.then_some(load));
            }
            let (x, whole_x) = whole_vector::<T>(&rows, 1, noise);
            let (mut y, mut b) = (x.duplicate()?, x.duplicate()?);
            let from_indices = indexed.assemble(&matrices.concat())?;
            from_indices.apply_adjoint(&x, &mut y)?;
            conditions.push(("adjoint", holds(&y, &(whole.adjoint() * &whole_x))));
            let a = plain
                .assemble_with(|element, values| values.copy_from_slice(&matrices[element]))?;
            a.apply(&x, &mut y)?;
            conditions.push(("product", holds(&y, &(&whole * &whole_x))));
            conditions.push(("matrix from indices", has_rows(&from_indices, &whole)));
            if comm.rank() == 0 && held.len() < 3 {
                held.push((a, whole.clone()));
            }

            let a = bound.assemble(&matrices.concat())?;
            bound.assemble_vector(&mut b, |element, values| {
                values.copy_from_slice(&loads[element])
            })?;
            conditions.push(("vector", holds(&b, &whole_b)));
            bound.impose(&x, &mut b)?;
            for &i in &fixed {
                whole_b -= whole.column(i as usize) * whole_x[i as usize];
            }
            for i in fixed.iter().map(|&i| i as usize) {
                whole.row_mut(i).fill(C64::ZERO);
                whole.column_mut(i).fill(C64::ZERO);
                (whole[(i, i)], whole_b[i]) = (C64::ONE, whole_x[i]);
            }
            conditions.push(("Dirichlet matrix", has_rows(&a, &whole)));
            conditions.push(("Dirichlet vector", holds(&b, &whole_b)));
        }
        conditions.push(("held matrix", held.iter().all(|(a, whole)| has_rows(a, whole))));
        all_hold(&conditions)
    });
}

rank_test!(plans_match_a_dense_assembly, [1, 3], |comm| {
    let context = context(comm);
    plans_match_nalgebra::<f64>(&context);
    plans_match_nalgebra::<Complex<f16>>(&context);
    plans_match_nalgebra::<C64>(&Context::builder().reproducible(true).build(comm).unwrap());
});

/// Bars from each node to earlier ones, with `size` unknowns a node. Each rank has a range of them.
fn bars(rows: &Partition, size: u64, reach: impl Fn(u64) -> [u64; 2]) -> Vec<Vec<u64>> {
    let unknowns = |node: u64| size * node..size * (node + 1);
    let nodes = Partition::uniform(rows.context(), rows.global_len() / size).unwrap();
    let ends = nodes.owned().flat_map(|i| reach(i).map(|step| Some([i, i.checked_sub(step)?])));
    ends.flatten().map(|ends| ends.into_iter().flat_map(unknowns).collect()).collect()
}

rank_test!(new_values_reach_every_format, [1, 2], |comm| {
    let rows = Partition::uniform(&context(comm), 24_000).unwrap();
    let has_avx512 = can_test_segments("the refill of segments");
    let meshes = [
        ("diagonals", bars(&rows, 1, |i| [1, if i % 500 == 0 { 7 } else { 40 }])),
        ("3x3 blocks", bars(&rows, 3, |i| [1, 2 + i * i % 23])),
        (
            if has_avx512 { "segments" } else { "slices" },
            bars(&rows, 1, |i| [1 + i * i % 37, 2 + i * i * i % 61]),
        ),
        ("slices", bars(&rows, 1, |i| [1 + i * i % 1009, 2 + i * i * i % 2003])),
        ("CSR", bars(&rows, 1, |i| [i % 100 + 1, i % 200 + 1])),
    ];
    let x = Vector::from_fn(&rows, |i| (i % 7) as f64 - 3.0).unwrap();
    let (mut found, mut expected) = (x.duplicate().unwrap(), x.duplicate().unwrap());
    for (format, elements) in meshes {
        let mut plan = AssemblyPlan::from_elements(&rows, &elements).unwrap();
        // Values lose, one by one, what let the format store less. All sums are exact.
        for (variety, unit, skew) in [
            (1, 1.0, 0),
            (1, 2.0, 0),
            (5, 1.0, 0),
            (5, 4097.0, 0),
            (5, 1e9 + 1.0, 0),
            (5, 1.0, 1),
            (1, 1.0, 0),
        ] {
            let compute = |element: usize, values: &mut [f64]| {
                let unknowns = &elements[element];
                for (at, value) in values.iter_mut().enumerate() {
                    let (i, j) = (unknowns[at / unknowns.len()], unknowns[at % unknowns.len()]);
                    let is_constant = variety == 1 && i == j;
                    *value = if is_constant {
                        0.0
                    } else {
                        unit * (1 + (i + j + skew * i) % variety) as f64
                    };
                }
            };
            let mut assembly = Assembly::new(&rows);
            assembly.extend(rows.owned().map(|i| (i, i, 0.0)));
            for (element, unknowns) in elements.iter().enumerate() {
                let mut values = vec![0.0; unknowns.len().pow(2)];
                compute(element, &mut values);
                assembly.add_block(unknowns, unknowns, &values);
            }
            let (a, fresh) = (plan.assemble_with(compute).unwrap(), assembly.finish().unwrap());
            a.apply(&x, &mut found).unwrap();
            fresh.apply(&x, &mut expected).unwrap();
            assert!(found.local() == expected.local(), "{format}: {variety}, {unit}, {skew}");
            assert!(a.local_values() == fresh.local_values());
            assert!(a.storage().unwrap().format.contains(format), "{:?} for {format}", a.storage());
        }
    }
});

#[test]
fn an_element_routine_may_use_vectors() {
    let rows = Partition::uniform(
        &Context::builder().threads(2).build(&biloba::comm::Communicator::solo()).unwrap(),
        20_000,
    )
    .unwrap();
    let ones = Vector::from_fn(&rows, |_| 1.0).unwrap();
    let mut plan = AssemblyPlan::from_elements(&rows, (1..20_000).map(|i| [i - 1, i])).unwrap();
    let a = plan.assemble_with(|element, values| {
        if element % 15_000 == 0 {
            values[0] = ones.norm(Norm::One).unwrap();
        }
    });
    assert_eq!(a.unwrap().diagonal().unwrap().norm(Norm::One), Ok(40_000.0));
}

rank_test!(a_plans_mistakes_reach_all_ranks, [1, 3], |comm| {
    let (rows, is_last) =
        (Partition::uniform(&context(comm), 4).unwrap(), comm.rank() + 1 == comm.size());
    let far = [[0, if is_last { 4 } else { 1 }]];
    assert_fails(AssemblyPlan::<f64>::from_elements(&rows, far), InvalidInput, "4 is out of range");
    assert_fails(
        AssemblyPlan::<f64>::from_indices(&rows, &rows, [(0, far[0][1])]),
        InvalidInput,
        "column 4 is out of range",
    );
    let indexed = || AssemblyPlan::<f16>::from_indices(&rows, &rows, [(0, 1), (0, 1)]).unwrap();
    assert_fails(
        indexed().with_dirichlet(&[2], f16::ONE),
        InvalidInput,
        "row 2 has no diagonal entry",
    );
    let (mut plan, mut b) = (indexed(), Vector::zeros(&rows).unwrap());
    assert_fails(
        plan.assemble(&[f16::ONE; 3][..2 + usize::from(is_last)]),
        InvalidInput,
        "3 values were given for a plan of 2",
    );
    assert_fails(plan.assemble(&[f16::MAX; 2]), Overflow, "row 0, column 1");
    assert_fails(plan.assemble_vector(&mut b, |_, _| ()), InvalidInput, "no elements");
    // In f16 alone, the first sum would overflow.
    let mut plan = AssemblyPlan::from_indices(&rows, &rows, [(0, 1); 4]).unwrap();
    let a = plan.assemble(&[f16::MAX, f16::MAX, -f16::MAX, -f16::MAX]).unwrap();
    assert!(a.local_values().iter().all(|&sum| sum == f16::ZERO));
    let mut plan = AssemblyPlan::from_elements(&rows, [[0, 1]])
        .unwrap()
        .with_dirichlet(&[0], f16::ONE)
        .unwrap();
    assert_fails(
        plan.impose(&b.duplicate().unwrap(), &mut b),
        InvalidInput,
        "after the matrix is assembled",
    );
    assert!(
        plan.assemble(&[f16::ONE; 4]).is_ok()
            && plan.assemble(&[f16::ONE; 4][usize::from(is_last)..]).is_err()
    );
    assert_fails(
        plan.impose(&b.duplicate().unwrap(), &mut b),
        InvalidInput,
        "after the matrix is assembled",
    );
});

rank_test!(assembly_merges_many_times_in_any_order, [1, 3], |comm| {
    let (rows, noise) = (Partition::uniform(&context(comm), 1500).unwrap(), &mut Noise(3));
    let (mut assembly, mut whole) = (Assembly::<f32>::new(&rows), DMatrix::zeros(1500, 1500));
    for _ in 0..400_000 {
        let i = noise.below(1500);
        let (j, value) = ((i + noise.below(60)) % 1500, noise.whole(f32::KIND));
        whole[(i, j)] += value;
        if noise.below(comm.size()) == comm.rank() {
            assembly.add(i as u64, j as u64, value.re as f32);
        }
    }
    assert!(has_rows(&assembly.finish().unwrap(), &whole));
});

fn arrays_match<O: CsrIndex + TryFrom<u64>, C: CsrIndex + TryFrom<u64>>(context: &Context) {
    let strategy = (Layout::any(20), Layout::any(20), 0..2u64, any::<u64>());
    check(context.comm(), 10, strategy, |(rows, columns, base, seed)| {
        let (rows, columns) = (rows.partition(context), columns.partition(context));
        let (a, whole) = assemble::<f32>(&rows, &columns, &mut Noise(seed));
        let (mut offsets, mut indices, mut values) = (vec![0], Vec::new(), Vec::new());
        for row in 0..rows.local_len() {
            // Every third row runs backwards, and then forwards again.
            let mut entries: Vec<_> = a.row(row).collect();
            if row % 3 == 0 {
                entries = entries
                    .iter()
                    .rev()
                    .chain(&entries)
                    .map(|&(j, value)| (j, value / 2.0))
                    .collect();
            }
            indices.extend(entries.iter().map(|entry| C::try_from(entry.0 + base).ok().unwrap()));
            values.extend(entries.iter().map(|entry| entry.1));
            offsets.push(values.len() as u64);
        }
        let offsets: Vec<_> =
            offsets.iter().map(|at| O::try_from(at + base).ok().unwrap()).collect();
        let negated: Vec<_> = values.iter().map(|value| -value).collect();
        let [csr, other] = [&values, &negated].map(|values| {
            let csr = Csr::new(&offsets, &indices, values);
            if base == 1 { csr.one_based() } else { csr }
        });
        let (first, second) = (Matrix::from_csr(&rows, &columns, csr)?, a.with_csr(other)?);
        all_hold(&[
            ("matrix", has_rows(&first, &whole)),
            ("new values", has_rows(&second, &-whole)),
        ])
    });
}

rank_test!(an_applications_arrays_make_a_matrix, [1, 3], |comm| {
    let context = context(comm);
    arrays_match::<i32, i32>(&context);
    arrays_match::<i64, u32>(&context);
    arrays_match::<usize, u64>(&context);

    let rows = Partition::from_local_len(&context, if comm.rank() == 0 { 2 } else { 0 }).unwrap();
    let make = |offsets: &[i32], columns: &[i64], pattern: Option<&Matrix<f64>>| {
        let csr = if comm.rank() == 0 {
            Csr::new(offsets, columns, &[1.0; 3])
        } else {
            Csr::new(&[0; 1], &[0; 0], &[])
        };
        pattern.map_or_else(|| Matrix::from_csr(&rows, &rows, csr), |a| a.with_csr(csr))
    };
    let mistakes: [(&[i32], &[i64], &str); 7] = [
        (&[0, 3], &[0, 1, 1], "owns 2 rows gave 2 row offsets"),
        (&[0, 2, 3], &[0, 1], "2 columns but 3 values"),
        (&[1, 3, 4], &[0, 1, 1], "must start at 0, not 1"),
        (&[0, 4, 3], &[0, 1, 1], "must not decrease"),
        (&[0, 1, 2], &[0, 1, 1], "span 2 entries, but there are 3"),
        (&[0, 3, 3], &[0, -1, 1], "column -1 of row 0 is out of range"),
        (&[0, 3, 3], &[0, 1 << 32, 1], "column 4294967296 of row 0"),
    ];
    for (offsets, columns, words) in mistakes {
        assert_fails(make(offsets, columns, None), InvalidInput, words);
    }
    let upper = make(&[0, 2, 3], &[0, 1, 1], None).unwrap();
    assert_fails(make(&[0, 1, 3], &[0, 0, 1], Some(&upper)), InvalidInput, "other entries");
});

rank_test!(new_values_come_in_two_blocks, [1, 3], |comm| {
    let a = biloba::problems::poisson::<f64>(&context(comm), &[5, 4]).unwrap();
    let (rows, ghosts) = (a.row_partition(), a.ghost_columns());
    let value = |row: u64, column: u64| (100 * row + column) as f64;
    let mut blocks = [(); 2].map(|()| (vec![0usize], Vec::new(), Vec::new()));
    for (local, row) in rows.owned().enumerate() {
        for (column, _) in a.row(local) {
            let ghost = ghosts.iter().position(|&it| it == column);
            let (_, columns, values) = &mut blocks[usize::from(ghost.is_some())];
            columns.extend(ghost.or(rows.to_local(column)));
            values.push(value(row, column));
        }
        blocks.iter_mut().for_each(|(offsets, columns, _)| offsets.push(columns.len()));
    }
    let renewed = |blocks: &[(Vec<usize>, Vec<usize>, Vec<f64>); 2]| {
        let [own, halo] = blocks.each_ref().map(|it| Csr::new(&it.0, &it.1, &it.2));
        a.with_split_csr(own, halo)
    };
    let found = renewed(&blocks).unwrap();
    for (local, row) in rows.owned().enumerate() {
        assert!(found.row(local).eq(a.row(local).map(|(column, _)| (column, value(row, column)))));
    }
    blocks[usize::from(comm.size() > 1)].1[0] += usize::from(comm.rank() == 0);
    assert_fails(renewed(&blocks), InvalidInput, "other entries");
});

rank_test!(an_applications_slices_are_solved_in_place, [1, 3], |comm| {
    let context = context(comm);
    let a = biloba::problems::poisson::<f64>(&context, &[9, 7])
        .unwrap()
        .convert::<Complex<f32>>()
        .unwrap();
    let rows = a.row_partition();
    let (exact, _) = whole_vector::<Complex<f32>>(rows, 1, &mut Noise(5));
    let mut b = exact.duplicate().unwrap();
    a.apply(&exact, &mut b).unwrap();
    let (b, len) = (b.to_local_vec().unwrap(), rows.local_len());
    for reorder in [false, true] {
        let mut solver = Method::cg().rtol(1e-6).reorder(reorder).build(&a).unwrap();
        // On either side of a word's boundary, and differently on neighbouring ranks.
        for shift in [comm.rank() % 2, 1 - comm.rank() % 2] {
            let mut room = vec![0f32; 2 * len + 1];
            let x: &mut [Complex<f32>] = bytemuck::cast_slice_mut(&mut room[shift..][..2 * len]);
            solver.solve_slices(&b, x).unwrap();
            assert!(
                x.iter().zip(exact.local().unwrap()).all(|(x, exact)| (x - exact).norm() < 1e-4)
            );
            let short = &mut x[usize::from(comm.rank() == 0)..];
            assert_fails(solver.solve_slices(&b, short), InvalidInput, "the solution has");
        }
    }
});

rank_test!(ghosts_are_fetched_into_a_slice, [1, 3], |comm| {
    let rows = Partition::uniform(&context(comm), 9).unwrap();
    let (x, _) = whole_vector::<C64>(&rows, 2, &mut Noise(1));
    let mut ghosts = Ghosts::new(&rows, &[8, 0, 4, 8][comm.rank()..]).unwrap();
    let expected = ghosts.fetch(&x).unwrap();
    let mut found = vec![C64::ZERO; expected.len()];
    ghosts.fetch_into(&x, &mut found).unwrap();
    assert_eq!(found, expected);
    assert_fails(
        ghosts.fetch_into(&x, &mut found[usize::from(comm.rank() == 0)..]),
        InvalidInput,
        "room for 7 values of 8",
    );
});
