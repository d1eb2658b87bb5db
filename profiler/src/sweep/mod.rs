//! Grids of runs.
