//! A figure for each pair of ranks, as a square of coloured cells.

use svg::Node;
use svg::node::element::{Group, Title};

use super::{FAINT, HEAD, INK, brief, page, rectangle, shorten, text};
use crate::output::{figure, plain};

/// The room for names at the left and below, and for the whole square.
const MARGIN: f64 = 150.0;
const SIDE: f64 = 440.0;
const TOP: f64 = 36.0;
const WIDTH: f64 = MARGIN + SIDE + 100.0;
/// From the least figure to the greatest.
const SHADES: Shades = [[247.0, 251.0, 255.0], [107.0, 174.0, 214.0], [8.0, 48.0, 107.0]];
/// From worse to better. Orange and blue stay apart for the colour-blind.
const DIVERGING: Shades = [[179.0, 88.0, 6.0], [250.0, 250.0, 250.0], [33.0, 102.0, 172.0]];
const ALARM: &str = "#d7191c";

type Shades = [[f64; 3]; 3];

/// What a map's figures are.
#[derive(Clone, Copy)]
pub enum Scale {
    Amount,
    /// Ratios of a later figure to an earlier, shown as percentages.
    Change {
        more_is_better: bool,
    },
}

pub struct Cell {
    pub from: usize,
    pub to: usize,
    /// `None` if the link failed.
    pub value: Option<f64>,
    pub is_marked: bool,
}

pub struct Map {
    /// What is shown, with its unit.
    pub title: String,
    pub scale: Scale,
    pub cells: Vec<Cell>,
}

pub fn heat_maps(heading: [&str; 2], names: &[String], maps: &[Map]) -> String {
    let mut page = page(WIDTH * maps.len() as f64, HEAD + TOP + SIDE + MARGIN - 20.0, heading);
    for (index, map) in maps.iter().enumerate() {
        let shift = format!("translate({} {})", WIDTH * index as f64 + MARGIN, HEAD + TOP);
        page.append(draw(names, map).set("transform", shift));
    }
    format!("{page}\n")
}

fn shade(shades: &Shades, fraction: f64) -> String {
    let place = fraction.clamp(0.0, 1.0) * 2.0;
    let (from, to) = (shades[place.floor() as usize], shades[place.ceil() as usize]);
    let mix = |index: usize| (from[index] + (to[index] - from[index]) * place.fract()) as u8;
    format!("#{:02x}{:02x}{:02x}", mix(0), mix(1), mix(2))
}

fn draw(names: &[String], map: &Map) -> Group {
    let pitch = SIDE / names.len() as f64;
    let values = || map.cells.iter().filter_map(|cell| cell.value).filter(|&value| value > 0.0);
    let most = values().reduce(f64::max).unwrap_or(1.0);
    let least = values().fold(most, f64::min);
    // From zero, so that noise does not look like a fault. Shared memory beside a network needs logarithms.
    let is_wide = most > 10.0 * least;
    // From a half to double, whatever the changes are, for the same reason.
    let fraction = |value: f64| match map.scale {
        Scale::Change { .. } => 0.5 + value.log2() / 2.0,
        Scale::Amount if is_wide => (value / least).ln() / (most / least).ln(),
        Scale::Amount => value / most,
    };
    let value_at = |part: f64| match map.scale {
        Scale::Change { .. } => (2.0 * part - 1.0).exp2(),
        Scale::Amount if is_wide => least * (most / least).powf(part),
        Scale::Amount => most * part,
    };
    let colour = |part: f64| match map.scale {
        Scale::Change { more_is_better } => {
            shade(&DIVERGING, if more_is_better { part } else { 1.0 - part })
        }
        Scale::Amount => shade(&SHADES, part),
    };
    let is_dark = |part: f64| match map.scale {
        Scale::Change { .. } => (part - 0.5).abs() > 0.35,
        Scale::Amount => part > 0.6,
    };
    let show = |value: f64, amount: fn(f64) -> String| match map.scale {
        Scale::Change { .. } if value >= 10.0 => format!("×{}", brief(value)),
        Scale::Change { .. } => format!("{:+}%", (100.0 * (value - 1.0)).round() as i64),
        Scale::Amount => amount(value),
    };

    let mut group = Group::new()
        .add(text(&map.title, 0.0, -14.0, "start").set("font-weight", "bold"))
        .add(text("from (rows) to (columns)", SIDE, -14.0, "end").set("fill", FAINT))
        .add(rectangle(0.0, 0.0, SIDE, SIDE, "#ddd"));
    for (rank, name) in names.iter().enumerate().step_by((14.0 / pitch).ceil() as usize) {
        let (name, middle) = (shorten(name, 18.0), (rank as f64 + 0.5) * pitch);
        group.append(text(&name, -8.0, middle + 4.0, "end"));
        let turn = format!("translate({middle:.1} {}) rotate(-45)", SIDE + 14.0);
        group.append(text(&name, 0.0, 0.0, "end").set("transform", turn));
    }
    let mut marks = Group::new();
    for cell in &map.cells {
        let (x, y) = (cell.to as f64 * pitch, cell.from as f64 * pitch);
        let fill = cell.value.map_or(ALARM.into(), |value| colour(fraction(value)));
        let shown = cell.value.map_or("failed".into(), |value| show(value, figure));
        let tip = plain(&format!("{} to {}: {shown}", names[cell.from], names[cell.to]));
        group.append(rectangle(x, y, pitch, pitch, &fill).add(Title::new(tip)));
        if pitch >= 40.0 {
            let ink =
                if cell.value.is_none_or(|value| is_dark(fraction(value))) { "white" } else { INK };
            let shown = cell.value.map_or(shown, |value| show(value, brief));
            group.append(
                text(&shown, x + pitch / 2.0, y + pitch / 2.0 + 4.0, "middle").set("fill", ink),
            );
        }
        if cell.is_marked {
            marks.append(rectangle(x, y, pitch, pitch, "none"));
        }
    }
    group.append(marks.set("stroke", ALARM).set("stroke-width", (pitch / 4.0).clamp(1.0, 3.0)));
    for step in 0..44 {
        let part = f64::from(step) / 44.0;
        group.append(rectangle(SIDE + 16.0, SIDE * (1.0 - part) - 10.0, 14.0, 10.0, &colour(part)));
    }
    for part in [0.0, 0.25, 0.5, 0.75, 1.0] {
        group.append(text(
            &show(value_at(part), brief),
            SIDE + 36.0,
            SIDE * (1.0 - part) + 4.0,
            "start",
        ));
    }
    group
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_name_stays_text() {
        let names = ["0 <b>&\u{7}".into(), "1 ]]></svg>".into()];
        let cells = vec![Cell { from: 0, to: 1, value: Some(1.0), is_marked: true }];
        let picture = heat_maps(
            ["", ""],
            &names,
            &[Map { title: String::new(), scale: Scale::Amount, cells }],
        );
        assert!(picture.contains("0 &lt;b&gt;&amp;  to 1 ]]&gt;&lt;/svg&gt;: 1.00"), "{picture}");
        assert!(!picture.contains("<b>") && picture.matches("</svg>").count() == 1);
    }
}
