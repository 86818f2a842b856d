//! Reads msgpack without the crate that hostler writes it with.

use serde_json::Value;

/// The value in `bytes`, or null for no bytes. Panics on a type that config never holds.
pub fn decode(mut bytes: &[u8]) -> Value {
    if bytes.is_empty() {
        return Value::Null;
    }
    let decoded = value(&mut bytes);
    assert!(bytes.is_empty(), "bytes follow {decoded}");
    decoded
}

fn value(input: &mut &[u8]) -> Value {
    let marker = unsigned(input, 1) as u8;
    match marker {
        0x00..=0x7f => marker.into(),
        0xe0..=0xff => (marker as i8).into(),
        0xc0 => Value::Null,
        0xc2 | 0xc3 => (marker == 0xc3).into(),
        0xca => f32::from_bits(unsigned(input, 4) as u32).into(),
        0xcb => f64::from_bits(unsigned(input, 8)).into(),
        0xcc..=0xcf => unsigned(input, 1 << (marker - 0xcc)).into(),
        0xd0..=0xd3 => {
            let width = 1 << (marker - 0xd0);
            let spare = 64 - 8 * width;
            ((unsigned(input, width) << spare) as i64 >> spare).into()
        }
        0xa0..=0xbf => string((marker & 0x1f).into(), input),
        0xd9..=0xdb => string(unsigned(input, 1 << (marker - 0xd9)), input),
        0x90..=0x9f => array((marker & 0x0f).into(), input),
        0xdc | 0xdd => array(unsigned(input, 2 << (marker - 0xdc)), input),
        0x80..=0x8f => map((marker & 0x0f).into(), input),
        0xde | 0xdf => map(unsigned(input, 2 << (marker - 0xde)), input),
        _ => panic!("unexpected msgpack type {marker:#x}"),
    }
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> &'a [u8] {
    input.split_off(..length).expect("the msgpack ends early")
}

fn unsigned(input: &mut &[u8], width: usize) -> u64 {
    let bytes = take(input, width).iter();
    bytes.fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn string(length: u64, input: &mut &[u8]) -> Value {
    let text = str::from_utf8(take(input, length as usize));
    text.expect("a msgpack string is not UTF-8").into()
}

fn array(length: u64, input: &mut &[u8]) -> Value {
    (0..length).map(|_| value(input)).collect()
}

fn map(length: u64, input: &mut &[u8]) -> Value {
    let entry = |_| match value(input) {
        Value::String(key) => (key, value(input)),
        key => panic!("the msgpack key {key} is not a string"),
    };
    Value::Object((0..length).map(entry).collect())
}
