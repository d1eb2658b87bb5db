use std::path::{Path, PathBuf};

/// Names every part of a split model: `x-00001-of-00003.gguf` gives all three, in order.
///
/// Any other name gives just `path`. The files need not exist.
pub fn split_siblings(path: &Path) -> Vec<PathBuf> {
    all_parts(path).unwrap_or_else(|| vec![path.to_owned()])
}

fn all_parts(path: &Path) -> Option<Vec<PathBuf>> {
    let extension = path.extension()?.to_str()?;
    if !["gguf", "safetensors"].iter().any(|known| extension.eq_ignore_ascii_case(known)) {
        return None;
    }
    let (rest, count) = path.file_stem()?.to_str()?.rsplit_once("-of-")?;
    let (stem, index) = rest.rsplit_once('-')?;
    let (index, count) = (five_digits(index)?, five_digits(count)?);
    let part = |index| path.with_file_name(format!("{stem}-{index:05}-of-{count:05}.{extension}"));
    (1..=count).contains(&index).then(|| (1..=count).map(part).collect())
}

fn five_digits(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| text.len() == 5 && !text.starts_with('+'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_names_them_all() {
        assert_eq!(
            split_siblings(Path::new("dir/a-of-b-00002-of-00002.gguf")),
            ["dir/a-of-b-00001-of-00002.gguf", "dir/a-of-b-00002-of-00002.gguf"].map(PathBuf::from)
        );
    }

    #[test]
    fn other_names_stand_alone() {
        for name in ["x.gguf", "x-00004-of-00003.gguf", "x-1-of-3.gguf", "x-00001-of-00002.txt", ""]
        {
            assert_eq!(split_siblings(Path::new(name)), [PathBuf::from(name)]);
        }
    }
}
