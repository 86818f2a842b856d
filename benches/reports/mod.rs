//! Fingerprints as bytes, for what is measured in one process. They are those of the Go fixture's
//! floods: all but the attribute `seq` stays the same.

use protobuf::CodedOutputStream;

fn message(write: impl FnOnce(&mut CodedOutputStream) -> protobuf::Result<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut out = CodedOutputStream::vec(&mut bytes);
    write(&mut out).and_then(|()| out.flush()).unwrap();
    drop(out);
    bytes
}

fn attribute(name: &str, number: u64) -> Vec<u8> {
    let value = message(|out| out.write_uint64(2, number));
    message(|out| out.write_string(1, name).and(out.write_bytes(2, &value)))
}

pub fn devices(devices: u64, seq: u64) -> Vec<u8> {
    let device =
        |n| message(|out| out.write_string(1, &format!("dev{n}")).and(out.write_bool(2, true)));
    let group = message(|out| {
        (1..).zip(["fixture", "gadget", "p0"]).try_for_each(|(n, it)| out.write_string(n, it))?;
        (0..devices).try_for_each(|n| out.write_bytes(4, &device(n)))?;
        out.write_bytes(5, &attribute("seq", seq))
    });
    message(|out| out.write_bytes(1, &group))
}

pub fn driver(attributes: u64, seq: u64) -> Vec<u8> {
    message(|out| {
        for n in 1..attributes {
            out.write_bytes(1, &attribute(&format!("driver.p0.attr{n}"), n))?;
        }
        out.write_bytes(1, &attribute("driver.p0.seq", seq))?;
        out.write_uint64(2, 2).and(out.write_string(3, "Healthy"))
    })
}
