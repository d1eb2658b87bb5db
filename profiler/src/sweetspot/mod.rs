//! The six-term model.
