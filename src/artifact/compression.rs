//! The compressed streams that go-getter reads.

use std::io::{self, BufRead, Read};

use lzma_rust2::XzReader;
use ruzstd::decoding::FrameDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};

/// The most memory that an xz stream may ask for, in KiB. `xz -9` needs 65 MiB. ruzstd has its own
/// limit of 128 MiB.
const MAX_XZ_MEMORY: u32 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Compression {
    Bzip2,
    Gzip,
    Xz,
    Zstd,
}

impl Compression {
    /// Reads all the streams that follow one another, as parallel compressors write them.
    pub(super) fn decode<'a>(self, packed: impl BufRead + 'a) -> Box<dyn Read + 'a> {
        match self {
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(packed)),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            Self::Xz => Box::new(XzStreams(XzReader::new_mem_limit(packed, true, MAX_XZ_MEMORY))),
            Self::Zstd => Box::new(ZstdFrames { packed, frame: FrameDecoder::new() }),
        }
    }
}

/// The crate's own error does not name the limit on memory.
struct XzStreams<R: Read>(XzReader<R>);

impl<R: Read> Read for XzStreams<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|cause| match cause.kind() {
            io::ErrorKind::OutOfMemory => io::Error::other(format!(
                "it needs over {} MiB of memory: compress it with a smaller dictionary",
                MAX_XZ_MEMORY >> 10
            )),
            _ => cause,
        })
    }
}

/// ruzstd's own reader ends with the first frame, and compares no checksum.
struct ZstdFrames<R> {
    packed: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self { packed, frame } = self;
        while frame.can_collect() == 0 {
            if !frame.is_finished() {
                let one = ruzstd::decoding::BlockDecodingStrategy::UptoBlocks(1);
                frame.decode_blocks(&mut *packed, one).map_err(io::Error::other)?;
                continue;
            }
            let stated = frame.get_checksum_from_data();
            if stated.is_some() && stated != frame.get_calculated_checksum() {
                return Err(io::Error::other("a zstd frame does not match its checksum"));
            }
            if packed.fill_buf()?.is_empty() {
                return Ok(0);
            }
            match frame.reset(&mut *packed) {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => _ = io::copy(&mut packed.take(length.into()), &mut io::sink())?,
                other => other.map_err(io::Error::other)?,
            }
        }
        frame.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(compression: Compression, bytes: &[u8]) -> Option<String> {
        io::copy(&mut compression.decode(bytes), &mut io::sink()).err().map(|it| it.to_string())
    }

    #[test]
    fn a_zstd_window_has_at_most_128_mebibytes() {
        let empty =
            |window: u8| error(Compression::Zstd, &[0x28, 0xb5, 0x2f, 0xfd, 0, window, 1, 0, 0]);
        assert_eq!(empty(17 << 3), None);
        let refusal = empty((17 << 3) + 1).unwrap();
        assert!(refusal.contains("134217728"), "{refusal}");
    }

    #[test]
    fn an_xz_stream_needs_at_most_256_mebibytes() {
        // The head of a block whose dictionary alone has 256 MiB.
        let block = [2, 0, 0x21, 1, 32, 0, 0, 0];
        let mut checksum = flate2::Crc::new();
        checksum.update(&block);
        let head = b"\xfd7zXZ\0\0\x04\xe6\xd6\xb4\x46";
        let bytes = [&head[..], &block, &checksum.sum().to_le_bytes()].concat();
        let refusal = error(Compression::Xz, &bytes).unwrap();
        assert!(refusal.contains("256 MiB"), "{refusal}");
    }
}
