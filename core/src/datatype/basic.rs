//! The predefined datatypes, as a 64-bit Linux C compiler and gfortran lay them out.

/// The standard's groups of types, which decide the reductions that a type allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    /// Also `MPI_BYTE`, `MPI_CHAR` and `MPI_CHARACTER`. As in Open MPI, all take every operation that C's integers do.
    Integer,
    Real,
    Complex,
    Logical,
    Pair,
    Text,
}

/// How a number is held in memory. `F80` is the x87 format, padded to 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Repr {
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    U128,
    F16,
    BF16,
    F32,
    F64,
    F80,
    F128,
}

impl Repr {
    const CHAR: Self = if std::ffi::c_char::MIN == 0 { Self::U8 } else { Self::I8 };
    const LONG_DOUBLE: Self = if cfg!(target_arch = "x86_64") { Self::F80 } else { Self::F128 };

    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::I128 | Self::U128 | Self::F80 | Self::F128 => 16,
        }
    }
}

macro_rules! basics {
    ($($variant:ident $name:literal $family:ident $repr:ident $external:literal;)*) => {
        /// A predefined datatype. Its number, `basic as u8`, is its place in [`Basic::ALL`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Basic {
            $(#[doc = $name] $variant,)*
        }

        impl Basic {
            pub const ALL: &'static [Basic] = &[$(Basic::$variant,)*];

            /// Its name in C: `MPI_INT`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub(crate) const fn family(self) -> Family {
                match self { $(Self::$variant => Family::$family,)* }
            }

            /// The form of the number; of each half if it is complex, of the value if it is a pair.
            pub(crate) const fn repr(self) -> Repr {
                match self { $(Self::$variant => Repr::$repr,)* }
            }

            /// Its size in the external32 representation.
            pub const fn external_size(self) -> usize {
                match self { $(Self::$variant => $external,)* }
            }
        }
    };
}

basics! {
    Byte "MPI_BYTE" Integer U8 1;
    Packed "MPI_PACKED" Text U8 1;
    Char "MPI_CHAR" Integer CHAR 1;
    SignedChar "MPI_SIGNED_CHAR" Integer I8 1;
    UnsignedChar "MPI_UNSIGNED_CHAR" Integer U8 1;
    Wchar "MPI_WCHAR" Text U32 2;
    Short "MPI_SHORT" Integer I16 2;
    UnsignedShort "MPI_UNSIGNED_SHORT" Integer U16 2;
    Int "MPI_INT" Integer I32 4;
    Unsigned "MPI_UNSIGNED" Integer U32 4;
    Long "MPI_LONG" Integer I64 4;
    UnsignedLong "MPI_UNSIGNED_LONG" Integer U64 4;
    LongLong "MPI_LONG_LONG_INT" Integer I64 8;
    UnsignedLongLong "MPI_UNSIGNED_LONG_LONG" Integer U64 8;
    Int8 "MPI_INT8_T" Integer I8 1;
    Int16 "MPI_INT16_T" Integer I16 2;
    Int32 "MPI_INT32_T" Integer I32 4;
    Int64 "MPI_INT64_T" Integer I64 8;
    Uint8 "MPI_UINT8_T" Integer U8 1;
    Uint16 "MPI_UINT16_T" Integer U16 2;
    Uint32 "MPI_UINT32_T" Integer U32 4;
    Uint64 "MPI_UINT64_T" Integer U64 8;
    Aint "MPI_AINT" Integer I64 8;
    Count "MPI_COUNT" Integer I64 8;
    Offset "MPI_OFFSET" Integer I64 8;
    Float "MPI_FLOAT" Real F32 4;
    Double "MPI_DOUBLE" Real F64 8;
    LongDouble "MPI_LONG_DOUBLE" Real LONG_DOUBLE 16;
    CBool "MPI_C_BOOL" Logical U8 1;
    CFloatComplex "MPI_C_COMPLEX" Complex F32 8;
    CDoubleComplex "MPI_C_DOUBLE_COMPLEX" Complex F64 16;
    CLongDoubleComplex "MPI_C_LONG_DOUBLE_COMPLEX" Complex LONG_DOUBLE 32;
    CxxBool "MPI_CXX_BOOL" Logical U8 1;
    CxxFloatComplex "MPI_CXX_FLOAT_COMPLEX" Complex F32 8;
    CxxDoubleComplex "MPI_CXX_DOUBLE_COMPLEX" Complex F64 16;
    CxxLongDoubleComplex "MPI_CXX_LONG_DOUBLE_COMPLEX" Complex LONG_DOUBLE 32;
    Character "MPI_CHARACTER" Integer U8 1;
    Logical "MPI_LOGICAL" Logical U32 4;
    Integer "MPI_INTEGER" Integer I32 4;
    Real "MPI_REAL" Real F32 4;
    DoublePrecision "MPI_DOUBLE_PRECISION" Real F64 8;
    Complex "MPI_COMPLEX" Complex F32 8;
    DoubleComplex "MPI_DOUBLE_COMPLEX" Complex F64 16;
    Logical1 "MPI_LOGICAL1" Logical U8 1;
    Logical2 "MPI_LOGICAL2" Logical U16 2;
    Logical4 "MPI_LOGICAL4" Logical U32 4;
    Logical8 "MPI_LOGICAL8" Logical U64 8;
    Logical16 "MPI_LOGICAL16" Logical U128 16;
    Integer1 "MPI_INTEGER1" Integer I8 1;
    Integer2 "MPI_INTEGER2" Integer I16 2;
    Integer4 "MPI_INTEGER4" Integer I32 4;
    Integer8 "MPI_INTEGER8" Integer I64 8;
    Integer16 "MPI_INTEGER16" Integer I128 16;
    Real2 "MPI_REAL2" Real F16 2;
    Real4 "MPI_REAL4" Real F32 4;
    Real8 "MPI_REAL8" Real F64 8;
    Real16 "MPI_REAL16" Real F128 16;
    Complex4 "MPI_COMPLEX4" Complex F16 4;
    Complex8 "MPI_COMPLEX8" Complex F32 8;
    Complex16 "MPI_COMPLEX16" Complex F64 16;
    Complex32 "MPI_COMPLEX32" Complex F128 32;
    FloatInt "MPI_FLOAT_INT" Pair F32 8;
    DoubleInt "MPI_DOUBLE_INT" Pair F64 12;
    LongInt "MPI_LONG_INT" Pair I64 8;
    TwoInt "MPI_2INT" Pair I32 8;
    ShortInt "MPI_SHORT_INT" Pair I16 6;
    LongDoubleInt "MPI_LONG_DOUBLE_INT" Pair LONG_DOUBLE 20;
    TwoReal "MPI_2REAL" Pair F32 8;
    TwoDoublePrecision "MPI_2DOUBLE_PRECISION" Pair F64 16;
    TwoInteger "MPI_2INTEGER" Pair I32 8;
    Bfloat16 "MPIX_BFLOAT16" Real BF16 2;
}

impl Basic {
    /// The bytes of data in one element. A pair's padding does not count.
    pub const fn size(self) -> usize {
        match (self.pair(), self.family()) {
            (Some((value, index)), _) => value.size() + index.size(),
            (None, Family::Complex) => 2 * self.repr().size(),
            (None, _) => self.repr().size(),
        }
    }

    /// The types of the value and of the index, if this is a pair for `MPI_MINLOC` and `MPI_MAXLOC`.
    pub const fn pair(self) -> Option<(Basic, Basic)> {
        Some(match self {
            Self::FloatInt => (Self::Float, Self::Int),
            Self::DoubleInt => (Self::Double, Self::Int),
            Self::LongInt => (Self::Long, Self::Int),
            Self::TwoInt => (Self::Int, Self::Int),
            Self::ShortInt => (Self::Short, Self::Int),
            Self::LongDoubleInt => (Self::LongDouble, Self::Int),
            Self::TwoReal => (Self::Real, Self::Real),
            Self::TwoDoublePrecision => (Self::DoublePrecision, Self::DoublePrecision),
            Self::TwoInteger => (Self::Integer, Self::Integer),
            _ => return None,
        })
    }

    /// The predefined pair of a value and an index of these types, if there is one.
    pub fn value_index(value: Basic, index: Basic) -> Option<Basic> {
        Self::ALL.iter().copied().find(|basic| basic.pair() == Some((value, index)))
    }

    pub(super) const fn alignment(self) -> usize {
        match self.pair() {
            Some((value, index)) if index.size() > value.size() => index.size(),
            _ => self.repr().size(),
        }
    }

    /// Where a pair's index lies in memory.
    pub(super) const fn index_offset(self) -> usize {
        self.alignment()
    }
}
