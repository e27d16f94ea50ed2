//! Notes that a worker keeps to itself, and hands to the collector once in each period.

use super::tally::{OwnCacheLine, PerThread};
use parking_lot::Mutex;
use std::cell::{RefCell, RefMut};
use thread_local::ThreadLocal;

/// Each thread has two `T`s, and fills one with no lock. They change places, so that both keep their storage.
#[derive(Default)]
pub(super) struct Notes<T: Send> {
    own: ThreadLocal<OwnCacheLine<RefCell<T>>>,
    handed: PerThread<Mutex<Handed<T>>>,
}

#[derive(Default)]
struct Handed<T> {
    notes: T,
    is_unread: bool,
}

impl<T: Default + Send> Notes<T> {
    pub fn own(&self) -> RefMut<'_, T> {
        self.own.get_or_default().0.borrow_mut()
    }

    /// Hands this thread's notes over. If its last are still unread, it goes on filling these.
    pub fn hand_over(&self) {
        let handed = &mut *self.handed.own().lock();
        if !std::mem::replace(&mut handed.is_unread, true) {
            std::mem::swap(&mut handed.notes, &mut self.own());
        }
    }

    /// Passes `read` the notes that each thread has handed over. It must leave them empty.
    pub fn collect(&self, mut read: impl FnMut(&mut T)) {
        for handed in self.handed.iter() {
            let handed = &mut *handed.lock();
            if std::mem::take(&mut handed.is_unread) {
                read(&mut handed.notes);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_note_is_read_once_however_handing_over_and_collecting_alternate() {
        let (notes, mut read) = (Notes::<Vec<u32>>::default(), Vec::new());
        for note in 0..1000 {
            notes.own().push(note);
            (0..fastrand::u8(..3)).for_each(|_| notes.hand_over());
            (0..fastrand::u8(..2)).for_each(|_| notes.collect(|it| read.append(it)));
        }
        for _ in 0..2 {
            notes.hand_over();
            notes.collect(|it| read.append(it));
        }
        assert!(read.into_iter().eq(0..1000));
    }

    #[test]
    fn a_thread_takes_notes_while_the_collector_reads_its_last() {
        let notes = Notes::<u32>::default();
        notes.hand_over();
        notes.collect(|_| *notes.own() += 1);
        assert_eq!(*notes.own(), 1);
    }
}
