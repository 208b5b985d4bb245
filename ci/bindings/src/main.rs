//! Prints bindings for the items of rdma-core's headers that the arguments name.

use bindgen::callbacks::{DeriveTrait, ImplementsTrait, ParseCallbacks};
use bindgen::{EnumVariation, Formatter, RustEdition, RustTarget};

const HEADERS: &str = "#include <infiniband/verbs.h>\n#include <rdma/rdma_cma.h>\n";

/// Says that the libc crate's types are `Copy`, so that unions of them are plain ones.
#[derive(Debug)]
struct FromLibc;

impl ParseCallbacks for FromLibc {
    fn blocklisted_type_implements_trait(
        &self,
        _: &str,
        _: DeriveTrait,
    ) -> Option<ImplementsTrait> {
        Some(ImplementsTrait::Yes)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let bindings = bindgen::builder()
        .header_contents("rdma.h", HEADERS)
        .allowlist_item(std::env::args().skip(1).collect::<Vec<_>>().join("|"))
        // These differ between processors, so they come from the libc crate.
        .blocklist_file(".*/(bits|netinet|sys)/.*")
        .blocklist_type("pthread_.*|sockaddr.*|__.*")
        .parse_callbacks(Box::new(FromLibc))
        .default_enum_style(EnumVariation::ModuleConsts)
        // The options' enums have no name to give a module.
        .constified_enum("RDMA_OPTION_.*")
        .prepend_enum_name(false)
        .derive_debug(false)
        .generate_comments(false)
        .layout_tests(false)
        .merge_extern_blocks(true)
        .disable_header_comment()
        .rust_target(RustTarget::stable(85, 0).map_err(|error| error.to_string())?)
        .rust_edition(RustEdition::Edition2024)
        .formatter(Formatter::None)
        .generate()?;
    println!("{bindings}");
    Ok(())
}
