//! Compressing one body, and expanding it no further than it says.

use std::cell::RefCell;
use std::io::{self, Write};

use apogeemq_protocol::batch::{Codec, Compressed};
use apogeemq_protocol::limits::FRAME_CEILING_BYTES;
use lz4_flex::frame::FrameEncoder;

/// How a [`Producer`](crate::Producer) compresses each body. Consumers need no setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Bodies are sent as they are.
    #[default]
    None,
    /// LZ4 frames: fast.
    Lz4,
    /// Zstandard frames at the default level: smaller.
    Zstd,
}

thread_local! {
    // Setting up a Zstandard context costs more than compressing a small body.
    static COMPRESSOR: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();

}

impl Compression {
    /// The compressed form of `body`, if that is smaller.
    pub(crate) fn pack(self, body: &[u8]) -> Option<(Compressed, Vec<u8>)> {
        let (codec, packed) = match self {
            Self::None => return None,
            Self::Lz4 => (Codec::Lz4, pack_lz4(body)),
            Self::Zstd => (Codec::Zstd, COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(body))),
        };
        let packed = packed.ok().filter(|packed| packed.len() < body.len())?;
        Some((Compressed { codec, plain_bytes: body.len() }, packed))
    }
}

fn pack_lz4(body: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = FrameEncoder::new(Vec::with_capacity(body.len() / 2));
    encoder.write_all(body)?;
    Ok(encoder.finish()?)
}

/// Expands `packed`, which must come to exactly the declared size if it has one.
pub(crate) fn unpack(declared: Compressed, packed: &[u8]) -> io::Result<Vec<u8>> {
    declared.expand(packed, FRAME_CEILING_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODECS: [Compression; 2] = [Compression::Lz4, Compression::Zstd];

    #[test]
    fn bodies_come_back_from_standard_frames() {
        let body = b"order 17 paid; ".repeat(20_000);
        for (codec, magic) in CODECS.into_iter().zip([0x184D_2204u32, 0xFD2F_B528]) {
            let (declared, packed) = codec.pack(&body).unwrap();
            assert_eq!(packed[..4], magic.to_le_bytes());
            assert_eq!(unpack(declared, &packed).unwrap(), body);
        }
    }

    #[test]
    fn a_body_that_does_not_shrink_stays_plain() {
        let mut noise = [0; 1000];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        for codec in CODECS {
            assert_eq!((codec.pack(&noise), codec.pack(b"")), (None, None));
        }
    }

    #[test]
    fn a_false_size_or_a_broken_frame_is_an_error() {
        for codec in CODECS {
            let (declared, packed) = codec.pack(&[7; 5000]).unwrap();
            for plain_bytes in [1, 4999, 5001, usize::MAX] {
                assert!(unpack(Compressed { plain_bytes, ..declared }, &packed).is_err());
            }
            assert!(unpack(declared, &packed[..packed.len() / 2]).is_err());
            assert!(unpack(declared, b"not a frame").is_err());
            assert_eq!(unpack(declared, &packed).unwrap(), [7; 5000]);
        }
    }
}
