//! The token that opens an allocation's data: BLAKE2b-512 of its id, keyed with its node's secret.

use base64::prelude::{BASE64_URL_SAFE, Engine};

/// Whether `token` is the one that the servers give out for `alloc_id`.
pub(super) fn is_valid(token: &[u8], alloc_id: &str, node_secret: &str) -> bool {
    if !(1..=blake2b_simd::KEYBYTES).contains(&node_secret.len()) {
        return false;
    }
    let expected =
        blake2b_simd::Params::new().key(node_secret.as_bytes()).hash(alloc_id.as_bytes());
    // A hash compares in constant time.
    BASE64_URL_SAFE.decode(token).is_ok_and(|given| expected == given[..])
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
