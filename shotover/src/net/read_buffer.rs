//! The few buffers that all of a thread's sockets are read into, so that an idle socket holds no memory.
//!
//! Bytes are handled where they were read. Whoever needs them for a little longer can share the buffer, in place of a
//! copy, and the thread reads into another meanwhile.

use std::cell::RefCell;
use std::ops::{Deref, Range};
use std::sync::Arc;

pub(crate) const READ_BUFFER: usize = 256 << 10;
/// A few bytes keep a whole buffer alive, so no more than this many are shared at once.
const MAX_SHARED: usize = 3;

type Storage = Arc<Vec<u8>>;

struct Buffers {
    /// Those that no socket is using. Any that has another owner is shared.
    idle: Vec<Storage>,
    /// The one whose bytes are being handled, if it may be shared.
    on_offer: Option<Storage>,
}

thread_local! {
    static BUFFERS: RefCell<Buffers> = const { RefCell::new(Buffers { idle: Vec::new(), on_offer: None }) };
}

fn is_shared(storage: &Storage) -> bool {
    Arc::strong_count(storage) > 1
}

/// A buffer for one read.
pub(super) struct ReadBuffer(Option<Storage>);

impl ReadBuffer {
    #[inline]
    pub fn take() -> Self {
        let free = BUFFERS.with_borrow_mut(|Buffers { idle, .. }| {
            idle.iter().rposition(|it| !is_shared(it)).map(|index| idle.swap_remove(index))
        });
        Self(Some(free.unwrap_or_else(|| Arc::new(vec![0; READ_BUFFER]))))
    }

    #[inline]
    pub fn space(&mut self) -> &mut [u8] {
        self.0.as_mut().and_then(Arc::get_mut).expect("a buffer that was not shared has been taken")
    }

    /// Lends the first `length` bytes to `consume`, which may share any part of them.
    #[inline]
    pub fn lend<T>(&self, length: usize, consume: impl FnOnce(&[u8]) -> T) -> T {
        let storage = self.0.as_ref().expect("present until dropped");
        BUFFERS.with_borrow_mut(|Buffers { idle, on_offer }| {
            *on_offer = (idle.iter().filter(|it| is_shared(it)).count() < MAX_SHARED).then(|| storage.clone());
        });
        consume(&storage[..length])
    }
}

impl Drop for ReadBuffer {
    #[inline]
    fn drop(&mut self) {
        BUFFERS.with_borrow_mut(|buffers| {
            buffers.on_offer = None;
            buffers.idle.extend(self.0.take());
        });
    }
}

/// Bytes that stay where they were read.
pub(crate) struct SharedBytes {
    storage: Storage,
    range: Range<u32>,
}

impl SharedBytes {
    /// `None` unless `bytes` lie in what the thread has just read, and there is another buffer to read into.
    #[inline]
    pub fn of(bytes: &[u8]) -> Option<Self> {
        BUFFERS.with_borrow(|buffers| {
            let storage = buffers.on_offer.as_ref()?;
            let start = storage.element_offset(bytes.first()?)? as u32;
            Some(Self { storage: storage.clone(), range: start..start + bytes.len() as u32 })
        })
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.storage[self.range.start as usize..self.range.end as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_and_share(byte: u8) -> Option<SharedBytes> {
        let mut buffer = ReadBuffer::take();
        buffer.space()[..3].copy_from_slice(&[0, byte, byte]);
        buffer.lend(3, |bytes| SharedBytes::of(&bytes[1..]))
    }

    #[test]
    fn shared_bytes_outlast_later_reads_and_keep_only_a_few_buffers_alive() {
        let kept = Vec::from_iter((0..100).filter_map(read_and_share));
        assert_eq!(Vec::from_iter(kept.iter().map(|it| &it[..])), [[0; 2], [1; 2], [2; 2]]);
        drop(kept);
        assert!((0..100).all(|byte| read_and_share(byte).is_some_and(|it| *it == [byte; 2])));
        assert_eq!(BUFFERS.with_borrow(|buffers| buffers.idle.len()), MAX_SHARED + 1);
    }

    #[test]
    fn bytes_from_elsewhere_are_not_shared() {
        assert!(ReadBuffer::take().lend(3, |bytes| SharedBytes::of(&Vec::from(bytes))).is_none());
    }
}
