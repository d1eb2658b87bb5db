//! What the pictures need besides the report.
