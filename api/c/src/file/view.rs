//! Views, and the file pointers that move through them.

use std::io::SeekFrom;

use weft_core::file::View;

use super::{File, lookup, representation};
use crate::{Info, Out, Place, Result, Text, Type, abi, datatype, error, lock};

pub fn MPI_File_set_view(
    fh: &File,
    disp: i64,
    etype: &Type,
    filetype: &Type,
    datarep: String,
    info: Option<&Info>,
) -> Result {
    let types = [etype.committed()?.clone(), filetype.committed()?.clone()];
    let is_current = disp == abi::DISPLACEMENT_CURRENT.wide() && fh.amode & abi::MODE_SEQUENTIAL.get() != 0;
    let view = match u64::try_from(if is_current { 0 } else { disp }) {
        Ok(disp) => representation::named(&datarep).and_then(|form| View::new(disp, &types[0], &types[1], form)),
        Err(_) => Err(weft_core::error!(Arg, "the displacement is {disp}, and must not be negative")),
    };
    fh.file.set_view(view, is_current, &lookup(info))?;
    *lock(&fh.types) = types;
    Ok(())
}

pub fn MPI_File_get_view(fh: &File, disp: Out, etype: Place<Type>, filetype: Place<Type>, datarep: Text) -> Result {
    let (view, types) = (fh.file.view(), lock(&fh.types));
    datarep.write(view.representation().name(), abi::MAX_DATAREP_STRING.word())?;
    disp.set(view.displacement());
    etype.set(datatype::share(&types[0])?);
    filetype.set(datatype::share(&types[1])?);
    Ok(())
}

pub fn MPI_File_get_type_extent(fh: &File, datatype: &Type, extent: Out) -> Result {
    extent.set(fh.file.view().representation().layout(&datatype.datatype)?.extent());
    Ok(())
}

pub fn MPI_File_get_byte_offset(fh: &File, offset: usize, disp: Out) -> Result {
    disp.set(fh.file.view().byte_offset(offset as u64)?);
    Ok(())
}

fn target(offset: i64, whence: i32) -> Result<SeekFrom> {
    if whence == abi::SEEK_SET {
        offset
            .try_into()
            .map(SeekFrom::Start)
            .map_err(|_| error!(Arg, "the offset is {offset}, and must not be negative"))
    } else {
        let found =
            abi::choose(whence, &[(abi::SEEK_CUR, SeekFrom::Current(offset)), (abi::SEEK_END, SeekFrom::End(offset))]);
        found.ok_or_else(|| error!(Arg, "`whence` is {whence}, not MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END"))
    }
}

pub fn MPI_File_seek(fh: &File, offset: i64, whence: i32) -> Result {
    Ok(fh.file.seek(target(offset, whence)?)?)
}

pub fn MPI_File_seek_shared(fh: &File, offset: i64, whence: i32) -> Result {
    Ok(fh.file.seek_shared(target(offset, whence)?)?)
}

pub fn MPI_File_get_position(fh: &File, offset: Out) -> Result {
    offset.set(fh.file.position()?);
    Ok(())
}

pub fn MPI_File_get_position_shared(fh: &File, offset: Out) -> Result {
    offset.set(fh.file.shared_position()?);
    Ok(())
}
