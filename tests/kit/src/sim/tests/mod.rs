//! Shows that each of the simulator's checks fires, and that it reorders what it claims to.

use std::collections::BTreeSet;

use nix::errno::Errno;
use verbline::Atomic;
use verbline::testing::internals::Span;
use verbline::testing::internals::device::adapter::{
    Access, Adapter, CmEvent, Completion, CqId, QueueSizes, Region, Segment, Verb, WindowId,
    WindowKind, Work, next_key,
};
use verbline::testing::internals::device::{LinkId, Loss};

use super::{Host, Port, Profile, SharedFabric, SimAdapter, Stepped};

mod checks;
mod one_sided;

const SIZES: QueueSizes = QueueSizes { sends: 4, receives: 8, inline: 64 };
const READS: u8 = 2;
const SHARED: Access = Access::Shared { write: true, atomic: true };

/// An adapter with a completion queue and some registered memory, all of it on loan.
struct Side {
    adapter: SimAdapter,
    host: Host,
    cq: CqId,
    link: LinkId,
    span: Span,
    region: Region,
    bytes: Vec<u8>,
}

impl Side {
    fn new(fabric: &SharedFabric, profile: Profile) -> Self {
        let host = fabric.lock().add_host(profile, &[Port::on(0)]);
        let mut adapter = SimAdapter::new(fabric, host, "").unwrap();
        adapter.open(0).unwrap();
        let cq = adapter.create_cq(0, 6).unwrap();
        let mut bytes = vec![0; 32 << 10];
        let span = Span::new(bytes.as_mut_ptr(), bytes.len());
        adapter.on_loan(span, true);
        // SAFETY: the side owns the bytes.
        let region = unsafe { adapter.register(0, span, Access::Bindable) }.unwrap();
        Self { adapter, host, cq, link: LinkId::default(), span, region, bytes }
    }

    fn register(&mut self, access: Access) -> Result<Region, Errno> {
        // SAFETY: the side owns the bytes.
        unsafe { self.adapter.register(0, self.span, access) }
    }

    fn segment(&self, len: usize) -> Segment {
        Segment { span: Span { len, ..self.span }, local_key: self.region.local_key }
    }

    fn post(&mut self, verb: Verb, signalled: bool) {
        // SAFETY: the side owns the bytes, and the fabric moves only while the side lives.
        unsafe { self.adapter.post(self.link, &[Work { id: 1, signalled, verb }]) }.unwrap();
    }

    fn send(&mut self, signalled: bool) {
        self.post(Verb::Send { from: self.segment(8), inline: false }, signalled);
    }

    fn read(&mut self, from: Span, key: u32) {
        self.post(
            Verb::Read { into: self.segment(from.len), address: from.start as u64, key },
            true,
        );
    }

    fn write(&mut self, to: Span, key: u32) {
        let (from, address) = (self.segment(to.len), to.start as u64);
        self.post(Verb::Write { from, inline: false, address, key }, true);
    }

    /// The address of the first aligned word.
    fn word(&self) -> u64 {
        self.span.start.next_multiple_of(8) as u64
    }

    /// Adds 5.
    fn add(&mut self, address: u64, key: u32) {
        let atomic = Atomic::FetchAdd(5);
        self.post(Verb::Atomic { into: self.segment(8), address, key, atomic }, true);
    }

    fn post_receives(&mut self, count: usize) {
        let receives = vec![(2, self.segment(64)); count];
        // SAFETY: the side owns the bytes, and the fabric moves only while the side lives.
        unsafe { self.adapter.post_receives(self.link, &receives) }.unwrap();
    }

    /// Posts a bind over the first 100 bytes.
    fn bind(&mut self, kind: WindowKind) -> (WindowId, u32) {
        let (window, key) = self.adapter.create_window(0, kind).unwrap();
        let (region, span, key) = (self.region.id, self.span.first(100), next_key(key));
        self.post(Verb::Bind { window, region, span, key, write: false }, true);
        (window, key)
    }

    fn invalidate(&mut self, (window, key): (WindowId, u32)) {
        self.post(Verb::Invalidate { window, region: self.region.id, key }, true);
    }

    fn poll(&mut self) -> Vec<Completion> {
        let mut completions = Vec::new();
        self.adapter.poll(self.cq, &mut completions);
        completions
    }

    fn release(&mut self) {
        self.adapter.destroy_link(self.link);
        self.adapter.deregister(self.region.id);
        self.adapter.destroy_cq(self.cq);
    }
}

/// `a` connects to `b`.
struct Pair {
    fabric: SharedFabric,
    a: Side,
    b: Side,
    address: std::net::SocketAddr,
}

impl Pair {
    fn new(profile: Profile) -> Self {
        let mut pair = Self::accepted(profile, 1);
        assert!(matches!(pair.b_event(), CmEvent::Established { .. }));
        pair
    }

    /// Stops once the connector may send.
    fn accepted(profile: Profile, seed: u64) -> Self {
        let fabric = SharedFabric::new(seed);
        let (a, mut b) = (Side::new(&fabric, profile), Side::new(&fabric, profile));
        let ip = b.host.addresses(0)[0];
        let address = (ip, b.adapter.listen((ip, 0).into()).unwrap()).into();
        let mut pair = Self { fabric, a, b, address };
        pair.connect();
        pair
    }

    fn request(&mut self) {
        self.a.link = self.a.adapter.resolve(self.address, None).unwrap();
        assert!(matches!(self.a_event(), CmEvent::Resolved { .. }));
        self.a.adapter.create_queue_pair(self.a.link, self.a.cq, SIZES).unwrap();
        self.a.adapter.connect(self.a.link, &[1; 56], READS).unwrap();
    }

    fn connect(&mut self) {
        self.request();
        let CmEvent::Request { link, .. } = self.b_event() else { panic!("no request") };
        self.b.link = link;
        self.b.adapter.create_queue_pair(link, self.b.cq, SIZES).unwrap();
        self.b.adapter.accept(link, &[2; 56], READS).unwrap();
        assert!(matches!(self.a_event(), CmEvent::Established { private_data: [2, ..], .. }));
    }

    fn step(&self) -> bool {
        self.fabric.lock().step(None) != Stepped::Nothing
    }

    fn run(&self) {
        while self.step() {}
    }

    fn a_event(&mut self) -> CmEvent {
        self.run();
        self.a.adapter.next_event().expect("an event")
    }

    fn b_event(&mut self) -> CmEvent {
        self.run();
        self.b.adapter.next_event().expect("an event")
    }

    /// Opens `b`'s first 100 bytes, and lets `b` see the bind complete.
    fn expose(&mut self, kind: WindowKind) -> (WindowId, u32) {
        let bound = self.b.bind(kind);
        self.run();
        assert!(self.b.poll()[0].outcome.is_ok());
        bound
    }

    fn release(mut self) {
        self.a.release();
        self.b.release();
    }
}

#[test]
fn a_whole_transfer_by_the_rules_passes() {
    for kind in [WindowKind::Type1, WindowKind::Type2] {
        let mut pair = Pair::new(Profile::Mlx5);
        pair.b.bytes[..101].fill(7);
        let bound = pair.expose(kind);
        pair.a.read(pair.b.span.first(100), bound.1);
        pair.run();
        assert!(pair.a.poll()[0].outcome.is_ok());
        assert_eq!(pair.a.bytes[99..101], [7, 0]);
        pair.b.invalidate(bound);
        pair.run();
        pair.b.poll();
        pair.b.adapter.on_loan(pair.b.span, false);
        pair.b.adapter.destroy_window(bound.0);
        pair.release();
    }
}

#[test]
fn only_an_inline_send_is_copied_at_the_post() {
    for (inline, arrives) in [(true, 1), (false, 2)] {
        let mut pair = Pair::new(Profile::Mlx5);
        pair.b.post_receives(1);
        pair.a.bytes[0] = 1;
        pair.a.post(Verb::Send { from: pair.a.segment(8), inline }, true);
        pair.a.bytes[0] = 2;
        pair.run();
        assert_eq!((pair.b.poll()[0].outcome, pair.b.bytes[0]), (Ok(8), arrives));
        pair.release();
    }
}

#[test]
fn a_halt_flushes_all_work_and_the_completions_outlive_the_link() {
    let mut pair = Pair::new(Profile::Mlx5);
    pair.a.post_receives(2);
    pair.a.send(false);
    pair.a.adapter.halt(pair.a.link);
    pair.a.send(false);
    pair.a.adapter.destroy_link(pair.a.link);
    assert_eq!(pair.a.poll().iter().filter(|done| done.outcome.is_err()).count(), 4);
    assert!(matches!(pair.b_event(), CmEvent::Lost { loss: Loss::Disconnected, .. }));
    assert!(pair.b.poll().is_empty());
    pair.a.link = pair.a.adapter.loopback(0, pair.a.cq, SIZES).unwrap();
    pair.release();
}

#[test]
fn a_bind_on_a_loopback_link_completes_while_the_clock_stands_still() {
    for (profile, works) in [(Profile::Mlx5, true), (Profile::UnbindableWindows, false)] {
        let mut side = Side::new(&SharedFabric::new(1), profile);
        side.link = side.adapter.loopback(0, side.cq, SIZES).unwrap();
        let (window, _) = side.bind(WindowKind::Type2);
        assert_eq!(side.poll()[0].outcome.is_ok(), works);
        side.adapter.destroy_window(window);
        side.release();
    }
}

#[test]
fn a_partition_fails_a_send_after_its_retries() {
    let mut pair = Pair::new(Profile::Mlx5);
    pair.fabric.lock().set_partition(pair.a.host, pair.b.host, true);
    pair.a.send(false);
    pair.run();
    assert_eq!(pair.a.poll()[0].outcome, Err("transport retry counter exceeded"));
    pair.release();
}

#[test]
fn a_request_past_the_backlog_is_refused() {
    let mut pair = Pair::new(Profile::Mlx5);
    pair.fabric.lock().machine(pair.b.host).backlog = 0;
    pair.a.adapter.destroy_link(pair.a.link);
    pair.request();
    assert!(matches!(pair.a_event(), CmEvent::Lost { loss: Loss::Refused, .. }));
    pair.release();
}

#[test]
fn registration_meets_the_limit_read_only_memory_and_injected_failure() {
    let mut pair = Pair::new(Profile::Mlx5);
    pair.fabric.lock().read_only.push(pair.a.span.first(1));
    assert_eq!(pair.a.register(Access::Bindable).unwrap_err(), Errno::EFAULT);
    pair.fabric.lock().machine(pair.a.host).locked_memory_limit = Some(64 << 10);
    pair.fabric.lock().machine(pair.a.host).calls_until_failure = Some(1);
    let region = pair.a.register(Access::RemoteRead).unwrap();
    assert_eq!(pair.a.register(Access::RemoteRead).unwrap_err(), Errno::EIO);
    assert_eq!(pair.a.register(Access::RemoteRead).unwrap_err(), Errno::ENOMEM);
    pair.a.adapter.deregister(region.id);
    pair.release();
}

#[test]
fn a_receive_may_complete_before_or_after_established() {
    let established_first = |seed| {
        let mut pair = Pair::accepted(Profile::Mlx5, seed);
        pair.b.post_receives(1);
        pair.a.send(true);
        while pair.b.poll().is_empty() {
            assert!(pair.step());
        }
        let established = pair.b.adapter.next_event().is_some();
        pair.release();
        established
    };
    assert_eq!((0..500).map(established_first).collect::<BTreeSet<_>>().len(), 2);
}

#[test]
fn a_send_may_arrive_before_or_after_the_data_of_an_earlier_read() {
    let read_first = |seed| {
        let mut pair = Pair::accepted(Profile::Mlx5, seed);
        pair.b.bytes[99] = 7;
        let (window, key) = pair.expose(WindowKind::Type2);
        pair.b.post_receives(1);
        pair.a.read(pair.b.span.first(100), key);
        pair.a.send(true);
        while pair.b.poll().is_empty() {
            assert!(pair.step());
        }
        let arrived = pair.a.bytes[99] == 7;
        pair.b.adapter.destroy_window(window);
        pair.release();
        arrived
    };
    assert_eq!((0..200).map(read_first).collect::<BTreeSet<_>>().len(), 2);
}
