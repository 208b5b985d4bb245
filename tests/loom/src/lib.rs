//! Models of the lock, the rings and the wake-ups: loom runs each under every order of its threads'
//! steps, and with the stale values that their orderings allow.
//!
//! The library's own files are compiled here by path. Each other module stands in for the
//! library's module of the same name, with only what those files use.
//!
//! Sockets, time-outs, `process_vm_readv` and the choice of whom to wake are not modelled. Loom only
//! approximates `SeqCst`, and the models pass even if the bell's `fetch_or`s are relaxed.

#![cfg(test)]

mod barrier;
mod device;
mod endpoint;
mod memory;
mod shm;
mod sync;

mod error {
    #[derive(Debug)]
    pub enum DeviceError {}
}

/// Checks every execution, whatever bounds loom's variables set.
fn check(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_permutations, builder.max_duration) = (None, None, None);
    builder.max_branches = 10_000;
    builder.check(model);
}
