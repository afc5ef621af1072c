//! Reductions against plain arithmetic.
