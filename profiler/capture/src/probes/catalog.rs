//! Which functions of interest each file of code holds.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    path::Path,
    rc::Rc,
};

use faultscope_engines::recipe::Recipe;
use faultscope_phases::ggml::GATHER_FUNCTION;
use faultscope_sys::{
    stat::{StatKey, stat_key},
    symbol_names::Names,
    symbols::Code,
};

use crate::sections::{self, SectionFunction};

/// In glibc, musl and bionic, `exit` and `_exit` both come to this function.
const EXIT: &str = "_Exit";

/// An instruction, as a uprobe names it.
#[derive(Clone)]
pub struct CodePlace {
    pub file: Rc<File>,
    pub offset: u64,
}

/// Why a function is of interest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// Indices into the recipes, and into that recipe's symbols.
    Recipe {
        recipe: usize,
        symbol: usize,
    },
    Section(SectionFunction),
    Route,
    Unmap,
    Exit,
}

#[derive(Default)]
pub struct Catalog {
    /// By file, and offset of the mapping.
    by_file: HashMap<(StatKey, u64), Vec<(Purpose, CodePlace)>>,
    matched_recipes: HashSet<usize>,
    /// Made at the first search, since the recipes stay the same.
    names: Option<Names>,
}

impl Catalog {
    /// `link` opens the file, which is mapped from `offset` on. Results are cached.
    pub fn functions_in(
        &mut self,
        link: &Path,
        offset: u64,
        recipes: &[Recipe],
    ) -> &[(Purpose, CodePlace)] {
        let Some(metadata) = link.metadata().ok().filter(|metadata| metadata.is_file()) else {
            return &[];
        };
        let key = stat_key(&metadata);
        self.by_file.entry((key, offset)).or_insert_with(|| {
            let names = self.names.get_or_insert_with(|| names_of_interest(recipes));
            let found = search(link, key, offset, recipes, names).unwrap_or_default();
            self.matched_recipes.extend(found.iter().filter_map(|(purpose, _)| match purpose {
                Purpose::Recipe { recipe, .. } => Some(recipe),
                Purpose::Section(_) | Purpose::Route | Purpose::Unmap | Purpose::Exit => None,
            }));
            found
        })
    }

    pub fn has_matched(&self, recipe: usize) -> bool {
        self.matched_recipes.contains(&recipe)
    }
}

/// The functions that are sought whatever the recipes are.
fn own_functions() -> impl Iterator<Item = (Purpose, &'static str)> {
    let of_sections =
        sections::FUNCTIONS.into_iter().enumerate().flat_map(|(pair, [begin, end])| {
            [(false, begin), (true, end)]
                .map(|(ends, symbol)| (Purpose::Section(SectionFunction { pair, ends }), symbol))
        });
    let others =
        [(Purpose::Unmap, "munmap"), (Purpose::Exit, EXIT), (Purpose::Route, GATHER_FUNCTION)];
    others.into_iter().chain(of_sections)
}

fn names_of_interest(recipes: &[Recipe]) -> Names {
    let of_recipes = recipes
        .iter()
        .flat_map(|recipe| recipe.symbols.iter().chain(&recipe.beside).chain(&recipe.unless));
    let mut names = Vec::from_iter(of_recipes.map(String::as_str));
    for (_, symbol) in own_functions() {
        names.push(symbol);
    }
    Names::new(names)
}

fn search(
    link: &Path,
    key: StatKey,
    offset: u64,
    recipes: &[Recipe],
    names: &Names,
) -> Option<Vec<(Purpose, CodePlace)>> {
    let file = Rc::new(File::open(link).ok()?);
    let code = Code::read(&file, offset)?;
    let mut path = link.read_link().unwrap_or_else(|_| link.to_owned());
    path.extend(code.entry());
    let functions = code.find_all(names);
    let offsets_of = |name: &str| functions.get(name).into_iter().flatten().copied();
    let mut found = Vec::new();
    for (purpose, symbol) in own_functions() {
        found.extend(offsets_of(symbol).map(|offset| (purpose, offset)));
    }
    for (index, recipe) in recipes.iter().enumerate() {
        let is_for_this_file =
            recipe.file.as_ref().is_none_or(|named| is_same_code(named, &path, key))
                && recipe.beside.as_deref().is_none_or(|symbol| functions.contains_key(symbol))
                && recipe.unless.as_deref().is_none_or(|symbol| !functions.contains_key(symbol));
        for (symbol, name) in recipe.symbols.iter().enumerate().filter(|_| is_for_this_file) {
            let purpose = Purpose::Recipe { recipe: index, symbol };
            found.extend(offsets_of(name).map(|offset| (purpose, offset)));
        }
    }
    let place = |offset| CodePlace { file: file.clone(), offset };
    Some(found.into_iter().map(|(purpose, offset)| (purpose, place(offset))).collect())
}

/// `named` is a path to the file, or its name with or without a library's version.
fn is_same_code(named: &Path, path: &Path, key: StatKey) -> bool {
    let (name, wanted) =
        (path.file_name().unwrap_or_default().to_string_lossy(), named.to_string_lossy());
    name.strip_prefix(&*wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        || named.metadata().is_ok_and(|metadata| stat_key(&metadata) == key)
}
