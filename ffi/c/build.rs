//! Names the shared library for the dynamic loader.

fn main() {
    // The number changes only if a program built against an older header could break.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libverbline.so.1");
    // Thread-local destructors and a fork handler point into the library, so `dlclose` must keep it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
