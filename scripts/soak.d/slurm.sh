# shellcheck shell=bash
# A Slurm of two SoftRoCE guests: jobs and `verbline matrix` under `srun`, through PMIx and PMI-1.

run() { ci/launchers slurm-guests; }
