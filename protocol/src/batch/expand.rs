//! Expanding a compressed body, no further than it says.

use std::cell::RefCell;
use std::io::{self, Read};

use super::{Codec, Compressed};

thread_local! {
    // Setting up a Zstandard context costs more than expanding a small body.
    static ZSTD: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

impl Compressed {
    /// Expands `packed`, which must come to exactly the stated size, and to no more than `limit`.
    pub fn expand(self, packed: &[u8], limit: usize) -> io::Result<Vec<u8>> {
        let stated = Some(self.plain_bytes).filter(|&size| size != Self::UNSTATED);
        if let Some(size) = stated.filter(|&size| size > limit) {
            return Err(io::Error::other(format!(
                "it declares {size} bytes but the limit is {limit}"
            )));
        }
        let (mut plain, most) =
            (Vec::with_capacity(self.plain_bytes), stated.unwrap_or(limit) as u64);
        let mut fill = |stream: &mut dyn Read| stream.take(most + 1).read_to_end(&mut plain);
        let size = match self.codec {
            Codec::Lz4 => fill(&mut lz4_flex::frame::FrameDecoder::new(packed))?,
            Codec::Zlib => fill(&mut flate2::bufread::ZlibDecoder::new(packed))?,
            Codec::Zstd if stated.is_none() => fill(&mut zstd::Decoder::with_buffer(packed)?)?,
            Codec::Zstd => {
                ZSTD.with_borrow_mut(|zstd| zstd.decompress_to_buffer(packed, &mut plain))?
            }
        };
        match stated {
            Some(stated) if size != stated => {
                Err(io::Error::other(format!("it does not expand to its declared {stated} bytes")))
            }
            None if size > limit => {
                Err(io::Error::other(format!("it expands to more than {limit} bytes")))
            }
            _ => Ok(plain),
        }
    }
}
