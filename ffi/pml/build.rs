//! Names the shared library for the dynamic loader.

fn main() {
    // The glue is linked to this name, which is loaded already when the glue is.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,mca_pml_verbline.so");
    // Open MPI unloads its components, and thread-local destructors and a fork handler point into this one.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
