//! Datatypes, packing and user operations, on `programs/datatypes.c`.

use weft_e2e::{SHM, pass_all_cases};

#[test]
fn datatypes_packing_and_user_operations_work_from_c() {
    pass_all_cases("datatypes.c", &[SHM]);
}
