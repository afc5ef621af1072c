//! Datatypes, and the buffers that they describe.
