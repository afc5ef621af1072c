//! The linker script that gives each C function of the bindings all the names by which Fortran programs call it.

use std::collections::BTreeMap;

use super::{
    foreign, functions, is_bound_to_c, needs_the_original, plain_symbol, returns_address, sized_types,
    wrappers::by_hand,
};
use crate::{Abi, linker};

/// Each name, and the function that it stands for.
#[derive(Default)]
pub(super) struct Names(BTreeMap<String, String>);

impl Names {
    pub fn add(&mut self, name: String, target: &str) {
        self.0.entry(name).or_insert_with(|| target.into());
    }

    /// A name and its profiling name.
    fn add_both(&mut self, name: &str, target: &str) {
        self.add(name.into(), target);
        self.add(format!("{}{name}", if name.starts_with('M') { 'P' } else { 'p' }), target);
    }

    /// A procedure of `mpif.h`, as each compiler spells it.
    fn add_spellings(&mut self, name: &str, target: &str) {
        let lower = name.to_lowercase();
        for spelling in [format!("{lower}_"), format!("{lower}__"), name.to_uppercase(), lower] {
            self.add_both(&spelling, target);
        }
    }
}

pub fn aliases(abi: Abi) -> String {
    let mut names = Names::default();
    for name in by_hand() {
        names.add_spellings(&name, &format!("p{name}_"));
    }
    for function in functions() {
        let (name, plain) = (&function.name, plain_symbol(&function));
        let older = linker::older_name(abi, &function).filter(|_| !function.is_large());
        let with_pointer = function.parameters.iter().any(|it| it.name == "baseptr").then(|| format!("{name}_cptr"));
        for name in [name.clone()].iter().chain(&older).chain(&with_pointer).filter(|_| !function.is_large()) {
            names.add_spellings(name, &plain);
        }
        let lower = name.to_lowercase();
        let f08 = if returns_address(&function) { format!("p{lower}_f08_") } else { plain };
        let described = function.takes("choice").then(|| ("_f08ts", format!("p{lower}_f08ts_")));
        for (suffix, target) in [("_f08", f08)].into_iter().chain(described) {
            let older = older.iter().map(|name| format!("{}{suffix}_", name.to_lowercase()));
            // MPICH 4.0 has the large-count mark last, and MPICH has profiling names of its own.
            let large = format!("{}{suffix}_large_", function.stem.to_lowercase());
            let large = (abi == Abi::Mpich && function.is_large()).then_some(large);
            for name in [format!("{lower}{suffix}_")].into_iter().chain(older).chain(large) {
                names.add_both(&name, &target);
                if abi == Abi::Mpich {
                    names.add(name.replacen("mpi_", "pmpir_", 1), &target);
                }
            }
        }
        if is_bound_to_c(&function) {
            names.add_both(&format!("{name}_f08ts"), &format!("P{name}_f08ts"));
        }
        if needs_the_original(&function) && !function.is_large() {
            names.add_both(&format!("{lower}_fts_"), &format!("p{lower}_f08ts_"));
        }
    }
    for suffix in ["_f08_", "_f08ts_"] {
        names.add_both(&format!("mpi_f_sync_reg{suffix}"), "pmpi_f_sync_reg_");
    }
    for (name, kind, bytes) in sized_types() {
        names.add(format!("mpi_sizeof_{name}{kind}_"), &format!("weft_sizeof_{bytes}"));
    }
    names.add("mpi_sizeof_character_".into(), "weft_sizeof_string");
    foreign::add_names(abi, &mut names);
    let others = names.0.iter().filter(|(name, target)| name != target);
    others.map(|(name, target)| format!("{name} = {target};\n")).collect()
}
