//! Generates the bindings to libfabric's provider interface.

use std::path::PathBuf;

use bindgen::callbacks::{IntKind, ParseCallbacks};

const HEADERS: [&str; 8] = [
    "providers/fi_prov",
    "providers/fi_log",
    "fi_atomic",
    "fi_cm",
    "fi_collective",
    "fi_errno",
    "fi_rma",
    "fi_tagged",
];

/// Gives each macro the type of the fields that it goes into.
#[derive(Debug)]
struct Types;

impl ParseCallbacks for Types {
    fn int_macro(&self, name: &str, _value: i64) -> Option<IntKind> {
        let is_int = name.starts_with("FI_MR_") || name.starts_with("FI_E") && name != "FI_EVENT";
        Some(if is_int { IntKind::I32 } else { IntKind::U64 })
    }
}

fn main() {
    let source = HEADERS.map(|header| format!("#include <rdma/{header}.h>\n")).concat();
    let bindings = bindgen::builder()
        .header_contents("provider.h", &source)
        .allowlist_item("(fi|fid|FI)_.*")
        .parse_callbacks(Box::new(Types))
        .prepend_enum_name(false)
        .layout_tests(false)
        .generate_comments(false)
        .generate()
        .expect("libfabric's headers cannot be read: install libfabric-dev and libclang-dev");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    bindings.write_to_file(out.join("libfabric.rs")).expect("the build folder is writable");
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-lib=fabric");
    // libfabric unloads its providers at exit, when an endpoint's thread may still run our code.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
