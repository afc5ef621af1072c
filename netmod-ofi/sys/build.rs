//! Generates the bindings from the system's headers, and compiles the calls that are `static inline`.

use std::path::PathBuf;

use bindgen::callbacks::{IntKind, ParseCallbacks};

const HEADERS: [&str; 7] = ["fabric", "fi_atomic", "fi_cm", "fi_domain", "fi_endpoint", "fi_errno", "fi_rma"];
/// These only call through an object's table, so nothing is linked.
const INLINE: &str = "fi_(close|control|domain|endpoint|ep_bind|enable|getname|av_open|av_insert|cq_open|cq_read|\
    cq_readerr|cq_strerror|trywait|mr_reg|mr_regattr|mr_desc|mr_key|mr_bind|mr_enable|recv|sendmsg|inject|read|readmsg|writemsg|\
    fetch_atomic|compare_atomic|fetch_atomicvalid|compare_atomicvalid|eq_open|eq_read|eq_readerr|passive_ep|pep_bind|\
    listen|connect|accept)";

#[derive(Debug)]
struct Widths;

impl ParseCallbacks for Widths {
    fn int_macro(&self, name: &str, _: i64) -> Option<IntKind> {
        let is_int = name.starts_with("FI_E") || name.starts_with("FI_MR_");
        Some(if is_int { IntKind::I32 } else { IntKind::U64 })
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let library = pkg_config::Config::new().cargo_metadata(false).atleast_version("1.17").probe("libfabric")?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    let header = out.join("libfabric.h");
    std::fs::write(&header, HEADERS.map(|name| format!("#include <rdma/{name}.h>\n")).concat())?;
    bindgen::builder()
        .header(header.to_string_lossy())
        .clang_args(library.include_paths.iter().map(|path| format!("-I{}", path.display())))
        .allowlist_function(INLINE)
        .allowlist_var("FI_.*")
        .allowlist_type("fi_context2|fi_cq_msg_entry|fi_cq_entry|fi_eq_cm_entry")
        .parse_callbacks(Box::new(Widths))
        .prepend_enum_name(false)
        .derive_default(true)
        .derive_debug(false)
        .layout_tests(false)
        .generate_comments(false)
        .wrap_static_fns(true)
        .wrap_static_fns_path(out.join("inline"))
        .generate()?
        .write_to_file(out.join("bindings.rs"))?;
    cc::Build::new().file(out.join("inline.c")).includes(&library.include_paths).warnings(false).compile("inline");
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
