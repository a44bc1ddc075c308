//! Runs: consecutive messages of one queue.

use bytes::{Buf, BufMut, Bytes};

use super::field::has_terms;
use super::{Attributes, BatchError, Entry, MoreFields, Origin, RUN_PREFIX_BYTES, Terms, varint};
use crate::MessageId;

/// One or more consecutive messages of one queue. Cloning and splitting share the bytes.
#[derive(Clone, Debug, Eq)]
pub struct Run {
    count: u32,
    may_have_terms: bool,
    /// Exactly `count` entries, whose body sizes add up to the length of `bodies`.
    pub(super) directory: Bytes,
    pub(super) bodies: Bytes,
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.directory == other.directory && self.bodies == other.bodies
    }
}

impl Run {
    /// Takes a run off the front of `bytes`, checking its layout.
    pub(super) fn take(bytes: &mut Bytes) -> Result<Self, BatchError> {
        const OVERRUN: BatchError = BatchError::Malformed("a run overruns the batch");
        if bytes.len() < RUN_PREFIX_BYTES {
            return Err(OVERRUN);
        }
        let (count, directory_bytes, body_bytes) =
            (bytes.get_u32_le(), bytes.get_u32_le(), bytes.get_u32_le());
        if u64::from(directory_bytes) + u64::from(body_bytes) > bytes.len() as u64 {
            return Err(OVERRUN);
        }
        let directory = bytes.split_to(directory_bytes as usize);
        let bodies = bytes.split_to(body_bytes as usize);

        let (mut rest, mut may_have_terms) = (&directory[..], false);
        let unclaimed = (0..count).try_fold(bodies.len(), |left, _| {
            let entry = Entry::take(&mut rest)?;
            may_have_terms |= entry.has_terms();
            left.checked_sub(entry.body_bytes())
        });
        if count == 0 || unclaimed != Some(0) || !rest.is_empty() {
            return Err(BatchError::Malformed("a run's directory does not match its sizes"));
        }
        Ok(Self { count, may_have_terms, directory, bodies })
    }

    pub(super) fn put_prefix(&self, out: &mut Vec<u8>) {
        out.put_u32_le(self.count);
        for part in [&self.directory, &self.bodies] {
            out.put_u32_le(part.len().try_into().expect("runs are far smaller than 4 GiB"));
        }
    }

    /// The number of messages.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The size of the entries and bodies.
    pub fn size(&self) -> usize {
        self.directory.len() + self.bodies.len()
    }

    /// If not, every message has the default [`Terms`], and no entry need be read to know that.
    pub fn may_have_terms(&self) -> bool {
        self.may_have_terms
    }

    /// The entries, without touching the bodies.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut rest = &self.directory[..];
        std::iter::from_fn(move || Entry::take(&mut rest))
    }

    /// Each message's entry and stored body.
    pub fn messages(&self) -> Messages<'_> {
        Messages { directory: &self.directory, bodies: &self.bodies }
    }

    /// Skips `skip` messages and takes as many as fit both limits, but at least one. Returns `None`
    /// if none is left.
    pub fn slice(&self, skip: u32, max_messages: u32, max_bytes: usize) -> Option<Self> {
        if skip == 0 && self.count <= max_messages && self.size() <= max_bytes {
            return Some(self.clone());
        }
        let mut rest = self.messages();
        if skip > 0 {
            rest.nth(skip as usize - 1)?;
        }
        let start = rest.clone();
        let mut end = rest.next().map(|_| rest.clone())?;
        let mut count = 1;
        while count < max_messages
            && rest.next().is_some()
            && start.size() - rest.size() <= max_bytes
        {
            (count, end) = (count + 1, rest.clone());
        }
        let between = |whole: &Bytes, start: &[u8], end: &[u8]| {
            whole.slice(whole.len() - start.len()..whole.len() - end.len())
        };
        Some(Self {
            count,
            may_have_terms: self.may_have_terms,
            directory: between(&self.directory, start.directory, end.directory),
            bodies: between(&self.bodies, start.bodies, end.bodies),
        })
    }

    /// What follows `front`, without walking through it.
    ///
    /// # Panics
    /// Unless `front` is some but not all of this run's first messages.
    pub fn after(&self, front: &Self) -> Self {
        assert!(front.count < self.count && front.directory.as_ptr() == self.directory.as_ptr());
        let (directory, bodies) = (
            self.directory.slice(front.directory.len()..),
            self.bodies.slice(front.bodies.len()..),
        );
        Self { count: self.count - front.count, directory, bodies, ..*self }
    }

    /// Turns the run into runs of one message each, in time that grows with their number only.
    pub fn into_singles(mut self) -> impl Iterator<Item = Self> + Send {
        std::iter::from_fn(move || {
            let mut rest = &self.directory[..];
            let body_bytes = Entry::take(&mut rest)?.body_bytes();
            let entry_bytes = self.directory.len() - rest.len();
            Some(Self {
                count: 1,
                may_have_terms: self.may_have_terms,
                directory: self.directory.split_to(entry_bytes),
                bodies: self.bodies.split_to(body_bytes),
            })
        })
    }

    /// A copy that shares no bytes, and so does not keep a larger buffer alive.
    pub fn to_owned_run(&self) -> Self {
        let [directory, bodies] =
            [&self.directory, &self.bodies].map(|part| Bytes::copy_from_slice(part));
        Self { directory, bodies, ..*self }
    }

    /// The same run, with its bodies passed through `wrap`, which may tie something to their life.
    ///
    /// # Panics
    /// If `wrap` changes their length.
    pub fn wrapping_bodies(self, wrap: impl FnOnce(Bytes) -> Bytes) -> Self {
        let (length, bodies) = (self.bodies.len(), wrap(self.bodies));
        assert_eq!(bodies.len(), length);
        Self { bodies, ..self }
    }

    /// The memory of its bodies, unless something else shares it.
    pub fn into_buffer(self) -> Option<Vec<u8>> {
        self.bodies.try_into_mut().ok().map(Vec::from)
    }

    /// The first message's entry and stored body.
    pub fn first(&self) -> (Entry<'_>, &[u8]) {
        self.messages().next().expect("a run is never empty")
    }

    /// The stored bodies, end to end.
    pub fn bodies(&self) -> &Bytes {
        &self.bodies
    }
}

/// The messages of a [`Run`].
#[derive(Clone, Debug)]
pub struct Messages<'a> {
    directory: &'a [u8],
    bodies: &'a [u8],
}

impl Messages<'_> {
    fn size(&self) -> usize {
        self.directory.len() + self.bodies.len()
    }
}

impl<'a> Iterator for Messages<'a> {
    type Item = (Entry<'a>, &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let entry = Entry::take(&mut self.directory)?;
        Some((entry, self.bodies.split_off(..entry.body_bytes())?))
    }
}

/// Collects messages into a [`Run`].
#[derive(Debug, Default)]
pub struct RunBuilder {
    count: u32,
    has_terms: bool,
    directory: Vec<u8>,
    bodies: Vec<u8>,
    /// Where an entry's fields are put together, since their size goes before them.
    fields: Vec<u8>,
}

impl RunBuilder {
    /// A builder that holds `body_bytes` of bodies without growing.
    pub fn with_capacity(body_bytes: usize) -> Self {
        Self::reusing(Vec::with_capacity(body_bytes))
    }

    /// A builder that puts its bodies in `buffer`.
    ///
    /// # Panics
    /// Unless that is empty.
    pub fn reusing(buffer: Vec<u8>) -> Self {
        assert!(buffer.is_empty());
        Self { bodies: buffer, ..Self::default() }
    }

    /// Adds a message. `body` is already compressed if the attributes say so.
    pub fn push(&mut self, id: &MessageId, attributes: &Attributes<'_>, body: &[u8]) {
        self.push_and(id, attributes, body, |_| ());
    }

    /// Like [`Self::push`], and lets `more` add to its entry.
    pub fn push_and(
        &mut self,
        id: &MessageId,
        attributes: &Attributes<'_>,
        body: &[u8],
        more: impl FnOnce(&mut MoreFields<'_>),
    ) {
        self.fields.clear();
        attributes.put_fields(id, &mut self.fields);
        more(&mut MoreFields(&mut self.fields));
        self.push_fields(body);
    }

    /// Adds a copy of a stored message with other bytes for [`Entry::remoting`].
    pub fn push_with_remoting(&mut self, entry: &Entry<'_>, remoting: &[u8], body: &[u8]) {
        self.fields.clear();
        entry.put_fields_with_remoting(remoting, &mut self.fields);
        self.push_fields(body);
    }

    /// Adds a copy of a stored message that says where it comes from.
    pub fn push_copy(&mut self, entry: &Entry<'_>, origin: &Origin<'_>, body: &[u8]) {
        self.push_copy_on(&entry.terms(), entry, origin, body);
    }

    /// Like [`Self::push_copy`], on other terms.
    pub fn push_copy_on(
        &mut self,
        terms: &Terms,
        entry: &Entry<'_>,
        origin: &Origin<'_>,
        body: &[u8],
    ) {
        self.fields.clear();
        entry.put_fields_with(terms, origin, &mut self.fields);
        self.push_fields(body);
    }

    /// Adds every message of `run`.
    pub fn append(&mut self, run: &Run) {
        self.directory.extend_from_slice(&run.directory);
        self.bodies.extend_from_slice(&run.bodies);
        self.count += run.count;
        self.has_terms |= run.may_have_terms;
    }

    fn push_fields(&mut self, body: &[u8]) {
        varint::put(&mut self.directory, self.fields.len() as u64);
        varint::put(&mut self.directory, body.len() as u64);
        self.directory.extend_from_slice(&self.fields);
        self.bodies.extend_from_slice(body);
        self.count += 1;
        self.has_terms |= has_terms(&self.fields);
    }

    /// The number of messages so far.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The size of the entries and bodies so far.
    pub fn size(&self) -> usize {
        self.directory.len() + self.bodies.len()
    }

    /// The run, unless no message was added.
    pub fn finish(self) -> Option<Run> {
        (self.count > 0).then(|| Run {
            count: self.count,
            may_have_terms: self.has_terms,
            directory: self.directory.into(),
            bodies: self.bodies.into(),
        })
    }
}
