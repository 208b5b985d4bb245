//! Summaries of a few figures that one wild figure does not move.

/// The value at this fraction of the way from the least to the greatest. `None` if there is none.
pub fn quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let place = values.len().checked_sub(1)? as f64 * fraction;
    let (below, above) = (values[place.floor() as usize], values[place.ceil() as usize]);
    Some(below + (above - below) * place.fract())
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    quantile(values, 0.5)
}

/// The median distance from the median, as a percentage of it, scaled to equal the standard
/// deviation of a normal distribution. `None` for fewer than two values.
pub fn noise_percent(values: &[f64]) -> Option<f64> {
    let middle =
        median(values.iter().copied()).filter(|&middle| middle > 0.0 && values.len() > 1)?;
    Some(148.26 * median(values.iter().map(|value| (value - middle).abs()))? / middle)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wild_figure_moves_neither_the_median_nor_the_noise() {
        for last in [103.0, 1e9] {
            let values = [99.0, 100.0, 98.0, 101.0, last];
            assert_eq!(median(values), Some(100.0));
            assert!((noise_percent(&values).unwrap() - 1.4826).abs() < 1e-9);
        }
        assert_eq!(
            (quantile([1.0, 5.0], 0.75), median([]), noise_percent(&[1.0])),
            (Some(4.0), None, None)
        );
    }
}
