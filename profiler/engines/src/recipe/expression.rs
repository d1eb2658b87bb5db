//! The expressions by which a recipe reads a call's values, such as `arg1` or `[[arg0 + 16] + 8 *
//! i]`, and conditions on them.

use std::str::FromStr;

/// The longest expression: ample for any real pointer chain, and a bound on the parser's recursion.
const MAX_LENGTH: usize = 256;
/// A `text(…)` condition compares at most this many bytes.
const MAX_TEXT_BYTES: usize = 64;

/// A thread at the first instruction of a function.
pub struct Call<'a> {
    pub tid: u32,
    pub function: u64,
    pub stack_pointer: u64,
    /// `None` when the return will not be seen.
    pub return_address: Option<u64>,
    pub arguments: [u64; 6],
    /// Reads the process's memory at an address into the buffer, and returns the bytes read.
    pub read: &'a dyn Fn(u64, &mut [u8]) -> usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Number(u64),
    Argument(usize),
    StackPointer,
    /// `i`: the index of a token in its batch.
    Index,
    /// `[…]`: the 64-bit word at an address.
    Word(Box<Value>),
    /// `u32(…)`: the low 32 bits. The upper half of a register that holds an `int` is arbitrary.
    LowWord(Box<Value>),
    Operation(Operator, Box<[Value; 2]>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    comparison: Comparison,
    wants_equal: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Comparison {
    Numbers(Value, Value),
    /// The C string at an address, against this text.
    Text(Value, String),
}

impl Value {
    /// `None` when an address on the way cannot be read.
    pub fn of(&self, call: &Call, index: u64) -> Option<u64> {
        Some(match self {
            &Self::Number(number) => number,
            &Self::Argument(number) => call.arguments[number],
            Self::StackPointer => call.stack_pointer,
            Self::Index => index,
            Self::Word(address) => {
                let mut bytes = [0; 8];
                // A short read is accepted, since an `int` may lie at the very end of its mapping.
                let length = (call.read)(address.of(call, index)?, &mut bytes);
                (length >= size_of::<u32>()).then(|| u64::from_le_bytes(bytes))?
            }
            Self::LowWord(value) => value.low_word(call, index)?.into(),
            Self::Operation(operator, terms) => {
                let (left, right) = (terms[0].of(call, index)?, terms[1].of(call, index)?);
                match operator {
                    Operator::Add => left.wrapping_add(right),
                    Operator::Subtract => left.wrapping_sub(right),
                    Operator::Multiply => left.wrapping_mul(right),
                    Operator::Divide => left.checked_div(right)?,
                }
            }
        })
    }

    pub fn low_word(&self, call: &Call, index: u64) -> Option<u32> {
        self.of(call, index).map(|value| value as u32)
    }

    pub fn reads_memory(&self) -> bool {
        match self {
            Self::Word(_) => true,
            Self::LowWord(value) => value.reads_memory(),
            Self::Operation(_, terms) => terms.iter().any(Self::reads_memory),
            Self::Number(_) | Self::Argument(_) | Self::StackPointer | Self::Index => false,
        }
    }
}

impl Condition {
    /// False, whichever the operator, when a side cannot be read.
    pub fn holds(&self, call: &Call) -> bool {
        self.is_equal(call) == Some(self.wants_equal)
    }

    pub fn reads_memory(&self) -> bool {
        match &self.comparison {
            Comparison::Numbers(left, right) => left.reads_memory() || right.reads_memory(),
            Comparison::Text(..) => true,
        }
    }

    fn is_equal(&self, call: &Call) -> Option<bool> {
        match &self.comparison {
            Comparison::Numbers(left, right) => Some(left.of(call, 0)? == right.of(call, 0)?),
            Comparison::Text(address, wanted) => {
                let mut bytes = [0; MAX_TEXT_BYTES];
                let length = (call.read)(address.of(call, 0)?, &mut bytes);
                let text = bytes[..length].split(|&byte| byte == 0).next()?;
                let wanted = &wanted.as_bytes()[..wanted.len().min(MAX_TEXT_BYTES)];
                (length > 0).then_some(text == wanted)
            }
        }
    }
}

impl FromStr for Value {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("a value has at most {MAX_LENGTH} characters"));
        }
        let mut parser = Parser { rest: &text.to_ascii_lowercase() };
        let value = parser.sum()?;
        match parser.rest.trim() {
            "" => Ok(value),
            rest => Err(format!("expected `+`, `-`, `*` or `/` before `{rest}`")),
        }
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let operator = text.find(['=', '!']).and_then(|at| Some((at, text.get(at..at + 2)?)));
        let Some((at, operator @ ("==" | "!="))) = operator else {
            return Err("a condition is `VALUE == VALUE` or `VALUE != VALUE`".to_owned());
        };
        let (left, right) = (text[..at].trim(), text[at + 2..].trim());
        let address = left.strip_prefix("text(").and_then(|rest| rest.strip_suffix(')'));
        let comparison = match address {
            None => Comparison::Numbers(left.parse()?, right.parse()?),
            Some(address) => {
                let wanted = right.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
                let wanted = wanted.ok_or("compare `text(…)` with a name in single quotes")?;
                Comparison::Text(address.parse()?, wanted.to_owned())
            }
        };
        Ok(Self { comparison, wants_equal: operator == "==" })
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    fn sum(&mut self) -> Result<Value, String> {
        self.chain([("+", Operator::Add), ("-", Operator::Subtract)], Self::product)
    }

    fn product(&mut self) -> Result<Value, String> {
        self.chain([("*", Operator::Multiply), ("/", Operator::Divide)], Self::operand)
    }

    fn chain(
        &mut self,
        operators: [(&str, Operator); 2],
        term: fn(&mut Self) -> Result<Value, String>,
    ) -> Result<Value, String> {
        let mut value = term(self)?;
        while let Some((_, operator)) = operators.into_iter().find(|(sign, _)| self.take(sign)) {
            value = Value::Operation(operator, Box::new([value, term(self)?]));
        }
        Ok(value)
    }

    fn operand(&mut self) -> Result<Value, String> {
        if self.take("[") {
            return self.closed_by("]").map(Value::Word);
        }
        if self.take("(") {
            return self.closed_by(")").map(|inside| *inside);
        }
        if self.take("u32(") {
            return self.closed_by(")").map(Value::LowWord);
        }
        let length = self.rest.find(|c: char| !c.is_ascii_alphanumeric());
        let (word, rest) = self.rest.split_at(length.unwrap_or(self.rest.len()));
        let argument = word.strip_prefix("arg").and_then(|n| n.parse().ok()).filter(|&n| n < 6);
        let number = match word.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => word.parse().ok(),
        };
        let value = match word {
            "sp" => Some(Value::StackPointer),
            "i" => Some(Value::Index),
            _ => argument.map(Value::Argument).or(number.map(Value::Number)),
        };
        let at = std::mem::replace(&mut self.rest, rest);
        value.ok_or_else(|| {
            format!("expected a number, arg0 to arg5, sp, i, […] or u32(…) at `{at}`")
        })
    }

    fn closed_by(&mut self, bracket: &str) -> Result<Box<Value>, String> {
        let inside = self.sum()?;
        self.take(bracket)
            .then(|| Box::new(inside))
            .ok_or_else(|| format!("a `{bracket}` is missing"))
    }

    /// Skips white space, and then `token` if that comes next.
    fn take(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).inspect(|rest| self.rest = rest).is_some()
    }
}
