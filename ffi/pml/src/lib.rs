//! An Open MPI point-to-point component (PML) named `verbline`. `docs/mpi.md` says what it offers.
//!
//! This library knows none of Open MPI's private layouts, so any release can load it. `component`
//! then loads the *glue*, which is `../glue` compiled for that one release. The glue handles Open
//! MPI's requests, communicators and datatypes, and calls the other modules here. `glue/verbline.h`
//! declares those calls.

mod attachments;
mod component;
mod endpoint;
mod messages;
mod outcome;
