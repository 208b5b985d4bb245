//! Figures by message size, as lines on a logarithmic axis of sizes.

use svg::Node;
use svg::node::element::{Circle, Group, Line, Polyline, Title};

use super::{FAINT, HEAD, brief, page, rectangle, shorten, tenths, text};
use crate::output::{figure, plain};
use crate::size;

const WIDTH: f64 = 860.0;
const LEFT: f64 = 70.0;
const RIGHT: f64 = WIDTH - 40.0;
/// A panel's whole height, and where its plotted area lies in that.
const PANEL: f64 = 320.0;
const TOP: f64 = 36.0;
const BOTTOM: f64 = PANEL - 50.0;
/// Okabe and Ito's, which stay apart for the colour-blind.
const COLOURS: [&str; 3] = ["#0072b2", "#d55e00", "#009e73"];

pub struct Curve {
    pub name: String,
    pub points: Vec<(usize, f64)>,
}

pub struct Panel {
    /// What is shown, with its unit.
    pub title: String,
    pub logarithmic: bool,
    pub curves: Vec<Curve>,
}

pub fn curves(heading: [&str; 2], panels: &[Panel]) -> String {
    let mut page = page(WIDTH, HEAD + PANEL * panels.len() as f64, heading);
    for (index, panel) in panels.iter().enumerate() {
        let shift = format!("translate(0 {})", HEAD + PANEL * index as f64);
        page.append(draw(panel).set("transform", shift));
    }
    format!("{page}\n")
}

/// Round values that span these, from the lowest line of the grid to the highest.
fn ticks(values: &[f64], logarithmic: bool) -> Vec<f64> {
    let positive = || values.iter().copied().filter(|&value| value > 0.0);
    let most = positive().reduce(f64::max).unwrap_or(1.0);
    if logarithmic {
        let least = positive().fold(most, f64::min);
        let steps: &[f64] = if most / least < 100.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let all: Vec<_> = (-12..=15)
            .flat_map(|power| steps.iter().map(move |step| step * 10_f64.powi(power)))
            .collect();
        let first = all.iter().rposition(|&tick| tick < least).unwrap_or(0);
        let last = all.iter().position(|&tick| tick > most).unwrap_or(all.len() - 1);
        return all[first.min(all.len() - 2)..=last.max(1)].into();
    }
    let power = 10_f64.powf((most / 6.0).log10().floor());
    let step =
        [1.0, 2.0, 5.0].into_iter().find(|step| most <= 6.0 * step * power).unwrap_or(10.0) * power;
    (0..=(most / step).ceil() as u32).map(|index| f64::from(index) * step).collect()
}

fn draw(panel: &Panel) -> Group {
    let points = || panel.curves.iter().flat_map(|curve| curve.points.iter().copied());
    let mut sizes: Vec<_> = points().map(|(size, _)| size).collect();
    sizes.sort_unstable();
    sizes.dedup();
    // An empty message sits where half a byte would.
    let octave = |size: usize| (size as f64).max(0.5).log2();
    let (first, last) = (octave(*sizes.first().unwrap_or(&1)), octave(*sizes.last().unwrap_or(&1)));
    let x = |size| {
        let fraction = if last > first { (octave(size) - first) / (last - first) } else { 0.5 };
        tenths(LEFT + 10.0 + fraction * (RIGHT - LEFT - 20.0))
    };
    let ticks = ticks(&points().map(|(_, value)| value).collect::<Vec<_>>(), panel.logarithmic);
    let scale = |value: f64| if panel.logarithmic { value.max(ticks[0]).log10() } else { value };
    let (low, high) = (scale(ticks[0]), scale(ticks[ticks.len() - 1]));
    let y = |value| tenths(BOTTOM - (scale(value) - low) / (high - low) * (BOTTOM - TOP));
    let rule = |x1, y1, x2, y2| {
        Line::new().set("x1", x1).set("y1", y1).set("x2", x2).set("y2", y2).set("stroke", "#e2e2e2")
    };

    let mut group = Group::new()
        .add(text(&panel.title, LEFT, TOP - 14.0, "start").set("font-weight", "bold"))
        .add(
            text("message size", (LEFT + RIGHT) / 2.0, BOTTOM + 38.0, "middle").set("fill", FAINT),
        );
    for &tick in &ticks {
        group.append(rule(LEFT, y(tick), RIGHT, y(tick)));
        group.append(text(&brief(tick), LEFT - 8.0, y(tick) + 4.0, "end"));
    }
    let mut taken = f64::MIN;
    for &size in &sizes {
        if x(size) >= taken + 56.0 {
            taken = x(size);
            group.append(rule(taken, TOP, taken, BOTTOM));
            group.append(text(&size::show(size), taken, BOTTOM + 18.0, "middle"));
        }
    }
    let mut legend = RIGHT;
    for (curve, colour) in panel.curves.iter().zip(COLOURS).rev() {
        let path: Vec<_> =
            curve.points.iter().map(|&(size, value)| format!("{},{}", x(size), y(value))).collect();
        let line = Polyline::new().set("points", path.join(" ")).set("fill", "none");
        group.append(line.set("stroke", colour).set("stroke-width", 2));
        for &(size, value) in &curve.points {
            let tip = format!("{}, {}: {}", plain(&curve.name), size::show(size), figure(value));
            let dot = Circle::new().set("cx", x(size)).set("cy", y(value)).set("r", 3);
            group.append(dot.set("fill", colour).add(Title::new(tip)));
        }
        if panel.curves.len() > 1 {
            let name = shorten(&curve.name, 26.0);
            legend -= 7.2 * name.chars().count() as f64 + 30.0;
            group.append(rectangle(legend + 10.0, TOP - 20.0, 14.0, 4.0, colour));
            group.append(text(&name, legend + 29.0, TOP - 14.0, "start"));
        }
    }
    group
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grid_spans_every_value() {
        assert_eq!(ticks(&[3.0, 19_600.0], false), [0.0, 5e3, 1e4, 1.5e4, 2e4]);
        assert_eq!(ticks(&[3.0, 12.0], true), [2.0, 5.0, 10.0, 20.0]);
        for values in [&[][..], &[0.0], &[1.0], &[1e-30], &[1e30]] {
            assert!(ticks(values, true).len() > 1 && ticks(values, false).len() > 1, "{values:?}");
        }
    }
}
