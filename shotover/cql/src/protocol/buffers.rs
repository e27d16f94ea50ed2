//! Byte buffers that a thread reuses, so that a busy connection allocates nothing and an idle one holds nothing.

use std::cell::RefCell;

/// A released buffer is freed if a thread's spares would exceed this, or it is larger than `MAX_BYTES_PER_SPARE`.
const MAX_SPARE_BYTES: usize = 8 << 20;
const MAX_BYTES_PER_SPARE: usize = 1 << 20;
const SMALL: usize = 1 << 10;

/// Small and large storage is kept apart. Otherwise one busy connection would in turn enlarge that of many quiet ones.
struct Spares {
    small: Vec<Vec<u8>>,
    large: Vec<Vec<u8>>,
    bytes: usize,
}

thread_local! {
    static SPARES: RefCell<Spares> = const { RefCell::new(Spares { small: Vec::new(), large: Vec::new(), bytes: 0 }) };
}

/// A buffer that borrows its storage from the thread's spares while it is not empty.
#[derive(Debug, Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    has_been_large: bool,
}

impl Buffer {
    #[inline]
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Gives up the spare capacity, if that is most of the buffer.
    pub fn shrink(&mut self) {
        if self.len() < self.capacity() / 2 {
            let tight = self.bytes.clone();
            self.release();
            self.bytes = tight;
        }
    }

    /// Moves the bytes out, and leaves an empty buffer for more of the kind.
    pub fn take(&mut self) -> Self {
        self.has_been_large |= self.len() > SMALL;
        std::mem::take(&mut self.bytes).into()
    }

    #[inline]
    pub fn writable(&mut self) -> &mut Vec<u8> {
        if self.capacity() == 0 {
            self.take_spare();
        }
        &mut self.bytes
    }

    #[inline(never)]
    fn take_spare(&mut self) {
        SPARES.with_borrow_mut(|Spares { small, large, bytes }| {
            let (first, second) = if self.has_been_large { (large, small) } else { (small, large) };
            self.bytes = first.pop().or_else(|| second.pop()).unwrap_or_default();
            *bytes -= self.capacity();
        });
    }

    #[inline]
    pub fn release(&mut self) {
        if self.capacity() > 0 {
            self.take().keep_as_spare();
        }
    }

    fn keep_as_spare(mut self) {
        let capacity = self.capacity();
        SPARES.with_borrow_mut(|Spares { small, large, bytes }| {
            if capacity <= MAX_BYTES_PER_SPARE && *bytes + capacity <= MAX_SPARE_BYTES {
                self.bytes.clear();
                *bytes += capacity;
                if capacity > 2 * SMALL { large } else { small }.push(self.bytes);
            }
        });
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, has_been_large: false }
    }
}

impl std::ops::Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_connection_does_not_enlarge_the_buffers_of_quiet_ones() {
        let (mut busy, mut quiet) = (Buffer::default(), [(); 100].map(|()| Buffer::default()));
        for _ in 0..200 {
            busy.writable().resize(64 << 10, 0);
            busy.release();
            quiet.iter_mut().for_each(|buffer| buffer.writable().resize(100, 0));
            quiet.rotate_left(7);
            quiet.iter_mut().for_each(Buffer::release);
        }
        assert_eq!(SPARES.with_borrow(|spares| spares.large.len()), 1);
    }
}
