//! Regression gates.
