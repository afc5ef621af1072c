//! Reading and writing. Each function names a direction, a position and one of five ways to carry the access out.

use weft_core::file::Data;
use weft_core::file::Direction::{self, Read, Write};
use weft_core::file::Position::{self, At, Individual, Shared};

use super::File;
use crate::{Address, Place, Request, Result, Status, Type};

fn data(buf: Address, count: usize, datatype: &Type) -> Result<Data> {
    Ok(Data { buffer: buf.buffer(count, datatype)?, datatype: datatype.datatype.clone(), address: buf.word() })
}

impl File {
    fn alone(&self, direction: Direction, position: Position, data: Data, status: Status) -> Result {
        status.fill_bytes(self.file.access(direction, position, data)?);
        Ok(())
    }

    fn together(&self, direction: Direction, position: Position, data: Data, status: Status) -> Result {
        status.fill_bytes(self.file.access_all(direction, position, data)?);
        Ok(())
    }

    fn start_alone(&self, direction: Direction, position: Position, data: Data, request: Place<Request>) -> Result {
        request.start(self.file.start(direction, position, data))
    }

    fn start_together(&self, direction: Direction, position: Position, data: Data, request: Place<Request>) -> Result {
        request.start(self.file.start_all(direction, position, data))
    }

    fn begin(&self, direction: Direction, position: Position, data: Data) -> Result {
        Ok(self.file.begin_split(direction, position, data)?)
    }

    fn end(&self, direction: Direction, status: Status) -> Result {
        status.fill_bytes(self.file.end_split(direction)?);
        Ok(())
    }
}

pub fn MPI_File_read_at(fh: &File, offset: usize, buf: Address, count: usize, ty: &Type, status: Status) -> Result {
    fh.alone(Read, At(offset as u64), data(buf, count, ty)?, status)
}

pub fn MPI_File_write_at(fh: &File, offset: usize, buf: Address, count: usize, ty: &Type, status: Status) -> Result {
    fh.alone(Write, At(offset as u64), data(buf, count, ty)?, status)
}

pub fn MPI_File_iread_at(
    fh: &File,
    offset: usize,
    buf: Address,
    count: usize,
    ty: &Type,
    req: Place<Request>,
) -> Result {
    fh.start_alone(Read, At(offset as u64), data(buf, count, ty)?, req)
}

pub fn MPI_File_iwrite_at(
    fh: &File,
    offset: usize,
    buf: Address,
    count: usize,
    ty: &Type,
    req: Place<Request>,
) -> Result {
    fh.start_alone(Write, At(offset as u64), data(buf, count, ty)?, req)
}

pub fn MPI_File_read_at_all(fh: &File, offset: usize, buf: Address, count: usize, ty: &Type, status: Status) -> Result {
    fh.together(Read, At(offset as u64), data(buf, count, ty)?, status)
}

pub fn MPI_File_write_at_all(
    fh: &File,
    offset: usize,
    buf: Address,
    count: usize,
    ty: &Type,
    status: Status,
) -> Result {
    fh.together(Write, At(offset as u64), data(buf, count, ty)?, status)
}

pub fn MPI_File_iread_at_all(
    fh: &File,
    offset: usize,
    buf: Address,
    count: usize,
    ty: &Type,
    req: Place<Request>,
) -> Result {
    fh.start_together(Read, At(offset as u64), data(buf, count, ty)?, req)
}

pub fn MPI_File_iwrite_at_all(
    fh: &File,
    offset: usize,
    buf: Address,
    count: usize,
    ty: &Type,
    req: Place<Request>,
) -> Result {
    fh.start_together(Write, At(offset as u64), data(buf, count, ty)?, req)
}

pub fn MPI_File_read_at_all_begin(fh: &File, offset: usize, buf: Address, count: usize, ty: &Type) -> Result {
    fh.begin(Read, At(offset as u64), data(buf, count, ty)?)
}

pub fn MPI_File_write_at_all_begin(fh: &File, offset: usize, buf: Address, count: usize, ty: &Type) -> Result {
    fh.begin(Write, At(offset as u64), data(buf, count, ty)?)
}

pub fn MPI_File_read_at_all_end(fh: &File, _: Address, status: Status) -> Result {
    fh.end(Read, status)
}

pub fn MPI_File_write_at_all_end(fh: &File, _: Address, status: Status) -> Result {
    fh.end(Write, status)
}

pub fn MPI_File_read(fh: &File, buf: Address, count: usize, ty: &Type, status: Status) -> Result {
    fh.alone(Read, Individual, data(buf, count, ty)?, status)
}

pub fn MPI_File_write(fh: &File, buf: Address, count: usize, ty: &Type, status: Status) -> Result {
    fh.alone(Write, Individual, data(buf, count, ty)?, status)
}

pub fn MPI_File_iread(fh: &File, buf: Address, count: usize, ty: &Type, req: Place<Request>) -> Result {
    fh.start_alone(Read, Individual, data(buf, count, ty)?, req)
}

pub fn MPI_File_iwrite(fh: &File, buf: Address, count: usize, ty: &Type, req: Place<Request>) -> Result {
    fh.start_alone(Write, Individual, data(buf, count, ty)?, req)
}

pub fn MPI_File_read_all(fh: &File, buf: Address, count: usize, ty: &Type, status: Status) -> Result {
    fh.together(Read, Individual, data(buf, count, ty)?, status)
}

pub fn MPI_File_write_all(fh: &File, buf: Address, count: usize, ty: &Type, status: Status) -> Result {
    fh.together(Write, Individual, data(buf, count, ty)?, status)
}

pub fn MPI_File_iread_all(fh: &File, buf: Address, count: usize, ty: &Type, req: Place<Request>) -> Result {
    fh.start_together(Read, Individual, data(buf, count, ty)?, req)
}

pub fn MPI_File_iwrite_all(fh: &File, buf: Address, count: usize, ty: &Type, req: Place<Request>) -> Result {
    fh.start_together(Write, Individual, data(buf, count, ty)?, req)
}

pub fn MPI_File_read_all_begin(fh: &File, buf: Address, count: usize, ty: &Type) -> Result {
    fh.begin(Read, Individual, data(buf, count, ty)?)
}

pub fn MPI_File_write_all_begin(fh: &File, buf: Address, count: usize, ty: &Type) -> Result {
    fh.begin(Write, Individual, data(buf, count, ty)?)
}

pub fn MPI_File_read_all_end(fh: &File, _: Address, status: Status) -> Result {
    fh.end(Read, status)
}

pub fn MPI_File_write_all_end(fh: &File, _: Address, status: Status) -> Result {
    fh.end(Write, status)
}

pub fn MPI_File_read_shared(fh: &File, buf: Address, count: usize, ty: &Type, status: Status) -> Result {
    fh.alone(Read, Shared, data(buf, count, ty)?, status)
}

pub fn MPI_File_write_shared(fh: &File, buf: Address, count: usize, ty: &Type, status: Status) -> Result {
    fh.alone(Write, Shared, data(buf, count, ty)?, status)
}

pub fn MPI_File_iread_shared(fh: &File, buf: Address, count: usize, ty: &Type, req: Place<Request>) -> Result {
    fh.start_alone(Read, Shared, data(buf, count, ty)?, req)
}

pub fn MPI_File_iwrite_shared(fh: &File, buf: Address, count: usize, ty: &Type, req: Place<Request>) -> Result {
    fh.start_alone(Write, Shared, data(buf, count, ty)?, req)
}

pub fn MPI_File_read_ordered(fh: &File, buf: Address, count: usize, ty: &Type, status: Status) -> Result {
    fh.together(Read, Shared, data(buf, count, ty)?, status)
}

pub fn MPI_File_write_ordered(fh: &File, buf: Address, count: usize, ty: &Type, status: Status) -> Result {
    fh.together(Write, Shared, data(buf, count, ty)?, status)
}

pub fn MPI_File_read_ordered_begin(fh: &File, buf: Address, count: usize, ty: &Type) -> Result {
    fh.begin(Read, Shared, data(buf, count, ty)?)
}

pub fn MPI_File_write_ordered_begin(fh: &File, buf: Address, count: usize, ty: &Type) -> Result {
    fh.begin(Write, Shared, data(buf, count, ty)?)
}

pub fn MPI_File_read_ordered_end(fh: &File, _: Address, status: Status) -> Result {
    fh.end(Read, status)
}

pub fn MPI_File_write_ordered_end(fh: &File, _: Address, status: Status) -> Result {
    fh.end(Write, status)
}
