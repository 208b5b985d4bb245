//! The endpoint as an object: opening, binding, options, its name, and closing.

use std::ffi::{c_int, c_void};
use std::net::SocketAddr;
use std::sync::Arc;

use super::counter::{self, Counter};
use super::cq::{self, Cq};
use super::{COLLECTIVES, Ep, atomic, msg, rma, tagged, transfer};
use crate::boundary::{Result, copy_out, given, given_mut, list, nosys, only_flags};
use crate::engine::Engine;
use crate::failure::refuse;
use crate::objects::av::{self, Av};
use crate::objects::domain::Domain;
use crate::objects::{Object, base_ops, eq, header, table};
use crate::sys::*;
use crate::{info, places, program, settings};

impl Ep {
    fn new(
        domain: Arc<Object<Domain>>,
        caps: u64,
        tx_flags: u64,
        rx_flags: u64,
        place: SocketAddr,
    ) -> Result<Self> {
        only_flags(tx_flags, info::TX_FLAGS)?;
        only_flags(rx_flags, info::RX_FLAGS)?;
        let supervised = program::is_mpi();
        if supervised {
            log::info!("this is an MPI program, so a peer that lives has no deadline");
        }
        let core = Arc::new(settings::builder(supervised, place)?.open().map_err(refuse)?);
        if caps & (FI_REMOTE_READ | FI_REMOTE_WRITE) != 0 {
            domain.registry().add_endpoint(&core)?;
        }
        let name = places::encode(&core.address());
        let engine = Engine::new(core, domain.clone(), supervised, caps, tx_flags, rx_flags);
        Ok(Self { engine: engine.into(), domain, caps, name })
    }

    fn check_binding(&self, engine: &Engine, domain: &Arc<Object<Domain>>) -> Result {
        if engine.is_enabled() {
            return Err(FI_EOPBADSTATE as c_int);
        }
        Arc::ptr_eq(domain, &self.domain).then_some(()).ok_or(FI_EDOMAIN as c_int)
    }

    fn enable(&self, engine: &mut Engine) -> Result {
        if engine.is_enabled() {
            return Ok(());
        }
        engine.enable(self.caps)?;
        // SAFETY: the endpoint is in its `Arc`, and `close` takes it out of these lists first.
        engine.reports.each_source(|progress| unsafe { progress.add(&self.engine, &engine.core) });
        Ok(())
    }
}

static BASE: fi_ops =
    fi_ops { close: Some(close), bind: Some(bind), control: Some(control), ..base_ops::<Ep>() };

static OPS: fi_ops_ep = fi_ops_ep {
    size: size_of::<fi_ops_ep>(),
    cancel: Some(cancel),
    getopt: Some(get_option),
    setopt: Some(set_option),
    tx_ctx: Some(nosys::of5),
    rx_ctx: Some(nosys::of5),
    rx_size_left: Some(nosys::of1),
    tx_size_left: Some(nosys::of1),
};

static CONNECTIONS: fi_ops_cm = fi_ops_cm {
    size: size_of::<fi_ops_cm>(),
    setname: Some(nosys::of3),
    getname: Some(name),
    getpeer: Some(nosys::of3),
    connect: Some(nosys::of4),
    listen: Some(nosys::of1),
    accept: Some(nosys::of3),
    reject: Some(nosys::of4),
    shutdown: Some(nosys::of2),
    join: Some(nosys::of5),
};

/// The only option is the room below which a multi-receive buffer is released.
fn check_option(level: c_int, option: c_int) -> Result {
    let known = (level as u32, option as u32) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV);
    known.then_some(()).ok_or(FI_ENOPROTOOPT)
}

entry_points! {
    pub fn open(domain: *mut fid_domain, info: *mut fi_info, out: *mut *mut fid_ep, context: *mut c_void) -> c_int {
        let info = given(info)?;
        let attr = given(info.ep_attr)?;
        if attr.type_ != FI_EP_RDM || attr.tx_ctx_cnt.max(attr.rx_ctx_cnt) > 1 || info.caps & !info::CAPS != 0 {
            return Err(FI_EINVAL);
        }
        let place = places::source(info).ok_or(FI_EINVAL)?;
        let tx_flags = info.tx_attr.as_ref().map_or(0, |tx| tx.op_flags);
        let rx_flags = info.rx_attr.as_ref().map_or(0, |rx| rx.op_flags);
        let face = fid_ep {
            fid: header::<Ep>(&BASE, context),
            ops: table(&OPS),
            cm: table(&CONNECTIONS),
            msg: table(&msg::OPS),
            rma: table(&rma::OPS),
            tagged: table(&tagged::OPS),
            atomic: table(&atomic::OPS),
            collective: table(&COLLECTIVES),
        };
        Object::publish(out, || Ok((face, Ep::new(Object::share(domain), info::with_directions(info.caps), tx_flags, rx_flags, place)?)))
    }

    fn close(handle: *mut fid) -> c_int {
        let endpoint = Object::<Ep>::at(handle);
        endpoint.with(|engine| engine.reports.each_source(|progress| progress.remove(&endpoint.engine)));
        // Nothing else leads to it now, so the wait for its peers holds up no other thread.
        Object::<Ep>::take(handle)?.engine.into_inner().close()
    }

    fn bind(handle: *mut fid, other: *mut fid, flags: u64) -> c_int {
        let endpoint = Object::<Ep>::at(handle);
        endpoint.with(|engine| {
            if let Some(av) = Object::<Av>::recognise(other, &av::BASE) {
                endpoint.check_binding(engine, &av.domain)?;
                only_flags(flags, 0)?;
                engine.peers.bind(av)
            } else if let Some(cq) = Object::<Cq>::recognise(other, &cq::BASE) {
                endpoint.check_binding(engine, &cq.progress.domain)?;
                engine.reports.bind_queue(&cq, flags)
            } else if let Some(counter) = Object::<Counter>::recognise(other, &counter::BASE) {
                endpoint.check_binding(engine, &counter.progress.domain)?;
                engine.reports.bind_counter(&counter, flags)
            } else {
                Object::<eq::Eq>::recognise(other, &eq::BASE).map(drop).ok_or(FI_EINVAL)
            }
        })
    }

    fn control(handle: *mut fid, command: c_int, argument: *mut c_void) -> c_int {
        let endpoint = Object::<Ep>::at(handle);
        endpoint.with(|engine| match command as u32 {
            FI_ENABLE => endpoint.enable(engine),
            command @ (FI_GETOPSFLAG | FI_SETOPSFLAG) => {
                let flags = given_mut(argument.cast::<u64>())?;
                let (side, allowed) = match *flags & (FI_TRANSMIT | FI_RECV) {
                    FI_TRANSMIT => (&mut engine.reports.tx, info::TX_FLAGS | FI_TRANSMIT),
                    FI_RECV => (&mut engine.reports.rx, info::RX_FLAGS | FI_RECV),
                    _ => return Err(FI_EINVAL),
                };
                if command == FI_GETOPSFLAG {
                    *flags = side.default_flags;
                } else {
                    only_flags(*flags, allowed)?;
                    side.default_flags = *flags & !(FI_TRANSMIT | FI_RECV);
                }
                Ok(())
            }
            _ => Err(FI_ENOSYS),
        })
    }

    fn cancel(handle: *mut fid, context: *mut c_void) -> isize {
        // A receive that has ended is no error: the program finds its completion.
        transfer(handle.cast(), |engine| {
            engine.cancel(context);
            Ok(())
        })
    }

    fn get_option(handle: *mut fid, level: c_int, option: c_int, value: *mut c_void, len: *mut usize) -> c_int {
        check_option(level, option)?;
        let least = Object::<Ep>::at(handle).with(|engine| engine.untagged.least_room);
        copy_out(&least.to_ne_bytes(), value.cast(), len)?.then_some(()).ok_or(FI_ETOOSMALL as c_int)
    }

    fn set_option(handle: *mut fid, level: c_int, option: c_int, value: *const c_void, len: usize) -> c_int {
        check_option(level, option)?;
        let least = usize::from_ne_bytes(list(value.cast::<u8>(), len)?.try_into().map_err(|_| FI_EINVAL)?);
        Object::<Ep>::at(handle).with(|engine| engine.untagged.least_room = least);
        Ok(())
    }

    fn name(handle: *mut fid, name: *mut c_void, len: *mut usize) -> c_int {
        copy_out(&Object::<Ep>::at(handle).name, name.cast(), len)?.then_some(()).ok_or(FI_ETOOSMALL as c_int)
    }
}
