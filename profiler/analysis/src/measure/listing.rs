//! How many of its steps and tensors a report lists. A phase's own figures never depend on that.

/// A step's row takes about 300 bytes.
const MAX_STEP_ROWS: usize = 1 << 22;
const FEW_STEP_ROWS: usize = 1 << 14;

#[derive(Clone, Copy)]
pub struct Listing {
    /// Beyond this many steps, old ones are merged.
    pub step_rows: usize,
    pub phase_tensors: TensorListing,
    pub total_tensors: TensorListing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TensorListing {
    /// If there are too many, all but the idle ones.
    All,
    /// If there are too many, only the costliest and the least used.
    Notable,
}

impl Listing {
    pub const FULL: Self = Self {
        step_rows: MAX_STEP_ROWS,
        phase_tensors: TensorListing::All,
        total_tensors: TensorListing::All,
    };
    /// For the table, the findings and the gates.
    pub const SUMMARY: Self = Self {
        step_rows: FEW_STEP_ROWS,
        phase_tensors: TensorListing::Notable,
        total_tensors: TensorListing::Notable,
    };
    /// For outputs that need every tensor of the whole run.
    pub const TOTALS: Self = Self { total_tensors: TensorListing::All, ..Self::SUMMARY };

    /// Whether the output lists steps, so that merging them deserves a warning.
    pub fn shows_steps(self) -> bool {
        self.step_rows == MAX_STEP_ROWS
    }
}
