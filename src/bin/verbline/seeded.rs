//! Inputs for property tests: good ones with a little damage, the same on every run.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

pub fn config() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases: 2048, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// One of the documents as text, with some values or some bytes changed, or with its end cut off.
pub fn damaged(documents: Vec<Value>) -> impl Strategy<Value = Vec<u8>> {
    let document = || select(documents.clone());
    let text = || document().prop_map(|document| document.to_string().into_bytes());
    let values =
        (document(), vec((any::<Index>(), wild()), 1..3)).prop_map(|(mut document, changes)| {
            for (place, value) in changes {
                let pointer = place.get(&pointers(&document, String::new())).clone();
                *document.pointer_mut(&pointer).unwrap() = value;
            }
            document.to_string().into_bytes()
        });
    let bytes = (text(), any::<Index>(), any::<u8>()).prop_map(|(mut text, place, byte)| {
        *place.get_mut(&mut text) = byte;
        text
    });
    let cut = (text(), any::<Index>()).prop_map(|(text, end)| text[..end.index(text.len())].into());
    prop_oneof![8 => values, 1 => bytes, 1 => cut]
}

/// Mostly whole numbers at the edge of some range.
fn wild() -> impl Strategy<Value = Value> {
    let others = vec![json!(null), json!(true), json!("\u{1b}\n"), json!([]), json!({})];
    prop_oneof![
        2 => select(vec![0, 1, u64::MAX]).prop_map(Value::from),
        4 => (0..64_u32, 0..2_u64).prop_map(|(shift, more)| json!((1 << shift) + more)),
        1 => select(vec![-1.0, 0.5, 1e-300, f64::MAX]).prop_map(Value::from),
        1 => select(others),
    ]
}

/// The JSON pointers of a value and of all that it holds.
fn pointers(value: &Value, own: String) -> Vec<String> {
    let fields = value.as_object().into_iter().flatten().map(|(name, it)| (name.clone(), it));
    let items = value.as_array().into_iter().flatten().enumerate();
    let parts = fields.chain(items.map(|(index, it)| (index.to_string(), it)));
    let inner = parts.flat_map(|(name, part)| pointers(part, format!("{own}/{name}")));
    inner.chain([own.clone()]).collect()
}
