//! Reading catalogs, for the tests and the fuzzer that feed them bad input. It is no part of the API.

use std::path::Path;

use apogeemq_store::fs::OsFileSystem;

use crate::catalog::Catalog;
use crate::consensus::committed_catalog;
use crate::log::read_folder;

/// The image of the catalog that `image` is taken up as.
pub fn image_again(image: &[u8]) -> Option<Vec<u8>> {
    Some(Catalog::from_image(image)?.to_image())
}

/// The image of what the log in `dir` adds up to, from its own snapshot or else from `base`.
pub fn image_after_log(dir: &Path, base: Option<&[u8]>) -> Option<Vec<u8>> {
    let mut contents = read_folder(&OsFileSystem, dir).ok()??;
    contents.base.image = base.map_or(contents.base.image, |image| image.to_vec().into());
    Some(committed_catalog(&contents)?.to_image())
}
