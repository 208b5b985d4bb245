//! `fi_cntr(3)`.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use crate::boundary::{Result, given, only_flags};
use crate::engine::Engine;
use crate::objects::progress::Progress;
use crate::objects::{Object, base_ops, counter, header, table};
use crate::sys::*;

pub type Counter = counter::Counter<Engine>;

impl Counter {
    fn read(&self, tally: &Cell<u64>) -> Result<usize> {
        Ok(self.progress.poll(|| tally.get(), |_| false) as usize)
    }

    fn change(&self, tally: &Cell<u64>, change: impl FnOnce(u64) -> u64) -> Result {
        let _entered = self.progress.domain.enter();
        tally.set(change(tally.get()));
        self.progress.waits.wake();
        Ok(())
    }

    pub fn try_wait(&self) -> Result {
        let now = || (self.successes.get(), self.errors.get());
        self.progress.try_wait(|| self.tried.replace(now()) != now())
    }

    fn wait(&self, threshold: u64, timeout: c_int) -> Result {
        let errors = (self.progress.domain.enter(), self.errors.get()).1;
        let ready = || match self.successes.get() >= threshold {
            true => Some(Ok(())),
            false => (self.errors.get() != errors).then_some(Err(FI_EAVAIL as c_int)),
        };
        self.progress.wait(timeout, ready)?.unwrap_or(Err(FI_ETIMEDOUT))
    }
}

pub static BASE: fi_ops = fi_ops { control: Some(control), ..base_ops::<Counter>() };

static OPS: fi_ops_cntr = fi_ops_cntr {
    size: size_of::<fi_ops_cntr>(),
    read: Some(read),
    readerr: Some(read_errors),
    add: Some(add),
    set: Some(set),
    wait: Some(wait),
    adderr: Some(add_errors),
    seterr: Some(set_errors),
};

entry_points! {
    pub fn open(domain: *mut fid_domain, attr: *mut fi_cntr_attr, out: *mut *mut fid_cntr, context: *mut c_void) -> c_int {
        let attr = given(attr)?;
        only_flags(attr.flags, 0)?;
        if attr.events != FI_CNTR_EVENTS_COMP {
            return Err(FI_ENOSYS);
        }
        let progress = Progress::new(Object::share(domain), attr.wait_obj)?;
        let counter = Counter { successes: Cell::new(0), errors: Cell::new(0), tried: Cell::default(), progress };
        Object::publish(out, || Ok((fid_cntr { fid: header::<Counter>(&BASE, context), ops: table(&OPS) }, counter)))
    }

    fn control(handle: *mut fid, command: c_int, argument: *mut c_void) -> c_int {
        Object::<Counter>::at(handle).progress.waits.control(command, argument)
    }

    fn read(handle: *mut fid_cntr) -> u64 {
        let counter = Object::<Counter>::at(handle);
        counter.read(&counter.successes)
    }

    fn read_errors(handle: *mut fid_cntr) -> u64 {
        let counter = Object::<Counter>::at(handle);
        counter.read(&counter.errors)
    }

    fn add(handle: *mut fid_cntr, value: u64) -> c_int {
        let counter = Object::<Counter>::at(handle);
        counter.change(&counter.successes, |earlier| earlier.wrapping_add(value))
    }

    fn add_errors(handle: *mut fid_cntr, value: u64) -> c_int {
        let counter = Object::<Counter>::at(handle);
        counter.change(&counter.errors, |earlier| earlier.wrapping_add(value))
    }

    fn set(handle: *mut fid_cntr, value: u64) -> c_int {
        let counter = Object::<Counter>::at(handle);
        counter.change(&counter.successes, |_| value)
    }

    fn set_errors(handle: *mut fid_cntr, value: u64) -> c_int {
        let counter = Object::<Counter>::at(handle);
        counter.change(&counter.errors, |_| value)
    }

    fn wait(handle: *mut fid_cntr, threshold: u64, timeout: c_int) -> c_int {
        Object::<Counter>::at(handle).wait(threshold, timeout)
    }
}
