//! Reading and setting the fields of a status.

use crate::{Out, Result, Status, Type, abi, abi::Constant, error};

pub fn MPI_Get_count(status: Status, datatype: &Type, count: Out) -> Result {
    count.set_or_undefined(datatype.datatype.count_in(status.bytes()?));
    Ok(())
}

pub fn MPI_Get_elements(status: Status, datatype: &Type, count: Out) -> Result {
    count.set_or_undefined(datatype.datatype.elements_in(status.bytes()?));
    Ok(())
}

pub fn MPI_Get_elements_x(status: Status, datatype: &Type, count: Out) -> Result {
    MPI_Get_elements(status, datatype, count)
}

pub fn MPI_Status_set_elements(status: Status, datatype: &Type, count: usize) -> Result {
    let bytes = datatype.datatype.bytes_of_elements(count);
    status.set_bytes(bytes.ok_or_else(|| error!(Count, "{} cannot hold {count} elements", datatype.datatype))?)
}

pub fn MPI_Status_set_elements_x(status: Status, datatype: &Type, count: usize) -> Result {
    MPI_Status_set_elements(status, datatype, count)
}

pub fn MPI_Test_cancelled(status: Status, flag: Out) -> Result {
    status.is_cancelled().map(|cancelled| flag.set(cancelled))
}

pub fn MPI_Status_set_cancelled(status: Status, flag: bool) -> Result {
    status.set_cancelled(flag)
}

fn get(status: Status, field: Constant, value: Out) -> Result {
    status.field(field.word()).map(|field| value.set(field))
}

fn copy(from: Status, to: Status) -> Result {
    (0..abi::F_STATUS_SIZE.word()).try_for_each(|index| to.set_field(index, from.field(index)?))
}

pub fn MPI_Status_get_source(status: Status, source: Out) -> Result {
    get(status, abi::F_SOURCE, source)
}

pub fn MPI_Status_set_source(status: Status, source: i32) -> Result {
    status.set_field(abi::F_SOURCE.word(), source)
}

pub fn MPI_Status_get_tag(status: Status, tag: Out) -> Result {
    get(status, abi::F_TAG, tag)
}

pub fn MPI_Status_set_tag(status: Status, tag: i32) -> Result {
    status.set_field(abi::F_TAG.word(), tag)
}

pub fn MPI_Status_get_error(status: Status, error: Out) -> Result {
    get(status, abi::F_ERROR, error)
}

pub fn MPI_Status_set_error(status: Status, error: i32) -> Result {
    status.set_field(abi::F_ERROR.word(), error)
}

pub fn MPI_Status_c2f(from: Status, to: Status) -> Result {
    copy(from, to)
}

pub fn MPI_Status_f2c(from: Status, to: Status) -> Result {
    copy(from, to)
}

pub fn MPI_Status_c2f08(from: Status, to: Status) -> Result {
    copy(from, to)
}

pub fn MPI_Status_f082c(from: Status, to: Status) -> Result {
    copy(from, to)
}

pub fn MPI_Status_f2f08(from: Status, to: Status) -> Result {
    copy(from, to)
}

pub fn MPI_Status_f082f(from: Status, to: Status) -> Result {
    copy(from, to)
}
