//! Solves Poisson's equation on the unit square by conjugate gradients, with a strip of rows on
//! each rank, and checks the answer against the exact one.
//!
//!     mpiexec -n 4 poisson [POINTS_PER_SIDE]

use std::process::ExitCode;
use std::time::Instant;

use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

/// The residual to reach, relative to the first.
const TOLERANCE: f64 = 1e-12;
const LARGEST_ERROR: f64 = 1e-9;
const LARGEST_SIDE: usize = 8192;

/// Zero on the boundary. It is cubic, so the five-point stencil is exact for it.
fn exact(x: f64, y: f64) -> f64 {
    (x - x * x * x) * (y - y * y)
}

/// Minus the Laplacian of [`exact`].
fn source(x: f64, y: f64) -> f64 {
    6.0 * x * (y - y * y) + 2.0 * (x - x * x * x)
}

/// One rank's rows of a grid of `side` × `side` inner points.
struct Strip<'a> {
    world: &'a SimpleCommunicator,
    side: usize,
    rows: std::ops::Range<usize>,
    /// The neighbours' nearest rows, which stay zero at the boundary.
    halos: [Vec<f64>; 2],
}

impl<'a> Strip<'a> {
    fn new(world: &'a SimpleCommunicator, side: usize) -> Self {
        let (rank, size) = (world.rank() as usize, world.size() as usize);
        let rows = side * rank / size..side * (rank + 1) / size;
        Self { world, side, rows, halos: [vec![0.0; side], vec![0.0; side]] }
    }

    fn exchange_halos(&mut self, values: &[f64]) {
        let rank = self.world.rank();
        let edges = [&values[..self.side], &values[values.len() - self.side..]];
        mpi::request::scope(|scope| {
            let mut requests = Vec::new();
            for ((rank, edge), halo) in
                [rank - 1, rank + 1].into_iter().zip(edges).zip(&mut self.halos)
            {
                if (0..self.world.size()).contains(&rank) {
                    let neighbour = self.world.process_at_rank(rank);
                    requests.push(neighbour.immediate_receive_into(scope, &mut halo[..]));
                    requests.push(neighbour.immediate_send(scope, edge));
                }
            }
            requests.into_iter().for_each(|request| request.wait_without_status());
        });
    }

    /// The five-point stencil, without the division by the spacing squared.
    fn apply_stencil(&mut self, values: &[f64], result: &mut [f64]) {
        self.exchange_halos(values);
        let rows: Vec<&[f64]> = std::iter::once(&self.halos[0][..])
            .chain(values.chunks(self.side))
            .chain([&self.halos[1][..]])
            .collect();
        for (near, result) in rows.windows(3).zip(result.chunks_mut(self.side)) {
            for (i, result) in result.iter_mut().enumerate() {
                let left = if i == 0 { 0.0 } else { near[1][i - 1] };
                let right = near[1].get(i + 1).unwrap_or(&0.0);
                *result = 4.0 * near[1][i] - left - right - near[0][i] - near[2][i];
            }
        }
    }

    fn dot(&self, a: &[f64], b: &[f64]) -> f64 {
        let ours: f64 = a.iter().zip(b).map(|(a, b)| a * b).sum();
        let mut total = 0.0;
        self.world.all_reduce_into(&ours, &mut total, SystemOperation::sum());
        total
    }

    /// This strip of the solution, and the iterations that it took.
    fn solve(&mut self) -> (Vec<f64>, usize) {
        let spacing = 1.0 / (self.side + 1) as f64;
        let mut residual =
            sample(self.side, self.rows.clone(), |x, y| source(x, y) * spacing * spacing);
        let mut direction = residual.clone();
        let (mut solution, mut image) = (vec![0.0; residual.len()], vec![0.0; residual.len()]);
        let mut square = self.dot(&residual, &residual);
        let goal = square * TOLERANCE * TOLERANCE;
        let mut iterations = 0;
        // It needs about four iterations for each point of a side.
        while square > goal && iterations < 20 * self.side {
            self.apply_stencil(&direction, &mut image);
            let step = square / self.dot(&direction, &image);
            solution.iter_mut().zip(&direction).for_each(|(u, d)| *u += step * d);
            residual.iter_mut().zip(&image).for_each(|(r, a)| *r -= step * a);
            let last = std::mem::replace(&mut square, self.dot(&residual, &residual));
            direction.iter_mut().zip(&residual).for_each(|(d, r)| *d = r + square / last * *d);
            iterations += 1;
        }
        (solution, iterations)
    }
}

fn sample(side: usize, rows: std::ops::Range<usize>, f: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    let at = |index: usize| (index + 1) as f64 / (side + 1) as f64;
    let points = rows.flat_map(|row| (0..side).map(move |column| (column, row)));
    points.map(|(column, row)| f(at(column), at(row))).collect()
}

fn main() -> ExitCode {
    let universe = mpi::initialize().expect("MPI is initialized once");
    let world = universe.world();
    let size = world.size() as usize;
    let side = std::env::args().nth(1).map_or(Some(128), |text| text.parse().ok());
    let Some(side) = side.filter(|side| (size..=LARGEST_SIDE).contains(side)) else {
        if world.rank() == 0 {
            eprintln!("poisson: give the points per side, from {size} to {LARGEST_SIDE}");
        }
        return ExitCode::from(2);
    };

    let mut strip = Strip::new(&world, side);
    world.barrier();
    let started = Instant::now();
    let (mut solution, iterations) = strip.solve();
    let each = started.elapsed().as_secs_f64() * 1e6 / iterations as f64;
    if world.rank() != 0 {
        world.process_at_rank(0).send(&solution[..]);
        return ExitCode::SUCCESS;
    }
    for rank in 1..world.size() {
        solution.extend(world.process_at_rank(rank).receive_vec::<f64>().0);
    }
    let expected = sample(side, 0..side, exact);
    let errors = solution.iter().zip(&expected).map(|(found, expected)| (found - expected).abs());
    let error = errors.max_by(f64::total_cmp).unwrap_or(f64::NAN);
    let is_right = solution.len() == expected.len() && error < LARGEST_ERROR;
    let verdict = if is_right { "correct" } else { "WRONG" };
    println!(
        "{side} × {side} points on {size} ranks: {iterations} iterations of {each:.3} µs, largest error {error:.1e}, {verdict}"
    );
    if is_right { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
