//! The token that opens an allocation's data: BLAKE2b-512 of its id, keyed with its node's secret.
//!
//! Nothing else needs BLAKE2, so this is RFC 7693 for that one use.

use base64::prelude::{BASE64_URL_SAFE, Engine};

const BLOCK: usize = 128;
const MAX_KEY: usize = 64;

/// Whether `token` is the one that the servers give out for `alloc_id`.
pub(super) fn is_valid(token: &[u8], alloc_id: &str, node_secret: &str) -> bool {
    if alloc_id.is_empty() || !(1..=MAX_KEY).contains(&node_secret.len()) {
        return false;
    }
    let expected = BASE64_URL_SAFE.encode(keyed_hash(node_secret.as_bytes(), alloc_id.as_bytes()));
    // Hashes are compared, so that the time this takes says nothing about the token.
    let digest = |bytes| ring::digest::digest(&ring::digest::SHA256, bytes);
    digest(token).as_ref() == digest(expected.as_bytes()).as_ref()
}

const IV: [u64; 8] = [
    0x6a09e667f3bcc908,
    0xbb67ae8584caa73b,
    0x3c6ef372fe94f82b,
    0xa54ff53a5f1d36f1,
    0x510e527fade682d1,
    0x9b05688c2b3e6c1f,
    0x1f83d9abfb41bd6b,
    0x5be0cd19137e2179,
];

/// The order of a block's words in each round, a hexadecimal digit for each.
const SIGMA: [u64; 10] = [
    0x0123456789abcdef,
    0xea489fd61c02b753,
    0xb8c052fdae367194,
    0x7931dcbe265a40f8,
    0x905724afe1bc683d,
    0x2c6a0b834d75fe19,
    0xc51fed4a0763928b,
    0xdb7ec13950f4862a,
    0x6fe9b308c2d714a5,
    0xa2847615fb9e3cd0,
];

/// `key` has 1 to 64 bytes.
fn keyed_hash(key: &[u8], message: &[u8]) -> Vec<u8> {
    let mut state = IV;
    // The parameters: sequential mode, the key's length and the hash's.
    state[0] ^= 0x0101_0000 | (key.len() as u64) << 8 | 64;
    let input = [key, &[0; BLOCK][key.len()..], message].concat();
    let mut hashed = 0;
    for block in input.chunks(BLOCK) {
        hashed += block.len();
        compress(&mut state, block, hashed as u64, hashed == input.len());
    }
    state.into_iter().flat_map(u64::to_le_bytes).collect()
}

fn compress(state: &mut [u64; 8], block: &[u8], hashed: u64, is_last: bool) {
    let mut words = [0u64; 16];
    for (at, byte) in block.iter().enumerate() {
        words[at / 8] |= u64::from(*byte) << (at % 8 * 8);
    }
    let mut v = [*state, IV].concat();
    v[12] ^= hashed;
    v[14] ^= if is_last { u64::MAX } else { 0 };
    for order in SIGMA.iter().cycle().take(12) {
        // Four columns and then four diagonals, each mixed with two words.
        for step in 0..16 {
            let (column, slant) = (step / 2 % 4, step / 8);
            let [a, b, c, d] = [0, 1, 2, 3].map(|row| 4 * row + (column + row * slant) % 4);
            let word = words[(order >> (60 - 4 * step)) as usize & 15];
            let (first, second) = if step % 2 == 0 { (32, 24) } else { (16, 63) };
            v[a] = v[a].wrapping_add(v[b]).wrapping_add(word);
            v[d] = (v[d] ^ v[a]).rotate_right(first);
            v[c] = v[c].wrapping_add(v[d]);
            v[b] = (v[b] ^ v[c]).rotate_right(second);
        }
    }
    for (at, word) in state.iter_mut().enumerate() {
        *word ^= v[at] ^ v[at + 8];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tokens are from Python's `hashlib.blake2b`.
    #[test]
    fn a_token_opens_one_allocation_of_one_node() {
        let long = "a".repeat(256);
        for (id, token) in [
            (
                "alloc",
                "TcPCsJTyGdi7gBO6jPuCJzMGW_8bGRtYU-ckD6eR8_MTYc1HXQuMUZBQEj4NAANtPqvD3nRK3WRYtUwPhWoP2g==",
            ),
            (
                &long,
                "PScLwoDQwHPUMRYPVJF1s_EjlalEVu3u0TFRT4yIaDJPOyo4RiC-19kIH296oa-YzrmB7mcOOAtcDk7ZGTSKnQ==",
            ),
        ] {
            assert!(is_valid(token.as_bytes(), id, "secret"));
            assert!(!is_valid(token.as_bytes(), id, "secreu"));
            assert!(!is_valid(token.as_bytes(), "other", "secret"));
        }
        assert!(!is_valid(b"", "alloc", "secret") && !is_valid(b"", "alloc", &long));
    }
}
