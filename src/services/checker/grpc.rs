//! One call of `grpc.health.v1.Health/Check`, in as much of HTTP/2 as that takes.
//!
//! The gRPC library that plugins use has no TLS, and cannot share the checker's thread.

use super::probe::{Observation, Target};
use crate::model::CheckStatus;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GO_AWAY: u8 = 7;
/// The same bit is `ACK` in settings and pings.
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;

#[derive(Default)]
pub(super) struct GrpcCall {
    /// How much of the input has been read.
    position: usize,
    message: Vec<u8>,
}

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], payload].concat()
}

fn push_varint(bytes: &mut Vec<u8>, mut number: usize) {
    while number >= 128 {
        bytes.push(number as u8 | 128);
        number >>= 7;
    }
    bytes.push(number as u8);
}

impl GrpcCall {
    pub(super) fn request(target: &Target) -> Vec<u8> {
        let check = &target.check;
        let authority = check.tls_server_name.clone().unwrap_or_else(|| target.authority());
        let mut headers = Vec::new();
        for (name, value) in [
            (":method", "POST"),
            (":scheme", if check.grpc_use_tls { "https" } else { "http" }),
            (":path", "/grpc.health.v1.Health/Check"),
            (":authority", &authority),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            ("user-agent", crate::http::USER_AGENT),
        ] {
            // A literal field with no index and no Huffman code.
            headers.push(0);
            for text in [name, value] {
                headers.push(text.len().min(127) as u8);
                if let Some(rest) = text.len().checked_sub(127) {
                    push_varint(&mut headers, rest);
                }
                headers.extend(text.as_bytes());
            }
        }
        // Field 1, a string.
        let mut message = vec![0x0a];
        push_varint(&mut message, check.grpc_service.len());
        message.extend(check.grpc_service.as_bytes());
        let data = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
        let frames = [
            frame(SETTINGS, 0, 0, &[]),
            frame(HEADERS, END_HEADERS, 1, &headers),
            frame(DATA, END_STREAM, 1, &data),
        ];
        [PREFACE, &frames.concat()].concat()
    }

    /// Reads the new frames of `input`, and adds what they call for to `output`.
    pub(super) fn read(&mut self, input: &[u8], output: &mut Vec<u8>) -> Option<Observation> {
        loop {
            let (head, rest) = input.get(self.position..)?.split_first_chunk::<9>()?;
            let [high, middle, low, kind, flags, ..] = *head;
            if self.position == 0 && kind != SETTINGS {
                return Some(Observation::failure("its answer is not HTTP/2: check grpc_use_tls"));
            }
            let payload = rest.get(..u32::from_be_bytes([0, high, middle, low]) as usize)?;
            self.position += head.len() + payload.len();
            let is_last = flags & END_STREAM != 0;
            match (kind, payload) {
                (SETTINGS, _) if !is_last => output.extend(frame(SETTINGS, END_STREAM, 0, &[])),
                (PING, _) if !is_last => output.extend(frame(PING, END_STREAM, 0, payload)),
                (DATA, [padding, data @ ..]) if flags & PADDED != 0 => {
                    self.message.extend(&data[..data.len().saturating_sub((*padding).into())]);
                }
                (DATA, _) => self.message.extend(payload),
                (HEADERS, _) if is_last => return Some(self.judge()),
                // A server that goes away with no error still answers the calls that it has taken.
                (RESET, _) | (GO_AWAY, [0, 0, 0, 0, ..]) => return Some(self.judge()),
                _ => {}
            }
        }
    }

    fn judge(&self) -> Observation {
        // After a prefix of five bytes comes field 1, an enum.
        match self.message.get(5..) {
            Some([0x08, 1, ..]) => Observation::new(CheckStatus::Passing, "nomad: grpc ok"),
            Some([0x08, 2, ..]) => Observation::failure("its status is NOT_SERVING"),
            Some(_) => Observation::failure("its status is unknown"),
            None => Observation::failure(
                "the call has failed: the server has no health service, or does not know the grpc_service",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_result_does_not_depend_on_how_frames_arrive(
            frames in vec((0..9_u8, 0..16_u8, vec(0..9_u8, 0..9)), 0..8),
        ) {
            let frames = frames.iter().map(|(kind, flags, payload)| frame(*kind, *flags, 1, payload));
            let input = [frame(SETTINGS, 0, 0, &[]), frames.flatten().collect()].concat();
            let (mut call, mut output) = (GrpcCall::default(), Vec::new());
            let bytewise = (0..=input.len()).find_map(|end| call.read(&input[..end], &mut output));
            prop_assert_eq!(bytewise, GrpcCall::default().read(&input, &mut output));
        }
    }
}
