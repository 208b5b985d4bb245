//! What `/proc` says of this process's mappings, and of who else may want to watch them.

use std::fs;
use std::io;
use std::ops::Range;

/// The private mappings that have no file, in the order of their addresses.
pub(super) struct Anonymous(pub Vec<Range<usize>>);

impl Anonymous {
    pub fn read() -> io::Result<Self> {
        // `/proc/self` is empty once the main thread has ended.
        let table = fs::read("/proc/thread-self/maps")?;
        Ok(Self(String::from_utf8_lossy(&table).lines().filter_map(anonymous).collect()))
    }

    /// The mappings that touch each other with no gap and together hold `pages`. Whatever one
    /// `mmap` gave lies within them, however `mprotect` or `madvise` have cut it up since.
    pub fn run_around(&self, pages: &Range<usize>) -> Option<&[Range<usize>]> {
        let mut runs = self.0.chunk_by(|lower, upper| lower.end == upper.start);
        runs.find(|run| run[0].start <= pages.start && pages.end <= run[run.len() - 1].end)
    }
}

fn anonymous(line: &str) -> Option<Range<usize>> {
    let mut fields = line.split_ascii_whitespace();
    let ((start, end), rights) = (fields.next()?.split_once('-')?, fields.next()?);
    let (inode, name) = (fields.nth(2)?, fields.next().unwrap_or_default());
    // Other names are the kernel's own pages, such as `[vdso]`.
    let is_ordinary = matches!(name, "" | "[heap]" | "[stack]") || name.starts_with("[anon:");
    let address = |text| usize::from_str_radix(text, 16).ok();
    (rights.ends_with('p') && inode == "0" && is_ordinary).then_some(address(start)?..address(end)?)
}

/// How many userfaultfds are open.
pub(super) fn userfaultfds() -> io::Result<usize> {
    let targets = fs::read_dir("/proc/thread-self/fd")?
        .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    Ok(targets.filter(|target| target.as_os_str() == "anon_inode:[userfaultfd]").count())
}
