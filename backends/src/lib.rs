//! The contract between Weft's core and its transports.
