//! Writes the exports of this ABI.

fn main() -> std::io::Result<()> {
    weft_c_generator::build_exports(weft_c_generator::Abi::OpenMpi)
}
