//! Generates the bindings from the system's headers.

use std::path::PathBuf;

const CALLS: &str = "ucs_status_string|ucp_(get_version_string|config_(read|print|modify|release)|init_version|cleanup|\
    context_print_info|worker_(create|destroy|get_address|release_address|progress|get_efd|arm|set_am_recv_handler)|\
    ep_(create|flush_nbx|close_nbx|print_info|rkey_unpack)|am_send_nbx|request_(free|check_status)|mem_(map|unmap)|\
    rkey_(pack|buffer_release|destroy)|put_nbx|get_nbx|atomic_op_nbx)";
const FLAGS: &str = "ucp_(feature|params_field|worker_params_field|ep_params_field|am_handler_param_field|am_cb_flags|\
    send_am_flags|op_attr_t|mem_map_params_field|atomic_op_t|am_recv_attr_t|ep_close_flags_t|dt_type)";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let library = pkg_config::Config::new().cargo_metadata(false).atleast_version("1.13").probe("ucx")?;
    bindgen::builder()
        .header_contents("ucx.h", "#include <ucp/api/ucp.h>")
        .clang_args(library.include_paths.iter().map(|path| format!("-I{}", path.display())))
        .allowlist_function(CALLS)
        .allowlist_type(FLAGS)
        .allowlist_var("UCP_API_M.*|UCP_MEM_MAP_PROT_.*")
        .opaque_type("_IO_FILE")
        .dynamic_library_name("Ucp")
        .dynamic_link_require_all(true)
        .prepend_enum_name(false)
        .derive_default(true)
        .derive_debug(false)
        .layout_tests(false)
        .generate_comments(false)
        .generate()?
        .write_to_file(PathBuf::from(std::env::var("OUT_DIR")?).join("bindings.rs"))?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
