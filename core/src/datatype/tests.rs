//! Datatypes against a byte-by-byte model.
