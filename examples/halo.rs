//! A stencil on a grid that wraps round, with one block for each rank.
//!
//! Before every step, neighbours swap the faces of their blocks: rows, which are contiguous, and
//! columns, which are strided. At the end each rank compares its block with the same steps done on
//! the whole grid. Run it alone, or with `mpiexec -n 4 halo` or `srun --mpi=pmi2 -n 4 halo`.

use std::process::ExitCode;

use verbline::{Filter, Job, Peer, Stride};

/// A block has `N` × `N` cells of one byte, inside a border that holds its neighbours' faces.
const N: usize = 64;
const ROW: usize = N + 2;
const STEPS: usize = 10;

fn row(y: usize) -> Stride {
    Stride::new(N, N, 1).offset(y * ROW + 1)
}

fn column(x: usize) -> Stride {
    Stride::new(1, ROW, N).offset(ROW + x)
}

/// The weights differ, so that a face which arrives on the wrong side changes the answer.
fn stencil(cell: impl Fn(isize, isize) -> u8) -> u8 {
    let terms = [(0, 0, 1), (-1, 0, 3), (1, 0, 5), (0, -1, 7), (0, 1, 11)];
    terms
        .iter()
        .fold(0, |sum, &(dx, dy, weight)| sum.wrapping_add(cell(dx, dy).wrapping_mul(weight)))
}

fn first_value(x: usize, y: usize) -> u8 {
    ((x * x + 31 * y * (x + y)) % 251) as u8
}

fn wrap(place: usize, by: isize, len: usize) -> usize {
    (place as isize + by).rem_euclid(len as isize) as usize
}

/// A grid of `width` × `height` cells after every step, with no messages.
fn whole_grid(width: usize, height: usize) -> Vec<u8> {
    let cells = || (0..width * height).map(|index| (index % width, index / width));
    (0..STEPS).fold(cells().map(|(x, y)| first_value(x, y)).collect(), |grid: Vec<u8>, _| {
        let next =
            |(x, y)| stencil(|dx, dy| grid[wrap(y, dy, height) * width + wrap(x, dx, width)]);
        cells().map(next).collect()
    })
}

/// Sends one face to `to`, and fills the opposite border from `from`.
struct Swap {
    to: Peer,
    face: Stride,
    from: Peer,
    border: Stride,
}

fn run() -> verbline::Result<bool> {
    let job = Job::join()?;
    let (endpoint, rank, size) = (job.endpoint(), job.rank() as usize, job.size() as usize);

    // The ranks form the squarest rectangle that their number allows.
    let down = (1..=size.isqrt()).rfind(|down| size % down == 0).unwrap_or(1);
    let across = size / down;
    let (my_x, my_y) = (rank % across, rank / across);
    let neighbour =
        |dx, dy| job.peer((wrap(my_y, dy, down) * across + wrap(my_x, dx, across)) as u32);
    let (west, east) = (neighbour(-1, 0)?, neighbour(1, 0)?);
    let (north, south) = (neighbour(0, -1)?, neighbour(0, 1)?);
    let swaps = [
        Swap { to: west, face: column(1), from: east, border: column(N + 1) },
        Swap { to: east, face: column(N), from: west, border: column(0) },
        Swap { to: north, face: row(1), from: south, border: row(N + 1) },
        Swap { to: south, face: row(N), from: north, border: row(0) },
    ];

    // Each cell's index in the block, and its place in the whole grid.
    let cells = || {
        (0..N * N)
            .map(|cell| (cell % N, cell / N))
            .map(|(x, y)| ((y + 1) * ROW + x + 1, my_x * N + x, my_y * N + y))
    };
    let mut block = vec![0; ROW * ROW];
    cells().for_each(|(index, x, y)| block[index] = first_value(x, y));

    for _ in 0..STEPS {
        // A face is small, so its send does not wait for the receive. Large faces need `isend`.
        for (tag, swap) in (0..).zip(&swaps) {
            endpoint.send_strided(swap.to, tag, &block, swap.face)?;
        }
        for (tag, swap) in (0..).zip(&swaps) {
            endpoint.recv_strided(Filter::new(tag).source(swap.from), &mut block, swap.border)?;
        }
        let old = block.clone();
        for (index, ..) in cells() {
            block[index] = stencil(|dx, dy| old[index.wrapping_add_signed(dy * ROW as isize + dx)]);
        }
    }

    let expected = whole_grid(across * N, down * N);
    let wrong =
        cells().filter(|&(index, x, y)| block[index] != expected[y * across * N + x]).count();
    println!("rank {rank} of {across} × {down}: {wrong} of {} cells are wrong", N * N);
    job.close()?;
    Ok(wrong == 0)
}

fn main() -> ExitCode {
    match run().inspect_err(|error| eprintln!("halo: {error}")) {
        Ok(true) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}
