//! One ELF file's unwind tables and function names, read in place.

use std::{
    cell::OnceCell,
    fs::File,
    ops::{Deref, Range},
    path::Path,
    rc::Rc,
};

use faultscope_sys::{elf_image::ElfImage, symbol_names::demangled};
use framehop::{ExplicitModuleSectionInfo, Module};
use memmap2::Mmap;
use object::{
    Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind, read::elf::ElfFile64,
};

pub struct Code {
    name: String,
    bytes: Rc<Mmap>,
    /// The file offset of `bytes`.
    start: u64,
    /// Each function's addresses and where its name lies in the file, in order of address.
    functions: OnceCell<Vec<(Range<u64>, Range<usize>)>>,
}

#[derive(Clone)]
pub struct Section(Rc<Mmap>, Range<usize>);

impl Deref for Section {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.get(self.1.clone()).unwrap_or_default()
    }
}

impl Code {
    /// `offset` is that of a mapping of the file.
    pub fn open(link: &Path, offset: u64) -> Option<Self> {
        let ElfImage { bytes, start, entry } = ElfImage::around(&File::open(link).ok()?, offset)?;
        let mut path = link.read_link().unwrap_or_else(|_| link.to_owned());
        path.extend(entry);
        let name = path.file_name()?.to_string_lossy().into_owned();
        Some(Self { name, bytes: Rc::new(bytes), start, functions: OnceCell::new() })
    }

    fn elf(&self) -> Option<ElfFile64<'_>> {
        ElfFile64::parse(&**self.bytes).ok()
    }

    /// The ELF virtual address of the executable mapping that begins at `offset`.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (elf, offset) = (self.elf()?, offset.checked_sub(self.start)?);
        let mut segments = elf.segments().filter(|segment| segment.permissions().executable());
        segments.find_map(|segment| {
            let (start, length) = segment.file_range();
            (offset < start.saturating_add(length))
                .then(|| segment.address().wrapping_sub(start).wrapping_add(offset))
        })
    }

    pub fn module(&self, addresses: Range<u64>, bias: u64) -> Module<Section> {
        let elf = self.elf();
        let section = |name| elf.as_ref()?.section_by_name(name);
        let place = |name| {
            section(name)
                .map(|section| section.address()..section.address().saturating_add(section.size()))
        };
        let data = |name| {
            let (start, length) = section(name)?.file_range()?;
            Some(Section(self.bytes.clone(), start as usize..start.saturating_add(length) as usize))
        };
        let sections = ExplicitModuleSectionInfo {
            base_svma: 0,
            text_svma: place(".text"),
            text: None,
            stubs_svma: None,
            stub_helper_svma: None,
            got_svma: place(".got"),
            unwind_info: None,
            eh_frame_svma: place(".eh_frame"),
            eh_frame: data(".eh_frame"),
            eh_frame_hdr_svma: place(".eh_frame_hdr"),
            eh_frame_hdr: data(".eh_frame_hdr"),
            debug_frame: None,
            text_segment_svma: None,
            text_segment: None,
        };
        Module::new(self.name.clone(), addresses, bias, sections)
    }

    /// The function's name, or the file's name in brackets if no symbol covers the address.
    pub fn function_at(&self, address: u64) -> String {
        let functions = self.functions.get_or_init(|| self.list_functions().unwrap_or_default());
        let before = &functions[..functions.partition_point(|(at, _)| at.start <= address)];
        let Some((_, name)) = before.last().filter(|(at, _)| at.contains(&address)) else {
            return format!("[{}]", self.name);
        };
        let symbol = String::from_utf8_lossy(&self.bytes[name.clone()]);
        // A suffix such as `.cold` or `.isra.0` names a part or a copy of the function.
        let whole = symbol.split('.').next().filter(|whole| !whole.is_empty()).unwrap_or(&symbol);
        demangled(&symbol).or_else(|| demangled(whole)).unwrap_or_else(|| whole.to_owned())
    }

    fn list_functions(&self) -> Option<Vec<(Range<u64>, Range<usize>)>> {
        let elf = self.elf()?;
        let symbols = elf.symbols().chain(elf.dynamic_symbols());
        let defined = symbols.filter(|symbol| {
            symbol.kind() == SymbolKind::Text && symbol.is_definition() && symbol.size() > 0
        });
        let mut functions = Vec::from_iter(defined.filter_map(|symbol| {
            let name = symbol.name_bytes().ok()?;
            let start = name.as_ptr().addr().checked_sub(self.bytes.as_ptr().addr())?;
            Some((
                symbol.address()..symbol.address().saturating_add(symbol.size()),
                start..start + name.len(),
            ))
        }));
        functions.sort_by_key(|(addresses, _)| addresses.start);
        Some(functions)
    }
}
