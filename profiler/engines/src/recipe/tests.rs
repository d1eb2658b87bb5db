//! Reading recipes, and working out their values.

use super::*;

const RECIPE: &str =
    "[[recipe]]\nengine = \"mine\"\nsymbols = [\"run\"]\nstep = \"decode\"\ntokens = \"arg1\"\n";

/// Memory begins at 0x100 with a pointer to 0x108, where there is a word, a name, and a last int.
fn with_call<T>(work: impl FnOnce(&Call) -> T) -> T {
    let memory =
        [&0x108u64.to_le_bytes()[..], &(7u64 << 32 | 5).to_le_bytes(), b"abc\0", &[9, 0, 0, 0]]
            .concat();
    let read = |address: u64, buffer: &mut [u8]| {
        let rest = memory.get(address.wrapping_sub(0x100) as usize..).unwrap_or_default();
        buffer.iter_mut().zip(rest).map(|(to, from)| *to = *from).count()
    };
    let arguments = [0x100, 3, 0, 0, 0, 0];
    work(&Call {
        tid: 1,
        function: 0,
        stack_pointer: 0xf8,
        return_address: None,
        arguments,
        read: &read,
    })
}

#[test]
fn values_follow_chains_of_pointers() {
    for (text, expected) in [
        ("arg1", Some(3)),
        ("1 + arg1 * 0x10 + i", Some(51)),
        ("(arg0 - 16 - 0x10) / 8 * 2", Some(56)),
        ("1 / arg2", None),
        ("u32([[ARG0]])", Some(5)),
        ("[[sp+8]]", Some(7 << 32 | 5)),
        ("[arg0 + 10 * i]", Some(9)),
        ("[[arg2] + 8]", None),
    ] {
        let value: Value = text.parse().unwrap();
        assert_eq!(with_call(|call| value.of(call, 2)), expected, "{text}");
    }
}

#[test]
fn a_condition_on_what_cannot_be_read_is_false_either_way() {
    for (text, expected) in [
        ("arg1 == 3", true),
        ("arg1 != 3", false),
        ("text(arg0 + 16) == 'abc'", true),
        ("text(arg0 + 16) == 'ab'", false),
        ("[arg2] == 0", false),
        ("[arg2] != 0", false),
        ("text(arg2) != 'abc'", false),
    ] {
        let condition: Condition = text.parse().unwrap();
        assert_eq!(with_call(|call| condition.holds(call)), expected, "{text}");
    }
}

#[test]
fn a_recipe_reads_the_same_however_it_was_typed() {
    let clean = format!("{:?}", Recipes::parse(RECIPE, None).unwrap());
    for typed in [
        format!("My own engine\n\n{RECIPE}"),
        RECIPE.replace("[[recipe]]", "[Recipe]").replace("tokens", "Tokens"),
        RECIPE.replace("[\"run\"]", "'run';"),
    ] {
        assert_eq!(format!("{:?}", Recipes::parse(&typed, None).unwrap()), clean, "{typed}");
    }
}

#[test]
fn each_mistake_is_named_with_its_line() {
    for (from, to, expected) in [
        ("tokens", "tokns", "line 5: there is no key `tokns`; did you mean `tokens`?"),
        ("arg1", "arg6", "line 5: `tokens`: expected a number"),
        ("arg1", "[arg1 + 8", "line 5: `tokens`: a `]` is missing"),
        ("\"arg1\"", "{ x86_64 = 'arg1' }", "line 5: `tokens`: `aarch64` is missing"),
        ("\"decode\"", "decode", "line 4:"),
        ("\"decode\"", "'two words'", "line 4: `step`: a phase name is one word"),
        ("step =", "enter =", "line 5: `tokens` has no meaning"),
        ("step = \"decode\"", "", "line 1: this recipe does nothing"),
        ("step = \"decode\"", "clears = '[arg0]'", "line 1: a call that fills or clears"),
        ("\"run\"", "'run(int)'", "line 3: `symbols`: expected a function's name"),
        ("engine = \"mine\"", "", "line 1: `engine` is missing"),
        ("[[recipe]]\n", "", "line 1: `engine` must come under a line `[[recipe]]`"),
        ("[[recipe]]", "[advice]", "line 1: `[advice]` needs a table `[engine]`"),
        (RECIPE, "[engine]\nname = 'a'\ncache_file = 'b'", "line 3: there is no key `cache_file`;"),
        (RECIPE, "[engine]\nname = 'a'\nnever_maps = '/b'", "line 3: `never_maps`: expected a"),
        (RECIPE, "[[engine]]\nname = 'a'\n[[engine]]", "line 3: a file describes one engine"),
        (RECIPE, "# nothing", "it has no recipe"),
    ] {
        let error = Recipes::parse(&RECIPE.replace(from, to), None).unwrap_err();
        assert!(error.starts_with(expected), "{to}: {error}");
    }
}
