//! Two groups that started separately are introduced by a third endpoint, talk, and part.

use verbline::{Address, Endpoint, Error, Filter, Name, PeerError};

fn main() -> verbline::Result<()> {
    let broker = Endpoint::open()?;
    let solver = Endpoint::builder().name(Name::new(1, 0)).open()?;
    let viewer = Endpoint::builder().name(Name::new(2, 0)).open()?;

    // An address is a short byte string, which anyone may pass on.
    broker.send(broker.add_peer(&viewer.address())?, 0, &solver.address().to_bytes())?;
    let (_, bytes) = viewer.recv_vec(0)?;
    let to_solver = viewer.add_peer(&Address::from_bytes(&bytes)?)?;

    // The solver learns of the viewer from its message.
    viewer.send(to_solver, 1, b"ready")?;
    let to_viewer = solver.recv_vec(1)?.0.source;
    assert_eq!(solver.peer_address(to_viewer)?.name(), Name::new(2, 0));
    solver.send(to_viewer, 2, b"result")?;
    solver.remove_peer(to_viewer)?;

    // What was sent before the goodbye can still be received. After that, the viewer is told.
    let from_solver = Filter::any().source(to_solver);
    assert_eq!(viewer.recv_vec(from_solver)?.1, b"result");
    let error = viewer.recv_vec(from_solver).expect_err("the solver has left");
    assert!(matches!(error, Error::Peer { cause: PeerError::Closed, .. }));
    println!("{error}");
    Ok(())
}
