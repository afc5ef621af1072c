//! A datatype's size and bounds. A value that does not fit an `int` comes out as `MPI_UNDEFINED`.

use super::Type;
use crate::{Out, Result};

pub fn MPI_Type_size(datatype: &Type, size: Out) -> Result {
    size.set(datatype.datatype.size());
    Ok(())
}

pub fn MPI_Type_get_extent(datatype: &Type, lb: Out, extent: Out) -> Result {
    lb.set(datatype.datatype.lower_bound());
    MPI_Type_extent(datatype, extent)
}

pub fn MPI_Type_get_true_extent(datatype: &Type, lb: Out, extent: Out) -> Result {
    lb.set(datatype.datatype.true_lower_bound());
    extent.set(datatype.datatype.true_extent());
    Ok(())
}

// The names that MPI 4.1 deprecated.

pub fn MPI_Type_size_x(datatype: &Type, size: Out) -> Result {
    MPI_Type_size(datatype, size)
}

pub fn MPI_Type_get_extent_x(datatype: &Type, lb: Out, extent: Out) -> Result {
    MPI_Type_get_extent(datatype, lb, extent)
}

pub fn MPI_Type_get_true_extent_x(datatype: &Type, lb: Out, extent: Out) -> Result {
    MPI_Type_get_true_extent(datatype, lb, extent)
}

// The names that MPI 3.0 removed.

pub fn MPI_Type_extent(datatype: &Type, extent: Out) -> Result {
    extent.set(datatype.datatype.extent());
    Ok(())
}

pub fn MPI_Type_lb(datatype: &Type, displacement: Out) -> Result {
    displacement.set(datatype.datatype.lower_bound());
    Ok(())
}

pub fn MPI_Type_ub(datatype: &Type, displacement: Out) -> Result {
    displacement.set(datatype.datatype.lower_bound() + datatype.datatype.extent());
    Ok(())
}
