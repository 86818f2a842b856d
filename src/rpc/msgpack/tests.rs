use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::limits::{MAX_DEPTH, MAX_VALUES};
use super::*;

/// One value of `input`, and how much is left.
fn read(mut input: &[u8], max_bytes: usize) -> (Result<Message, RpcError>, usize) {
    let message = Message::read(max_bytes, &mut |bytes, count| {
        bytes.extend(input.split_off(..count).ok_or(RpcError::TimedOut)?);
        Ok(())
    });
    (message, input.len())
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Mixed {
    list: Vec<String>,
    map: BTreeMap<String, Option<String>>,
    text: String,
    number: i32,
    flag: bool,
    bytes: Bytes,
    time: GoTime,
    maybe: Option<Box<Mixed>>,
    later: Message,
}

#[test]
fn nil_is_the_empty_value_of_any_type() {
    let keys = ["list", "map", "text", "number", "flag", "bytes", "time", "maybe", "later", "x"];
    let nils = Message::encode(&BTreeMap::from(keys.map(|key| (key, ())))).unwrap();
    assert_eq!(nils.decode(), Ok(Mixed::default()));
    assert_eq!(Message::default().decode(), Ok(Mixed::default()));

    let value = json!({"map": {"gone": null}, "later": {"a": [1, -200]}, "number": -7});
    let mixed: Mixed = Message::encode(&value).unwrap().decode().unwrap();
    assert_eq!((mixed.map.get("gone"), mixed.number), (Some(&None), -7));
    assert_eq!(mixed.later.decode(), Ok(json!({"a": [1, -200]})));
}

#[test]
fn a_string_need_not_be_text() {
    let message = Message(vec![0xa2, b'a', 0xff]);
    assert_eq!(message.decode(), Ok(Bytes(vec![b'a', 0xff])));
    assert_eq!(message.decode(), Ok(json!("a\u{fffd}")));
}

#[test]
fn a_time_has_gos_binary_form() {
    // time.Unix(1, 2).UTC().MarshalBinary()
    let go = [1, 0, 0, 0, 0x0e, 0x77, 0x91, 0xf7, 0x01, 0, 0, 0, 2, 0xff, 0xff];
    let time = GoTime::from(UNIX_EPOCH + Duration::new(1, 2));
    assert_eq!(Message([&[0xaf], &go[..]].concat()).decode(), Ok(time));
    assert_eq!(Message::encode(&time).unwrap().decode(), Ok(Bytes(go.into())));
    assert_eq!(Message::encode(&GoTime(None)).unwrap().decode(), Ok(GoTime(None)));
}

#[test]
fn a_value_over_a_limit_is_refused_before_it_is_read() {
    let refusal = |input: &[u8]| read(input, 1 << 20).0.unwrap_err().to_string();
    assert!(refusal(&[0xdb, 0, 0x10, 0, 0]).contains("1048576 bytes"));
    assert!(refusal(&[0xdf, 0xff, 0xff, 0xff, 0xff]).contains(&format!("{MAX_VALUES} values")));
    let nested = |depth| [vec![0x91; depth], vec![0xc0]].concat();
    assert!(refusal(&nested(MAX_DEPTH + 1)).contains("levels"));
    assert!(read(&nested(MAX_DEPTH), 1 << 20).0.unwrap().decode::<Value>().is_ok());
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (any::<i64>(), 0..64).prop_map(|(number, shift)| Value::from(number >> shift)),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        ".{0,300}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 40, 20, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..20).prop_map(Value::from),
            prop::collection::btree_map("[a-z]{0,3}", inner, 0..20).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn what_another_encoder_writes_is_read_whole_and_no_further(value in any_json()) {
        let bytes = [rmp_serde::to_vec(&value).unwrap(), vec![1, 2]].concat();
        let (message, left) = read(&bytes, 1 << 20);
        prop_assert_eq!((message.unwrap().decode(), left), (Ok(value), 2));
    }

    #[test]
    fn no_bytes_cause_a_panic(bytes in prop::collection::vec(any::<u8>(), 0..200)) {
        for start in 0..bytes.len() {
            if let (Ok(message), left) = read(&bytes[start..], 100) {
                prop_assert_eq!(message.as_bytes(), &bytes[start..bytes.len() - left]);
                prop_assert!(message.decode::<Ignored>().is_ok());
                let _ = (message.decode::<Value>(), message.decode::<Mixed>());
            }
        }
    }
}
