//! A file system in memory that loses power, fills up and fails when told to.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};

use super::{File, FileSystem, Readable, Space, clamp, parent_of};

/// What a disk writes whole or not at all.
const SECTOR_BYTES: usize = 512;

/// A file system in memory that keeps only what was synced. Clones share the files.
#[derive(Clone, Debug, Default)]
pub struct SimulatedFileSystem(Arc<Mutex<Disk>>);

#[derive(Clone, Debug, Default)]
struct Disk {
    dirs: BTreeSet<PathBuf>,
    names: BTreeMap<PathBuf, usize>,
    durable_names: BTreeMap<PathBuf, usize>,
    inodes: Vec<Inode>,
    capacity: Option<u64>,
    boots: u64,
    failing_syncs: bool,
    /// Set while syncs hang, and notified when that ends.
    stall: Option<Arc<Condvar>>,
    /// How many more changes succeed.
    changes_left: Option<u64>,
}

#[derive(Clone, Debug, Default)]
struct Inode {
    bytes: Vec<u8>,
    durable: Vec<u8>,
    /// Sectors whose sync failed. As on Linux, they still read back, but only a new write of them can reach the disk.
    dropped: BTreeSet<usize>,
    locked: bool,
}

impl SimulatedFileSystem {
    /// The disk as a restart would find it if the power failed now. Each unsynced sector, size and
    /// name has reached the disk with probability `survival`, as `seed` decides.
    pub fn after_power_loss(&self, seed: u64, survival: f64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut survives = || rng.f64() < survival;
        let disk = self.0.lock();
        let inodes = disk.inodes.iter().map(|inode| {
            let mut bytes = inode.durable.clone();
            if survives() {
                bytes.resize(inode.bytes.len(), 0);
            }
            for (old, new) in bytes.chunks_mut(SECTOR_BYTES).zip(inode.bytes.chunks(SECTOR_BYTES)) {
                let shared = old.len().min(new.len());
                if old[..shared] != new[..shared] && survives() {
                    old[..shared].copy_from_slice(&new[..shared]);
                }
            }
            Inode { durable: bytes.clone(), bytes, ..Inode::default() }
        });
        let inodes = inodes.collect();
        let paths: BTreeSet<_> = disk.names.keys().chain(disk.durable_names.keys()).collect();
        let names: BTreeMap<_, _> = paths
            .into_iter()
            .filter_map(|path| {
                let names = if survives() { &disk.names } else { &disk.durable_names };
                Some((path.clone(), *names.get(path)?))
            })
            .collect();
        let (dirs, capacity) = (disk.dirs.clone(), disk.capacity);
        Self(Arc::new(Mutex::new(Disk {
            dirs,
            durable_names: names.clone(),
            names,
            inodes,
            capacity,
            boots: disk.boots + 1,
            ..Disk::default()
        })))
    }

    /// The disk as a restart would find it if the process were killed now: nothing is lost, and
    /// nothing more is durable.
    pub fn after_kill(&self) -> Self {
        let mut disk =
            Disk { failing_syncs: false, stall: None, changes_left: None, ..self.0.lock().clone() };
        disk.inodes.iter_mut().for_each(|inode| inode.locked = false);
        Self(Arc::new(Mutex::new(disk)))
    }

    /// Limits the total size of the files.
    pub fn set_capacity(&self, bytes: u64) {
        self.0.lock().capacity = Some(bytes);
    }

    /// Makes syncs fail, or work again.
    pub fn fail_syncs(&self, failing: bool) {
        self.0.lock().failing_syncs = failing;
    }

    /// Makes the syncs of files hang, or lets them finish.
    pub fn stall_syncs(&self, stalled: bool) {
        let ended = std::mem::replace(&mut self.0.lock().stall, stalled.then(Arc::default));
        ended.inspect(|waiting| _ = waiting.notify_all());
    }

    /// Lets `count` more changes (writes, syncs, renames and so on) succeed, and fails all others.
    pub fn fail_after_changes(&self, count: u64) {
        self.0.lock().changes_left = Some(count);
    }

    /// Whether the changes that [`Self::fail_after_changes`] allowed are used up.
    pub fn has_no_changes_left(&self) -> bool {
        self.0.lock().changes_left == Some(0)
    }

    /// Changes a byte of a file behind its owner's back, in memory and on the disk, if it is there.
    pub fn overwrite(&self, path: &Path, position: u64, byte: u8) {
        let disk = &mut *self.0.lock();
        if let Some(&inode) = disk.names.get(path) {
            let Inode { bytes, durable, .. } = &mut disk.inodes[inode];
            let copies = [bytes, durable].into_iter();
            copies.filter_map(|copy| copy.get_mut(position as usize)).for_each(|old| *old = byte);
        }
    }

    /// Every file's path.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.0.lock().names.keys().cloned().collect()
    }

    fn handle(&self, inode: usize) -> Arc<Handle> {
        Arc::new(Handle { disk: self.0.clone(), inode, holds_lock: AtomicBool::new(false) })
    }
}

impl Disk {
    fn change(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.changes_left {
            *left =
                left.checked_sub(1).ok_or_else(|| io::Error::other("simulated disk failure"))?;
        }
        Ok(())
    }

    fn check_syncs(&self) -> io::Result<()> {
        if self.failing_syncs { Err(io::Error::other("simulated sync failure")) } else { Ok(()) }
    }

    fn inode_at(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn space(&self) -> Space {
        let total_bytes = self.capacity.unwrap_or(1 << 40);
        let used: usize = self.names.values().map(|&inode| self.inodes[inode].bytes.len()).sum();
        Space { total_bytes, free_bytes: total_bytes.saturating_sub(used as u64) }
    }

    fn grow(&mut self, inode: usize, size: u64) -> io::Result<()> {
        let extra = size.saturating_sub(self.inodes[inode].bytes.len() as u64);
        if extra > 0 {
            if extra > self.space().free_bytes {
                return Err(ErrorKind::StorageFull.into());
            }
            self.inodes[inode].bytes.resize(size as usize, 0);
        }
        Ok(())
    }
}

impl FileSystem for SimulatedFileSystem {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.0.lock().dirs.extend(path.ancestors().map(Path::to_path_buf));
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let disk = self.0.lock();
        if !disk.dirs.contains(dir) {
            return Err(ErrorKind::NotFound.into());
        }
        let inside = disk.names.keys().chain(&disk.dirs).filter(|path| path.parent() == Some(dir));
        let names: BTreeSet<String> =
            inside.filter_map(|path| Some(path.file_name()?.to_str()?.into())).collect();
        Ok(names.into_iter().collect())
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let mut disk = self.0.lock();
        if !disk.dirs.contains(parent_of(path)) {
            return Err(ErrorKind::NotFound.into());
        }
        if !disk.names.contains_key(path) {
            disk.change()?;
            let inode = disk.inodes.len();
            disk.inodes.push(Inode::default());
            disk.names.insert(path.into(), inode);
        }
        Ok(self.handle(disk.inode_at(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.handle(self.0.lock().inode_at(path)?))
    }

    fn map(&self, path: &Path) -> io::Result<Arc<dyn Readable>> {
        Ok(self.handle(self.0.lock().inode_at(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut disk = self.0.lock();
        disk.change()?;
        let inode = disk.names.remove(from).ok_or(ErrorKind::NotFound)?;
        disk.names.insert(to.into(), inode);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut disk = self.0.lock();
        disk.change()?;
        disk.names.remove(path).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let disk = &mut *self.0.lock();
        disk.change()?;
        disk.check_syncs()?;
        disk.durable_names.retain(|path, _| parent_of(path) != dir);
        let inside = disk.names.iter().filter(|(path, _)| parent_of(path) == dir);
        disk.durable_names.extend(inside.map(|(path, inode)| (path.clone(), *inode)));
        Ok(())
    }

    fn boot_id(&self) -> Option<String> {
        Some(self.0.lock().boots.to_string())
    }

    fn space(&self, _dir: &Path) -> io::Result<Space> {
        Ok(self.0.lock().space())
    }
}

#[derive(Debug)]
struct Handle {
    disk: Arc<Mutex<Disk>>,
    inode: usize,
    holds_lock: AtomicBool,
}

impl Readable for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.lock().inodes[self.inode].bytes.len() as u64)
    }

    fn read(&self, position: u64, length: usize) -> io::Result<Bytes> {
        let bytes = &self.disk.lock().inodes[self.inode].bytes;
        Ok(Bytes::copy_from_slice(&bytes[clamp(position, length, bytes.len() as u64)]))
    }
}

impl File for Handle {
    fn write(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let (bytes, mut disk) = (parts.concat(), self.disk.lock());
        disk.change()?;
        disk.grow(self.inode, position + bytes.len() as u64)?;
        let (inode, start) = (&mut disk.inodes[self.inode], position as usize);
        inode.bytes[start..][..bytes.len()].copy_from_slice(&bytes);
        inode.dropped.retain(|sector| {
            !(start / SECTOR_BYTES..(start + bytes.len()).div_ceil(SECTOR_BYTES)).contains(sector)
        });
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        let mut disk = self.disk.lock();
        disk.change()?;
        disk.grow(self.inode, size)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut disk = self.disk.lock();
        disk.change()?;
        disk.inodes[self.inode].bytes.resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut disk = self.disk.lock();
        while let Some(stall) = disk.stall.clone() {
            stall.wait(&mut disk);
        }
        disk.change()?;
        let failing = disk.failing_syncs;
        let Inode { bytes, durable, dropped, .. } = &mut disk.inodes[self.inode];
        durable.resize(bytes.len(), 0);
        for (sector, (old, new)) in
            durable.chunks_mut(SECTOR_BYTES).zip(bytes.chunks(SECTOR_BYTES)).enumerate()
        {
            if failing && old != new {
                dropped.insert(sector);
            } else if !dropped.contains(&sector) {
                old.copy_from_slice(new);
            }
        }
        disk.check_syncs()
    }

    fn try_lock(&self) -> io::Result<bool> {
        let taken = !std::mem::replace(&mut self.disk.lock().inodes[self.inode].locked, true);
        self.holds_lock.fetch_or(taken, Ordering::Relaxed);
        Ok(taken)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if *self.holds_lock.get_mut() {
            self.disk.lock().inodes[self.inode].locked = false;
        }
    }
}
