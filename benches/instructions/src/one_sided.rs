//! One page of a list, and a blocking access to one word of a mapped region.

use verbline::{Atomic, Endpoint, Paged, Permission};

use crate::{Outcome, SHM_ROUNDS, Settle, count_in, end_row};

const PAGES: usize = 256;

pub fn count_pages(ours: &Endpoint, theirs: &Endpoint, size: usize, settle: Settle) -> Outcome {
    let (peer, pool) = (ours.add_peer(&theirs.address())?, ours.pool(1, PAGES * size)?);
    let region = theirs.expose(PAGES * size, Permission::ReadWrite)?;
    let numbers: Vec<_> = (0..PAGES).map(|index| index * 37 % PAGES).collect();
    let key = region.key();
    let target = key.at(0).pages(size, &numbers);
    // The first maps the region and grows the tables.
    for (name, is_counted) in [("put", false), ("put", true), ("get", true)] {
        let run = |work: &mut dyn FnMut()| if is_counted { count_in(work) } else { work() };
        let mut pages = pool.take().map(|buffer| Paged::new(buffer, size, &*numbers));
        let (before, mut request) = (ours.counters().doorbells, None);
        run(&mut || {
            request = pages.take().map(|pages| match name {
                "put" => ours.iput(peer, target, pages),
                _ => ours.iget(peer, target, pages),
            })
        });
        let request = request.ok_or("the pool is empty")?;
        while !request.is_done() {
            settle();
            run(&mut || _ = ours.progress());
        }
        request.wait().0?;
        if is_counted {
            end_row(&format!("listed page {name}"), PAGES, ours.counters().doorbells - before);
        }
    }
    Ok(())
}

pub fn count_words(ours: &Endpoint, theirs: &Endpoint) -> Outcome {
    let (peer, region) =
        (ours.add_peer(&theirs.address())?, theirs.expose(8, Permission::ReadWrite)?);
    let (key, mut word) = (region.key(), [0; 8]);
    ours.put(peer, key.at(0), &word)?;
    count_in(&mut || (0..SHM_ROUNDS).for_each(|_| ours.put(peer, key.at(0), &word).unwrap()));
    end_row("alone blocking put", SHM_ROUNDS, 0);
    count_in(&mut || (0..SHM_ROUNDS).for_each(|_| ours.get(peer, key.at(0), &mut word).unwrap()));
    end_row("alone blocking get", SHM_ROUNDS, 0);
    let add = |_| _ = ours.atomic(peer, key.at(0), Atomic::FetchAdd(1)).unwrap();
    count_in(&mut || (0..SHM_ROUNDS).for_each(add));
    end_row("alone blocking atomic", SHM_ROUNDS, 0);
    Ok(())
}
