//! `rdma-sys` 0.3 builds with bindgen 0.59, which panics on the names that libclang 16 and later
//! give to anonymous types. Its build script compiles unchanged against a current bindgen.

pub use current::*;
