//! Reads the tensor table from a model file's header.
