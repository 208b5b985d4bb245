//! A model has no clock. The pipe always wins, and patience lasts for one look.

pub struct Contests;

pub struct Way {
    pub is_piped: bool,
}

impl Contests {
    pub fn choose(&self, _: usize) -> Way {
        Way { is_piped: true }
    }

    pub fn record(&mut self, _: Way, _: usize) {}
}

pub fn comes_soon(mut has_come: impl FnMut() -> bool) -> bool {
    has_come()
}
