//! Run `hello` on one host, then `hello THAT_HOST` on another.
use verbline::Endpoint;

fn main() -> verbline::Result<()> {
    let tag = 7;
    if let Some(host) = std::env::args().nth(1) {
        let endpoint = Endpoint::open()?;
        let peer = endpoint.lookup(&host, 18515)?;
        endpoint.send(peer, tag, b"hello over RDMA")?;
        endpoint.close()
    } else {
        let endpoint = Endpoint::builder().port(18515).open()?;
        let mut buffer = [0; 64];
        let status = endpoint.recv(tag, &mut buffer)?;
        println!("{}", String::from_utf8_lossy(&buffer[..status.len]));
        endpoint.close()
    }
}
