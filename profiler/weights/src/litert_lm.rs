//! LiteRT-LM's bundle: a list of sections, of which the models are TFLite files.

use crate::bundle::{self, Part};
use crate::collector::type_name;
use crate::flatbuffer::{Slot, Table};
use crate::source::{ReadSeek, Source};
use crate::{Error, Format, Tensor, limits};

const HEADER_OFFSET: u64 = 32;
const HEADER_SECTIONS: Slot = 1;
const SECTIONS_LIST: Slot = 0;
const SECTION_ITEMS: Slot = 0;
const SECTION_START: Slot = 1;
const SECTION_END: Slot = 2;
const SECTION_KIND: Slot = 3;
const ITEM_KEY: Slot = 0;
const ITEM_TYPE: Slot = 1;
const ITEM_VALUE: Slot = 2;
const STRING_TYPE: u64 = 9;
const MODEL_KIND: u64 = 3;
const KINDS: &str = "- data - model tokenizer metadata tokenizer weights metadata metadata";

pub fn read_tensors(
    reader: &mut dyn ReadSeek,
    size: u64,
    depth: u32,
) -> Result<Vec<Tensor>, Error> {
    let sections = sections(&Source::new(reader, size, "LiteRT-LM"))?;
    let models = sections.iter().filter(|section| section.format.is_some()).count();
    bundle::table(reader, &sections, models > 1, size, depth)
}

fn sections(source: &Source) -> Result<Vec<Part>, Error> {
    let header = Table::root_at(source, HEADER_OFFSET)?;
    let list = header.table(HEADER_SECTIONS)?.ok_or_else(|| source.invalid("no sections"))?;
    let list = list.tables(SECTIONS_LIST)?;
    source.at_most(list.count, limits::ZIP_MODELS as u64, "sections")?;
    let parts = list.iter().map(|section| {
        let section = section?;
        let (start, end) = (section.number::<8>(SECTION_START)?, section.number::<8>(SECTION_END)?);
        let kind = section.number::<1>(SECTION_KIND)?;
        Ok(Part {
            name: model_type(section)?.unwrap_or_else(|| type_name(KINDS, kind)),
            bytes: start..source.end_of(start, end.saturating_sub(start))?,
            format: (kind == MODEL_KIND).then_some(Format::Tflite),
        })
    });
    parts.collect()
}

/// Such as `tf_lite_prefill_decode`.
fn model_type(section: Table) -> Result<Option<String>, Error> {
    for item in section.tables(SECTION_ITEMS)?.iter() {
        let item = item?;
        if item.string(ITEM_KEY)? == "model_type" && item.number::<1>(ITEM_TYPE)? == STRING_TYPE {
            return item.table(ITEM_VALUE)?.map(|value| value.string(0)).transpose();
        }
    }
    Ok(None)
}
