use proptest::prelude::*;

use super::*;

fn frame(kind: u8, flags: u16, id: u32, length: u32) -> Vec<u8> {
    let mut mux = Mux::default();
    mux.send(kind, flags, id, length);
    mux.unsent
}

fn data(flags: u16, id: u32, length: u32) -> Vec<u8> {
    [frame(DATA, flags, id, length), vec![7; length as usize]].concat()
}

#[test]
fn credit_returns_only_as_data_is_read() {
    let mut mux = Mux::default();
    let id = mux.open().unwrap().id;
    mux.take_unsent();
    mux.receive(&data(0, id, WINDOW)).unwrap();
    assert!(!mux.has_unsent());
    assert_eq!(mux.read(id).unwrap().len(), WINDOW as usize);
    assert_eq!(mux.take_unsent(), frame(WINDOW_UPDATE, 0, id, WINDOW));
    mux.receive(&data(0, id, WINDOW)).unwrap();
    assert!(mux.receive(&frame(DATA, 0, id, 1)).unwrap_err().contains("where 0 may come"));
}

#[test]
fn a_writer_waits_for_the_socket_and_for_credit() {
    let mut mux = Mux::default();
    let Signals { id, writable, .. } = mux.open().unwrap();
    let (bytes, mut written) = (vec![0; 1 << 20], 0);
    while written < WINDOW as usize {
        let count = mux.write(id, &bytes).unwrap();
        written += count;
        if count == 0 {
            assert!(mux.take_unsent().len() < SEND_BUFFER + MAX_DATA_FRAME);
            writable.try_recv().unwrap();
        }
    }
    mux.take_unsent();
    assert_eq!(mux.write(id, &bytes), Ok(0));
    mux.receive(&frame(WINDOW_UPDATE, 0, id, 5)).unwrap();
    assert_eq!((writable.try_recv(), mux.write(id, &bytes)), (Ok(()), Ok(5)));
}

#[test]
fn data_before_a_close_is_still_read() {
    let mut mux = Mux::default();
    mux.receive(&data(SYN | FIN, 2, 3)).unwrap();
    assert!(mux.accepted[0].ended.is_cancelled());
    assert_eq!((mux.read(2), mux.read(2)), (Ok([7; 3].into()), Err(Ended)));
    assert_eq!(mux.write(2, b"a"), Err(Ended));
}

#[test]
fn a_late_reply_to_a_cancelled_call_does_not_block_the_server() {
    let mut mux = Mux::default();
    let id = mux.open().unwrap().id;
    mux.close_stream(id);
    mux.take_unsent();
    mux.receive(&data(0, id, WINDOW)).unwrap();
    assert_eq!(mux.take_unsent(), frame(WINDOW_UPDATE, 0, id, WINDOW));
    mux.receive(&frame(WINDOW_UPDATE, FIN, id, 0)).unwrap();
    assert!(mux.closing.is_empty() && mux.is_idle());
}

#[test]
fn floods_are_bounded() {
    let mut mux = Mux::default();
    for number in 1..=MAX_ACCEPTED as u32 {
        mux.receive(&frame(WINDOW_UPDATE, SYN, 2 * number, 0)).unwrap();
    }
    mux.take_unsent();
    mux.receive(&frame(WINDOW_UPDATE, SYN, 9000, 0)).unwrap();
    assert_eq!(mux.take_unsent(), frame(WINDOW_UPDATE, RST, 9000, 0));
    mux.close_stream(2);
    mux.receive(&frame(WINDOW_UPDATE, SYN, 9002, 0)).unwrap();
    assert_eq!(mux.accepted.len(), MAX_ACCEPTED + 1);

    for _ in 0..2 * MAX_CLOSING {
        let id = mux.open().unwrap().id;
        mux.close_stream(id);
    }
    assert_eq!(mux.closing.len(), MAX_CLOSING);
    let pings = frame(PING, SYN, 0, 1).repeat(MAX_UNSENT / HEADER + 1);
    assert!(mux.receive(&pings).unwrap_err().contains("does not read"));
}

#[derive(Clone, Debug)]
enum Step {
    /// The peer sends so many of its bytes.
    Receive(usize),
    Open,
    Read(u32),
    Write(u32, usize),
    Close(u32),
    Flush,
}

/// Mostly a valid frame on one of a few streams, so that a session lasts.
fn any_frame() -> impl Strategy<Value = Vec<u8>> {
    let flags = prop_oneof![8 => Just(0), 1 => Just(FIN), 1 => Just(RST), 1 => Just(ACK)];
    let length = prop_oneof![9 => 0..100u32, 1 => 0..WINDOW];
    prop_oneof![
        30 => (flags.clone(), 0..8u32, length).prop_map(|(flags, id, size)| data(flags, id, size)),
        10 => (flags, 0..8u32, any::<u32>())
            .prop_map(|(flags, id, credit)| frame(WINDOW_UPDATE, flags, id, credit)),
        3 => (1..4u32).prop_map(|half| frame(WINDOW_UPDATE, SYN, 2 * half, 0)),
        3 => Just(frame(PING, SYN, 0, 1)),
        1 => (0..5u8, any::<u16>(), 0..8u32, any::<u32>())
            .prop_map(|(kind, flags, id, length)| frame(kind, flags, id, length)),
        1 => prop::collection::vec(any::<u8>(), 0..20),
    ]
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => prop_oneof![1..30usize, 1..200_000usize].prop_map(Step::Receive),
        1 => Just(Step::Open),
        1 => (0..8u32).prop_map(Step::Read),
        1 => (0..8u32, 0..100_000usize).prop_map(|(id, size)| Step::Write(id, size)),
        1 => (0..8u32).prop_map(Step::Close),
        1 => Just(Step::Flush),
    ]
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn no_input_in_any_order_causes_a_panic_or_growth(
        frames in prop::collection::vec(any_frame(), 0..40),
        steps in prop::collection::vec(any_step(), 0..100),
    ) {
        let (mut mux, input) = (Mux::default(), frames.concat());
        let mut input = &input[..];
        for step in steps {
            match step {
                Step::Receive(count) => {
                    let part = input.split_off(..count.min(input.len())).unwrap();
                    if mux.receive(part).is_err() {
                        break;
                    }
                }
                Step::Open => drop(mux.open()),
                Step::Read(id) => drop(mux.read(id)),
                Step::Write(id, size) => _ = mux.write(id, &vec![0; size]),
                Step::Close(id) => mux.close_stream(id),
                Step::Flush => drop(mux.take_unsent()),
            }
            for stream in mux.streams.values() {
                prop_assert!(stream.received.len() as u32 + stream.receive_window <= WINDOW);
            }
            let accepted = mux.streams.keys().filter(|id| is_peers(**id)).count();
            prop_assert_eq!(mux.accepted_count, accepted);
            prop_assert!(mux.unsent.len() <= 2 * SEND_BUFFER);
        }
    }

    #[test]
    fn the_result_does_not_depend_on_where_the_input_is_cut(
        frames in prop::collection::vec(any_frame(), 0..20),
        size in 1..5000usize,
    ) {
        let input = frames.concat();
        let outcome = |size| {
            let mut mux = Mux::default();
            let ids = [(); 4].map(|()| mux.open().unwrap().id);
            let received = input.chunks(size).try_for_each(|part| mux.receive(part));
            let read = ids.into_iter().chain([2, 4, 6]).map(|id| mux.read(id));
            (received, Vec::from_iter(read), mux.take_unsent())
        };
        prop_assert!(outcome(size) == outcome(usize::MAX));
    }
}
