//! Places uprobes in each traced process as it maps code, so late-loaded libraries are covered.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    ops::Range,
    path::Path,
    rc::Rc,
};

use super::{recipes::Recipe, symbols};
use crate::{
    capture::{
        backend::{Backend, ProbeKind, Registers},
        recorder::Recorder,
    },
    sys::{
        proc,
        stat::{StatKey, stat_key},
    },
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
    attached: HashSet<(u32, StatKey, u64)>,
    /// Probed besides the first, where a probe covers one thread only.
    threads: Vec<u32>,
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
    pub backend: &'a mut dyn Backend,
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
            let maps = proc::memory_maps(tid).ok()?;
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

    /// Where a probe covers one thread only, covers `tid` too.
    pub fn cover_thread(&mut self, pid: u32, tid: u32, mut tools: Tools) {
        let process = self.processes.entry(pid).or_default();
        if tools.backend.probes_single_threads() && tid != pid && !process.threads.contains(&tid) {
            process.threads.push(tid);
            for (address, site) in process.by_address.clone() {
                process.place(pid, address, site, &mut tools);
            }
        }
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

    pub fn remove(&mut self, pid: u32, backend: &mut dyn Backend) {
        let threads = self.processes.remove(&pid).map_or(Vec::new(), |process| process.threads);
        threads.into_iter().chain([pid]).for_each(|owner| backend.remove_probes(owner));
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

    /// Gives whether the process's first thread is covered.
    fn attach(&mut self, pid: u32, site: &Site, tools: &mut Tools) -> bool {
        for tid in self.threads.clone() {
            self.attach_for(tid, site, tools);
        }
        self.attach_for(pid, site, tools)
    }

    fn attach_for(&mut self, owner: u32, site: &Site, tools: &mut Tools) -> bool {
        if self.attached.contains(&(owner, site.key, site.offset)) {
            return true;
        }
        let kind = match site.role {
            Role::Recipe(_) => ProbeKind::Hold,
            Role::Return => ProbeKind::Pass,
            Role::Unmap => ProbeKind::HoldIfUnmappingModel,
        };
        match tools.backend.probe(&site.code, site.offset, owner, kind) {
            Ok(()) => return self.attached.insert((owner, site.key, site.offset)),
            Err(error) if kind == ProbeKind::Hold && error.raw_os_error() != Some(libc::ESRCH) => {
                tools.recorder.warn(format!(
                    "the engine's functions could not be probed: {error}; probes need root, and \
                     --phase-on takes the phases from the output instead"
                ));
            }
            Err(_) => {}
        }
        false
    }
}
