# shellcheck shell=bash
# The SoftRoCE suite, on one host and on two, on the distribution's default kernel: Linux 6.1 on
# Debian 12. RXE_KERNEL names another.

run() { RXE_KERNEL=${RXE_KERNEL:-linux-image-amd64} scripts/test one-host two-hosts; }
