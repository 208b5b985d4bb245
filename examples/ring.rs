//! A token goes round the ranks of a job, and each adds its own number to it.
//!
//! Run it alone, or with `mpiexec -n 4 ring` or `srun --mpi=pmi2 -n 4 ring`.

use std::process::ExitCode;

use verbline::Job;

const TOKEN: u64 = 1;

fn run() -> verbline::Result<()> {
    let job = Job::join()?;
    let (endpoint, rank, size) = (job.endpoint(), job.rank(), job.size());
    let next = job.peer((rank + 1) % size)?;

    if rank == 0 {
        endpoint.send(next, TOKEN, &0u64.to_le_bytes())?;
    }
    let mut token = [0; 8];
    let status = endpoint.recv(TOKEN, &mut token)?;
    assert_eq!(job.rank_of(status.source), Some((rank + size - 1) % size));
    let sum = u64::from_le_bytes(token) + u64::from(rank);
    if rank == 0 {
        assert_eq!(sum, (0..u64::from(size)).sum());
        println!("the token went round a ring of {size} and came back as {sum}");
    } else {
        endpoint.send(next, TOKEN, &sum.to_le_bytes())?;
    }
    job.close()
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("ring: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
