//! Byte buffers that a thread reuses, so that a busy connection allocates nothing and an idle one holds nothing.

use std::cell::RefCell;

/// A released buffer is freed if a thread's spares would exceed this, or it is larger than `MAX_BYTES_PER_SPARE`.
const MAX_SPARE_BYTES: usize = 8 << 20;
const MAX_BYTES_PER_SPARE: usize = 1 << 20;

struct Spares {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

thread_local! {
    static SPARES: RefCell<Spares> = const { RefCell::new(Spares { buffers: Vec::new(), bytes: 0 }) };
}

/// A buffer that borrows its storage from the thread's spares while it is not empty.
#[derive(Debug, Default)]
pub(super) struct Buffer(Vec<u8>);

impl Buffer {
    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// Gives up the spare capacity, if that is most of the buffer.
    pub fn shrink(&mut self) {
        if self.0.len() < self.0.capacity() / 2 {
            let mut roomy = std::mem::replace(self, Self(self.0.clone()));
            roomy.release();
        }
    }

    #[inline]
    pub fn writable(&mut self) -> &mut Vec<u8> {
        if self.0.capacity() == 0 {
            self.take_spare();
        }
        &mut self.0
    }

    #[inline(never)]
    fn take_spare(&mut self) {
        SPARES.with_borrow_mut(|spares| {
            self.0 = spares.buffers.pop().unwrap_or_default();
            spares.bytes -= self.0.capacity();
        });
    }

    #[inline]
    pub fn release(&mut self) {
        let capacity = self.0.capacity();
        if capacity == 0 {
            return;
        }
        let mut buffer = std::mem::take(&mut self.0);
        SPARES.with_borrow_mut(|spares| {
            if capacity <= MAX_BYTES_PER_SPARE && spares.bytes + capacity <= MAX_SPARE_BYTES {
                buffer.clear();
                spares.bytes += capacity;
                spares.buffers.push(buffer);
            }
        });
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl std::ops::Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
