//! The actions on a model file.

use std::{
    fs::{File, OpenOptions},
    io::{Read, Seek, SeekFrom, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    thread,
};

use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw, RemapOptions};

use crate::{sweeps, system};

const MIB: usize = 1 << 20;

pub struct Model {
    path: String,
    file: File,
    map: Option<MmapRaw>,
    copy: Option<MmapMut>,
    pieces: Vec<MmapRaw>,
    writer: Option<thread::JoinHandle<()>>,
}

impl Model {
    pub fn open(path: &str) -> Self {
        Self {
            path: path.to_owned(),
            file: File::open(path).unwrap(),
            map: None,
            copy: None,
            pieces: Vec::new(),
            writer: None,
        }
    }

    pub fn act(&mut self, verb: &str, numbers: &[usize]) {
        let pages = |start: usize, length: usize| {
            (start << 20) / system::page_size()..((start + length) << 20) / system::page_size()
        };
        match (verb, numbers) {
            ("map", _) => {
                self.map = Some(MmapOptions::new().map_raw_read_only(&self.file).unwrap())
            }
            ("map-at", &[start, length]) => {
                let mut options = MmapOptions::new();
                options.offset((start as u64) << 20).len(length << 20);
                self.map = Some(options.map_raw_read_only(&self.file).unwrap())
            }
            ("populate", _) => {
                self.map =
                    Some(MmapOptions::new().populate().map_raw_read_only(&self.file).unwrap())
            }
            ("map-unseen", &[start]) => {
                let file = OpenOptions::new().read(true).write(true).open(&self.path).unwrap();
                self.map = Some(MmapOptions::new().len(1 << 20).map_raw(&file).unwrap());
                system::repoint(self.map(), pages(start, 1).start);
            }
            ("map-copy", _) => self.map = Some(self.changed_copy().into()),
            // SAFETY: the mapping is not empty.
            ("say-first-byte", _) => println!("{}", unsafe { self.map().as_ptr().read_volatile() }),
            ("write-meanwhile", _) => self.writer = Some(self.write_each_page()),
            ("say-lost-writes", _) => {
                self.writer.take().unwrap().join().unwrap();
                let first_bytes = self.bytes().iter().step_by(system::page_size());
                println!("{}", first_bytes.filter(|&&byte| byte != 42).count());
            }
            ("remap", &[length]) => {
                let (map, options) =
                    (self.map.as_mut().unwrap(), RemapOptions::new().may_move(true));
                // SAFETY: nothing points into the mapping, and the file is that long.
                unsafe { map.remap(length << 20, options) }.unwrap();
            }
            ("refault", &[count, kibibytes]) => self.refault(count, kibibytes << 10),
            ("refault-each", &[count]) => self.refault_each(count),
            ("cold", &[start, length]) => {
                system::advise(self.map(), start << 20, length << 20, libc::MADV_COLD)
            }
            ("drop", &[start, length]) => {
                system::advise(self.map(), start << 20, length << 20, libc::MADV_DONTNEED)
            }
            ("map-pieces", &[count, kibibytes]) => {
                let piece = |number: usize| {
                    let mut options = MmapOptions::new();
                    options.offset((number * (kibibytes << 10)) as u64).len(kibibytes << 10);
                    options.map_raw_read_only(&self.file).unwrap()
                };
                // Each lies below the one before, so the kernel cannot merge their VMAs.
                self.pieces = (0..count).map(piece).collect();
            }
            ("scan-pieces", &[count]) => {
                for piece in &self.pieces[..count] {
                    (0..piece.len() / system::page_size()).for_each(|page| touch(piece, page));
                }
            }
            ("unmap-pieces", _) => self.pieces.clear(),
            ("try-lock", &[length]) => drop(system::lock(self.map(), 0, length << 20)),
            ("unmap", _) => self.map = None,
            ("unmap-without-libc", _) => {
                let (start, length) = (self.bytes().as_ptr(), self.bytes().len());
                std::mem::forget(self.map.take());
                // SAFETY: nothing refers to the mapping any more.
                assert_eq!(unsafe { libc::syscall(libc::SYS_munmap, start, length) }, 0);
            }
            ("no-readahead", _) => self.map().advise(Advice::Random).unwrap(),
            ("lock", &[length]) => system::lock(self.map(), 0, length << 20).unwrap(),
            ("evict", _) => system::evict(self.map(), &self.file),
            ("scan", &[start, length]) => pages(start, length).for_each(|page| self.touch(page)),
            ("scan-kib", &[start, length]) => {
                let page_of = |kibibytes: usize| (kibibytes << 10) / system::page_size();
                (page_of(start)..page_of(start + length)).for_each(|page| self.touch(page))
            }
            ("scan-back", &[start, length]) => {
                pages(start, length).rev().for_each(|page| self.touch(page))
            }
            ("sweep", &[passes, pass_us, threads]) => {
                sweeps::run(self.weights(), &self.tensors(), passes, pass_us, threads)
            }
            ("sweep-shuffled", &[passes, pass_us]) => {
                let mut order = self.tensors();
                order.sort_by_key(|&tensor| tensor.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32);
                sweeps::run(self.weights(), &order, passes, pass_us, 1)
            }
            ("stream", &[passes]) => {
                (0..passes).for_each(|_| sweeps::stream(&self.weights()[MIB..]))
            }
            ("compute-at-random", &[ms]) => sweeps::at_random(&self.weights()[MIB..], ms),
            ("digest", &[rows]) => sweeps::digest_often(&self.weights()[MIB..2 * MIB], rows),
            ("spin-beside", &[ms]) => sweeps::spin_beside(&self.weights()[MIB..], ms),
            ("scatter", &[count, threads]) => self.scatter(count, threads),
            ("copy", &[start, length]) => {
                self.copy_each(start, length, |from, to| to.copy_from_slice(from))
            }
            ("read-copy", &[start, length]) => {
                let copy = self.copy.insert(MmapMut::map_anon(length << 20).unwrap());
                self.file.read_exact_at(copy, (start as u64) << 20).unwrap();
            }
            ("heap", &[length]) => {
                self.copy.insert(MmapMut::map_anon(length << 20).unwrap()).fill(1)
            }
            ("use-copy", &[start, length]) => {
                let copy = self.copy.as_ref().expect("a copy comes first");
                // SAFETY: the reference is to a byte of the copy.
                let touch = |page: usize| unsafe {
                    std::ptr::read_volatile(&copy[page * system::page_size()])
                };
                std::hint::black_box(pages(start, length).map(touch).max());
            }
            ("map-as-code", _) => {
                // SAFETY: nobody changes the file meanwhile.
                std::mem::forget(unsafe { MmapOptions::new().map_exec(&self.file) }.unwrap())
            }
            ("hold", _) => std::mem::forget(self.file.try_clone().unwrap()),
            ("close", _) => self.file = File::open("/dev/null").unwrap(),
            ("page-out-copy", _) => system::page_out(self.copy.as_ref().unwrap()),
            ("free-copy", _) => self.copy = None,
            ("pack", &[length]) => self.pack(length),
            ("send", _) => system::send_to_nowhere(&self.file),
            ("try-locks", &[count, kibibytes]) => (0..count).for_each(|piece| {
                drop(system::lock(self.map(), piece * (kibibytes << 10), kibibytes << 10))
            }),
            ("read", _) => read_all(&self.file),
            ("read-part", &[start, length]) => {
                // Through a duplicate, which shares the position.
                self.file.seek(SeekFrom::Start((start as u64) << 20)).unwrap();
                read_all(self.file.try_clone().unwrap().take((length as u64) << 20));
            }
            ("read-direct-unaligned", _) => {
                let file =
                    OpenOptions::new().read(true).custom_flags(libc::O_DIRECT).open(&self.path);
                file.unwrap().read_at(&mut [0; 3], 1).unwrap_err();
            }
            ("read-direct", _) => {
                read_all(
                    OpenOptions::new()
                        .read(true)
                        .custom_flags(libc::O_DIRECT)
                        .open(&self.path)
                        .unwrap(),
                );
            }
            _ => panic!("unknown action {verb} {numbers:?}"),
        }
    }

    /// Makes the copy a mebibyte at a time, which is a tensor of the tests' models.
    pub fn copy_each(&mut self, start: usize, length: usize, transfer: impl Fn(&[u8], &mut [u8])) {
        let mut copy = MmapMut::map_anon(length << 20).unwrap();
        let tensors = self.bytes()[start << 20..].chunks(MIB);
        tensors.zip(copy.chunks_mut(MIB)).for_each(|(from, to)| transfer(from, to));
        self.copy = Some(copy);
    }

    /// Writes the first mebibytes to `packed` unless that exists, and maps it instead of the model.
    fn pack(&mut self, length: usize) {
        if let Ok(mut packed) = File::create_new("packed") {
            let tensors = self.bytes()[..length << 20].chunks(MIB);
            tensors.for_each(|tensor| packed.write_all(&[tensor].concat()).unwrap());
        }
        let packed = MmapOptions::new().map_raw_read_only(&File::open("packed").unwrap());
        std::mem::forget(self.map.replace(packed.unwrap()));
    }

    /// The copy, if there is one.
    fn weights(&self) -> &[u8] {
        self.copy.as_deref().unwrap_or_else(|| self.bytes())
    }

    /// The first mebibyte is the header.
    fn tensors(&self) -> Vec<usize> {
        (1..self.weights().len() / MIB).collect()
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping is that long, and nobody changes the file meanwhile.
        unsafe { std::slice::from_raw_parts(self.map().as_ptr(), self.map().len()) }
    }

    fn map(&self) -> &MmapRaw {
        self.map.as_ref().expect("`map` comes first")
    }

    fn touch(&self, page: usize) {
        touch(self.map(), page);
    }

    /// A private mapping whose first byte is 42.
    fn changed_copy(&self) -> MmapMut {
        // SAFETY: nobody changes the file meanwhile.
        let mut copy = unsafe { MmapOptions::new().map_copy(&self.file) }.unwrap();
        copy[0] = 42;
        copy
    }

    /// Another thread writes 42 to one page after another, slowly enough to span some phases.
    fn write_each_page(&self) -> thread::JoinHandle<()> {
        let (start, length) = (self.map().as_mut_ptr().expose_provenance(), self.map().len());
        thread::spawn(move || {
            for address in (start..start + length).step_by(system::page_size()) {
                let began = std::time::Instant::now();
                // SAFETY: the mapping is writable, and outlives the thread.
                unsafe { std::ptr::with_exposed_provenance_mut::<u8>(address).write_volatile(42) };
                while began.elapsed().as_micros() < 20 {}
            }
        })
    }

    /// Takes `count` minor faults, `stride` bytes apart in a cycle, and prints the nanoseconds.
    fn refault(&self, count: usize, stride: usize) {
        let (places, started) = (self.map().len() / stride, std::time::Instant::now());
        for place in (0..count).map(|fault| fault % places) {
            if place == 0 {
                system::unmap_pages(self.map());
            }
            self.touch(place * stride / system::page_size());
        }
        println!("{}", started.elapsed().as_nanos());
    }

    /// The same, with a system call before each fault.
    fn refault_each(&self, count: usize) {
        let started = std::time::Instant::now();
        for _ in 0..count {
            system::advise(self.map(), 0, system::page_size(), libc::MADV_DONTNEED);
            self.touch(0);
        }
        println!("{}", started.elapsed().as_nanos());
    }

    /// Touches `count` distinct pages in a shuffled order, shared among the threads.
    fn scatter(&self, count: usize, threads: usize) {
        let mut pages: Vec<usize> = (0..self.map().len() / system::page_size()).collect();
        let mut state: u64 = 1;
        for last in (1..pages.len()).rev() {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            pages.swap(last, (state >> 33) as usize % (last + 1));
        }
        thread::scope(|scope| {
            for share in pages[..count].chunks(count.div_ceil(threads)) {
                scope.spawn(|| share.iter().for_each(|&page| self.touch(page)));
            }
        });
    }
}

fn touch(map: &MmapRaw, page: usize) {
    let offset = page * system::page_size();
    assert!(offset < map.len());
    // SAFETY: the byte lies inside the mapping.
    unsafe { map.as_ptr().add(offset).read_volatile() };
}

fn read_all(mut from: impl Read) {
    // A mapping, because direct reads need aligned memory.
    let mut buffer = MmapMut::map_anon(256 << 10).unwrap();
    while from.read(&mut buffer).unwrap() > 0 {}
}
