//! Pictures of results, as SVG that needs no script, style sheet or font of its own.

mod curves;
mod heat;

use svg::Document;
use svg::node::element::{Rectangle, Text};

pub use self::curves::{Curve, Panel, curves};
pub use self::heat::{Cell, Map, Scale, heat_maps};
use crate::output::plain;

const INK: &str = "#222";
const FAINT: &str = "#666";
/// The room that a title and its second line take.
const HEAD: f64 = 64.0;

/// A white page with a title, and a line under that.
fn page(width: f64, height: f64, [title, details]: [&str; 2]) -> Document {
    Document::new()
        .set("width", width)
        .set("height", height)
        .set("viewBox", format!("0 0 {width} {height}"))
        .set("font-family", "sans-serif")
        .set("font-size", 12)
        .add(rectangle(0.0, 0.0, width, height, "white"))
        .add(
            text(&shorten(title, width / 11.0), 20.0, 28.0, "start")
                .set("font-size", 17)
                .set("font-weight", "bold"),
        )
        .add(text(&shorten(details, width / 7.0), 20.0, 48.0, "start").set("fill", FAINT))
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, fill: &str) -> Rectangle {
    let corner = Rectangle::new().set("x", tenths(x)).set("y", tenths(y));
    corner.set("width", tenths(width)).set("height", tenths(height)).set("fill", fill)
}

/// The content is escaped, so it stays text whatever it holds.
fn text(content: &str, x: f64, y: f64, anchor: &str) -> Text {
    let placed = Text::new(plain(content)).set("x", tenths(x)).set("y", tenths(y));
    placed.set("text-anchor", anchor).set("fill", INK)
}

fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

fn shorten(content: &str, room: f64) -> String {
    match content.char_indices().nth(room as usize) {
        Some((end, _)) => format!("{}…", &content[..end]),
        None => content.into(),
    }
}

/// Three digits at most, with a suffix for thousands or millions.
fn brief(value: f64) -> String {
    let (value, suffix) = match value {
        1e9.. => (value / 1e9, "G"),
        1e6.. => (value / 1e6, "M"),
        1e4.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 9.0) } else { 0.0 };
    let digits = format!("{value:.*}", decimals as usize);
    let digits = if digits.contains('.') { digits.trim_end_matches('0') } else { &digits };
    format!("{}{suffix}", digits.trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brief_figure_keeps_three_digits() {
        let figures = [0.0, 0.001, 0.1234, 100.0, 2500.0, 12_345.0, 2e7].map(brief);
        assert_eq!(figures, ["0", "0.001", "0.123", "100", "2500", "12.3k", "20M"]);
    }
}
