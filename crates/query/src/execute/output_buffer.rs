//! Encoded output that waits to be sent, with the reservation that covers it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use outrigger_value::budget::{BudgetError, Quota, Reservation};

/// The capacity that needs no reservation, because the connection is charged for it.
const IDLE_CAPACITY_BYTES: usize = 8 << 10;

/// Short messages are appended through `DerefMut`. Call [`OutputBuffer::reserve`] before long ones.
pub struct OutputBuffer {
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl OutputBuffer {
    /// A buffer of this length accepts no further row until it is flushed.
    pub const FLUSH_THRESHOLD_BYTES: usize = 64 << 10;

    pub fn new(memory_quota: &Arc<Quota>) -> OutputBuffer {
        OutputBuffer { bytes: Vec::new(), reservation: memory_quota.create_empty_reservation() }
    }

    pub fn needs_flush(&self) -> bool {
        self.bytes.len() >= Self::FLUSH_THRESHOLD_BYTES
    }

    /// Charges the current contents and `additional_bytes`, and allocates the latter.
    #[inline]
    pub fn reserve(&mut self, additional_bytes: usize) -> Result<(), BudgetError> {
        let total_bytes = self.bytes.len() + additional_bytes;
        self.reservation.ensure_bytes(total_bytes.saturating_sub(IDLE_CAPACITY_BYTES))?;
        // The surplus keeps a short value after a long one from reallocating the buffer.
        self.bytes.reserve(additional_bytes + additional_bytes.min(Self::FLUSH_THRESHOLD_BYTES));
        Ok(())
    }

    /// Releases the capacity and the reservation that the contents do not need.
    pub fn shrink(&mut self) {
        self.bytes.shrink_to(IDLE_CAPACITY_BYTES);
        self.reservation.shrink_to(self.bytes.len().saturating_sub(IDLE_CAPACITY_BYTES));
    }

    /// Returns the contents with their reservation, and leaves this buffer empty.
    pub fn take_contents(&mut self) -> OutputBuffer {
        let empty_buffer = OutputBuffer::new(self.reservation.get_quota());
        std::mem::replace(self, empty_buffer)
    }

    /// Copies `other` only if this buffer is not empty.
    pub fn append_buffer(&mut self, other: OutputBuffer) -> Result<(), BudgetError> {
        if self.bytes.is_empty() {
            *self = other;
            return Ok(());
        }
        self.reserve(other.len())?;
        self.bytes.extend_from_slice(&other);
        Ok(())
    }
}

impl Deref for OutputBuffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.bytes
    }
}

impl DerefMut for OutputBuffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}

impl AsRef<[u8]> for OutputBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
