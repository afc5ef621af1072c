//! How much data of long messages is on its way here in frames. It decides only how data is copied, so it need not be exact.

use weft_backend::machine::outgrows_caches;

#[derive(Default)]
pub struct Inbound {
    left: usize,
    /// Its start would have left the caches before its end has come.
    pub outgrows_caches: bool,
}

impl Inbound {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.left == 0
    }

    pub fn add(&mut self, bytes: usize) {
        self.left += bytes;
        self.outgrows_caches |= outgrows_caches(self.left);
    }

    #[inline]
    pub fn count_off(&mut self, bytes: usize) {
        self.left = self.left.saturating_sub(bytes);
        self.outgrows_caches &= self.left > 0;
    }
}
