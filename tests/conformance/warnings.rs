//! What the library warns of, in a rule that has its process to itself.

use std::sync::Mutex;

use log::{LevelFilter, Log, Metadata, Record};

pub struct Warnings(Mutex<Vec<String>>);

impl Warnings {
    pub fn collect() -> &'static Self {
        static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
        log::set_logger(&WARNINGS).ok().unwrap();
        log::set_max_level(LevelFilter::Warn);
        &WARNINGS
    }

    pub fn so_far(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

impl Log for Warnings {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}
