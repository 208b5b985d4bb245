//! A frame is whole when it is read, and is not written over until then.

use loom::thread;

use super::ring::{INLINE_SIZE, Inbound, MAX_LIMIT, Outbound};
use super::ring_pair;
use crate::check;
use crate::device::LOCAL_FRAME_SIZE;

const LONG: usize = INLINE_SIZE + 1;

struct End(Outbound, Inbound);

impl End {
    fn pair() -> [Self; 2] {
        ring_pair().map(|(outbound, inbound)| Self(outbound, inbound))
    }

    fn send(&mut self, frame: &[u8]) {
        assert!(self.0.send(frame.len(), &self.1, |room| room.copy_from_slice(frame)).is_ok());
    }

    /// The general way, which builds even a short frame in a buffer.
    fn publish(&mut self, frame: &[u8]) {
        let room = self.0.open(&self.1).ok().expect("a buffer is free");
        // SAFETY: an open frame has room for any of the models' frames.
        unsafe { room.copy_from(frame.as_ptr(), frame.len()) };
        self.0.publish(frame.len());
    }

    fn take(&mut self) -> Option<Vec<u8>> {
        let (stamp, mut frame) = (self.1.peek()?, vec![0; LOCAL_FRAME_SIZE]);
        // SAFETY: it has room for a frame.
        let len = unsafe { self.1.take(stamp, frame.as_mut_ptr(), &self.0) };
        frame.truncate(len.ok().expect("the stamp is sound"));
        Some(frame)
    }
}

#[test]
fn frames_come_whole_and_in_order() {
    for send in [End::send, End::publish] {
        check(move || {
            let frames = [vec![1; 8], vec![2; LONG], vec![3; INLINE_SIZE]];
            let ([mut sender, mut receiver], sent) = (End::pair(), frames.clone());
            let sender = thread::spawn(move || {
                sent.iter().for_each(|frame| send(&mut sender, frame));
                sender
            });
            let mut taken: Vec<_> = frames.iter().filter_map(|_| receiver.take()).collect();
            assert!(receiver.1.check().is_ok());
            let _sender = sender.join().unwrap();
            taken.extend(std::iter::from_fn(|| receiver.take()));
            assert_eq!(taken, frames);
        });
    }
}

#[test]
fn a_buffer_is_used_again_only_once_its_frame_is_taken() {
    check(|| {
        let [mut sender, mut receiver] = End::pair();
        // From the fifth on, the sender looks for buffers that have come free.
        (1..=4).for_each(|number| sender.send(&[number; LONG]));
        let receiver = thread::spawn(move || {
            (1..=2).for_each(|number| assert_eq!(receiver.take().unwrap(), [number; LONG]));
            receiver
        });
        (5..=6).for_each(|number| sender.send(&[number; LONG]));
        let mut receiver = receiver.join().unwrap();
        (3..=6).for_each(|number| assert_eq!(receiver.take().unwrap(), [number; LONG]));
    });
}

#[test]
fn a_credit_frees_a_cell_for_the_next_lap() {
    check(|| {
        let [mut sender, mut receiver] = End::pair();
        (0..MAX_LIMIT).for_each(|number| sender.send(&[number as u8]));
        let receiver = thread::spawn(move || {
            (0..2).for_each(|number| assert_eq!(receiver.take().unwrap(), [number]));
            receiver.send(b"two credits");
            receiver
        });
        if sender.take().is_some() {
            // The second of these lies in the first frame's cell.
            (0..2).for_each(|_| sender.send(&[u8::MAX]));
        }
        receiver.join().unwrap();
    });
}
