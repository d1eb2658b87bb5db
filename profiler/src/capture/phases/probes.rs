//! Places uprobes in each traced process as it maps code, so late-loaded libraries are covered.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    ops::Range,
    path::Path,
    rc::Rc,
};

use super::{recipes::Recipe, symbols};
use crate::capture::{
    backend::{Ebpf, ProbeKind, Registers, perf_event::PerfEvent},
    models::{StatKey, stat_key},
    proc,
    recorder::Recorder,
};

const UNMAP_SYMBOL: &str = "munmap";

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// An index into the recipes.
    Recipe(usize),
    /// Where a step function returns to. A plain uprobe there leaves the stack alone, which a
    /// uretprobe would not.
    Return,
    Unmap,
}

#[derive(Clone)]
struct Site {
    code: Rc<File>,
    key: StatKey,
    offset: u64,
    role: Role,
}

#[derive(Default)]
struct ProcessProbes {
    by_address: HashMap<u64, Site>,
    /// These outlive an exec, and fire again if the new program maps the same file.
    attached: HashMap<(StatKey, u64), PerfEvent>,
    watches_unmap: bool,
}

pub struct Probes {
    recipes: Vec<Recipe>,
    matched_recipes: HashSet<usize>,
    sites_by_file: HashMap<StatKey, Vec<Site>>,
    processes: HashMap<u32, ProcessProbes>,
}

/// What placing a probe needs.
pub struct Tools<'a> {
    pub backend: &'a Ebpf,
    pub recorder: &'a mut Recorder,
}

impl Probes {
    pub fn new(recipes: Vec<Recipe>) -> Self {
        let (sites_by_file, processes) = Default::default();
        Self { recipes, matched_recipes: HashSet::new(), sites_by_file, processes }
    }

    pub fn recipe(&self, index: usize) -> &Recipe {
        &self.recipes[index]
    }

    pub fn role_at(&self, pid: u32, address: u64) -> Option<Role> {
        Some(self.processes.get(&pid)?.by_address.get(&address)?.role)
    }

    /// Process `pid` has mapped the file behind `link` as code, from `offset` on.
    pub fn code_mapped(
        &mut self,
        pid: u32,
        link: &Path,
        addresses: Range<u64>,
        offset: u64,
        mut tools: Tools,
    ) {
        let Some(key) = link.metadata().ok().filter(|it| it.is_file()).map(|it| stat_key(&it))
        else {
            return;
        };
        if !self.sites_by_file.contains_key(&key) {
            let sites = self.find_sites(link, key).unwrap_or_default();
            self.sites_by_file.insert(key, sites);
        }
        let process = self.processes.entry(pid).or_default();
        for site in &self.sites_by_file[&key] {
            let address = site
                .offset
                .checked_sub(offset)
                .and_then(|inside| addresses.start.checked_add(inside));
            if let Some(address) = address.filter(|address| addresses.contains(address)) {
                process.place(pid, address, site.clone(), &mut tools);
            }
        }
    }

    /// Holds the process before it unmaps a model. Gives whether that is possible.
    pub fn watch_unmap(&mut self, pid: u32, mut tools: Tools) -> bool {
        let process = self.processes.entry(pid).or_default();
        process.watches_unmap = true;
        let sites = process.by_address.values().filter(|site| site.role == Role::Unmap);
        let sites: Vec<_> = sites.cloned().collect();
        sites.iter().filter(|site| process.attach(pid, site, &mut tools)).count() > 0
    }

    /// Probes the place to which the function that `tid` is entering will return.
    pub fn watch_return(
        &mut self,
        pid: u32,
        tid: u32,
        registers: &Registers,
        mut tools: Tools,
    ) -> Option<()> {
        let address = match cfg!(target_arch = "x86_64") {
            true => u64::from_ne_bytes(proc::read_memory(tid, registers.stack_pointer)?),
            false => registers.link_register,
        };
        let process = self.processes.entry(pid).or_default();
        if !process.by_address.contains_key(&address) {
            let maps = proc::memory_maps(tid, "maps").ok()?;
            let map = maps.iter().find(|map| (map.address.0..map.address.1).contains(&address))?;
            let code = File::open(proc::mapped_file(tid, map)?).ok()?;
            let (key, offset) =
                (stat_key(&code.metadata().ok()?), address - map.address.0 + map.offset);
            process.place(
                pid,
                address,
                Site { code: code.into(), key, offset, role: Role::Return },
                &mut tools,
            );
        }
        Some(())
    }

    pub fn forked(&mut self, parent: u32, child: u32, mut tools: Tools) {
        let sites = self.processes.get(&parent).map(|parent| parent.by_address.clone());
        let process = self.processes.entry(child).or_default();
        for (address, site) in sites.unwrap_or_default() {
            process.place(child, address, site, &mut tools);
        }
    }

    pub fn execed(&mut self, pid: u32) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.by_address.clear();
            process.watches_unmap = false;
        }
    }

    /// Closing a uprobe takes tens of milliseconds, so it happens on another thread.
    pub fn remove(&mut self, pid: u32) {
        if let Some(ProcessProbes { attached, .. }) = self.processes.remove(&pid) {
            for probe in attached.into_values() {
                drop(std::thread::Builder::new().spawn(|| drop(probe)));
            }
        }
    }

    /// The `--probe` options whose symbol was never found.
    pub fn unmatched_options(&self) -> impl Iterator<Item = &str> {
        let unmatched = self
            .recipes
            .iter()
            .enumerate()
            .filter(|(index, _)| !self.matched_recipes.contains(index));
        unmatched.filter_map(|(_, recipe)| recipe.option.as_deref())
    }

    fn find_sites(&mut self, link: &Path, key: StatKey) -> Option<Vec<Site>> {
        let path = link.read_link().unwrap_or_else(|_| link.to_owned());
        let mut wanted = vec![(UNMAP_SYMBOL, Role::Unmap)];
        for (index, recipe) in self.recipes.iter().enumerate() {
            if recipe.file.as_ref().is_none_or(|named| is_same_code(named, &path, key)) {
                wanted.extend(
                    recipe.symbols.iter().map(|symbol| (symbol.as_str(), Role::Recipe(index))),
                );
            }
        }
        let code = Rc::new(File::open(link).ok()?);
        let names: Vec<_> = wanted.iter().map(|(name, _)| *name).collect();
        let mut sites = Vec::new();
        for (offset, name) in symbols::find(&code, &names)? {
            let role = wanted[name].1;
            if let Role::Recipe(index) = role {
                self.matched_recipes.insert(index);
            }
            sites.push(Site { code: code.clone(), key, offset, role });
        }
        Some(sites)
    }
}

/// `named` is a path to the file, or its name with or without a library's version.
fn is_same_code(named: &Path, path: &Path, key: StatKey) -> bool {
    let (name, wanted) =
        (path.file_name().unwrap_or_default().to_string_lossy(), named.to_string_lossy());
    name.strip_prefix(&*wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        || named.metadata().is_ok_and(|metadata| stat_key(&metadata) == key)
}

impl ProcessProbes {
    /// Of two recipes for one function, the later wins.
    fn place(&mut self, pid: u32, address: u64, site: Site, tools: &mut Tools) {
        if site.role != Role::Unmap || self.watches_unmap {
            self.attach(pid, &site, tools);
        }
        self.by_address.insert(address, site);
    }

    fn attach(&mut self, pid: u32, site: &Site, tools: &mut Tools) -> bool {
        if self.attached.contains_key(&(site.key, site.offset)) {
            return true;
        }
        let kind = match site.role {
            Role::Recipe(_) => ProbeKind::Hold,
            Role::Return => ProbeKind::Pass,
            Role::Unmap => ProbeKind::HoldIfUnmappingModel,
        };
        match tools.backend.probe(&site.code, site.offset, pid, kind) {
            Ok(probe) => return self.attached.insert((site.key, site.offset), probe).is_none(),
            Err(error) if kind == ProbeKind::Hold && error.raw_os_error() != Some(libc::ESRCH) => {
                tools.recorder.warn(format!(
                    "the engine's functions could not be probed: {error}; take the phases from its \
                     output with --phase-on"
                ));
            }
            Err(_) => {}
        }
        false
    }
}
