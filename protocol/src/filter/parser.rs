//! Parses a selector and checks its types.
//!
//! ```text
//! or        = and {OR and}
//! and       = not {AND not}
//! not       = {NOT} predicate
//! predicate = sum [comparison sum | IS [NOT] NULL | [NOT] test]
//! test      = BETWEEN sum AND sum | IN "(" literal {"," literal} ")" | LIKE string [ESCAPE string]
//!           | (CONTAINS | STARTSWITH | ENDSWITH) string
//! sum       = product {("+" | "-") product}
//! product   = signed {("*" | "/") signed}
//! signed    = {"+" | "-"} (literal | name | "(" or ")")
//! ```
//!
//! Every `{…}` is a loop. Only the parentheses of the last rule recurse.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::ops::Range;

use super::expression::{Expression, Test};
use super::like::Pattern;
use super::number::{Number, Operator};
use super::token::{self, Kind, Token};
use super::{FilterError, FilterPart, MAX_NESTING, error};

/// JMS's, less the literals. It allows `contains` and the like as names, so they are not here.
const RESERVED: [&str; 8] = ["AND", "BETWEEN", "ESCAPE", "IN", "IS", "LIKE", "NOT", "OR"];
const ORDERINGS: [(&str, &[Ordering]); 4] =
    [("<", &[Less]), ("<=", &[Less, Equal]), (">", &[Greater]), (">=", &[Greater, Equal])];
const SUMS: [(&str, Operator); 2] = [("+", Operator::Add), ("-", Operator::Subtract)];
const PRODUCTS: [(&str, Operator); 2] = [("*", Operator::Multiply), ("/", Operator::Divide)];

type Parsed<T> = Result<T, FilterError>;

/// Gives `None` for a blank selector.
pub(super) fn parse(selector: &str) -> Parsed<Option<Expression>> {
    if selector.trim().is_empty() {
        return Ok(None);
    }
    let mut parser = Parser { selector, tokens: token::split(selector), next: 0 };
    parser.check_nesting()?;
    let whole = parser.or()?;
    if parser.peek().kind != Kind::End {
        return Err(parser.unexpected("an operator or the end"));
    }
    parser.typed(whole, Type::Condition).map(Some)
}

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Condition,
    Number,
    Text,
}

impl Type {
    /// Gives `None` for a property, which takes the type that its place asks for.
    fn of(expression: &Expression) -> Option<Self> {
        match expression {
            Expression::Tag | Expression::Property(_) => None,
            Expression::Number(_) | Expression::Arithmetic(..) => Some(Self::Number),
            Expression::Text(_) => Some(Self::Text),
            Expression::Null
            | Expression::Boolean(_)
            | Expression::Not(_)
            | Expression::And(_)
            | Expression::Or(_)
            | Expression::Test(..) => Some(Self::Condition),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Condition => "a condition",
            Self::Number => "a number",
            Self::Text => "a string",
        }
    }
}

/// An expression and the bytes that it came from, to blame if its type is wrong.
struct Operand {
    expression: Expression,
    span: Range<usize>,
}

struct Parser<'a> {
    selector: &'a str,
    tokens: Vec<Token<'a>>,
    /// Never passes the last token, which no rule accepts.
    next: usize,
}

impl<'a> Parser<'a> {
    fn check_nesting(&self) -> Parsed<()> {
        let (mut open, mut depth, mut first_over) = (0usize, 0, None);
        for token in &self.tokens {
            open = (open + usize::from(token.is("("))).saturating_sub(usize::from(token.is(")")));
            depth = depth.max(open);
            first_over = first_over.or((open > MAX_NESTING).then_some(token.start));
        }
        let Some(offset) = first_over else { return Ok(()) };
        let position = error::position(self.selector, offset);
        Err(FilterError::TooDeep { position, depth, limit: MAX_NESTING })
    }

    fn or(&mut self) -> Parsed<Operand> {
        self.conditions("OR", Self::and, Expression::Or)
    }

    fn and(&mut self) -> Parsed<Operand> {
        self.conditions("AND", Self::not, Expression::And)
    }

    fn conditions(
        &mut self,
        keyword: &str,
        term: fn(&mut Self) -> Parsed<Operand>,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed<Operand> {
        let first = term(self)?;
        if !self.peek().is(keyword) {
            return Ok(first);
        }
        let (start, mut terms) = (first.span.start, vec![self.typed(first, Type::Condition)?]);
        while self.take(keyword) {
            terms.push(self.read(term, Type::Condition)?);
        }
        Ok(self.since(start, join(terms)))
    }

    fn not(&mut self) -> Parsed<Operand> {
        let start = self.peek().start;
        if !self.take("NOT") {
            return self.predicate();
        }
        let mut twice = false;
        while self.take("NOT") {
            twice = !twice;
        }
        // One pair is kept, since it makes a condition of a property.
        let once = negate_if(true, self.read(Self::predicate, Type::Condition)?);
        Ok(self.since(start, negate_if(twice, once)))
    }

    fn predicate(&mut self) -> Parsed<Operand> {
        let subject = self.sum()?;
        let (negated, test) = if let Some(negated) = self.take_one_of(&[("=", false), ("<>", true)])
        {
            (negated, self.equals(&subject)?)
        } else if let Some(orderings) = self.take_one_of(&ORDERINGS) {
            self.check(&subject, Type::Number)?;
            (false, Test::Orders(orderings, self.read(Self::sum, Type::Number)?))
        } else if self.take("IS") {
            let negated = self.take("NOT");
            self.require("NULL", if negated { "NULL" } else { "NULL or NOT NULL" })?;
            (negated, Test::IsNull)
        } else {
            match (self.take("NOT"), self.test(&subject)?) {
                (negated, Some(test)) => (negated, test),
                (false, None) => return Ok(subject),
                (true, None) => {
                    let expected = "BETWEEN, IN, LIKE, CONTAINS, STARTSWITH or ENDSWITH";
                    return Err(self.unexpected(expected));
                }
            }
        };
        let test = Expression::Test(Box::new(subject.expression), Box::new(test));
        Ok(self.since(subject.span.start, negate_if(negated, test)))
    }

    fn equals(&mut self, subject: &Operand) -> Parsed<Test> {
        let other = self.sum()?;
        if let Some(null) = [subject, &other].iter().find(|it| it.expression == Expression::Null) {
            return Err(self.refuse(null.span.clone(), "a value (use IS NULL or IS NOT NULL)"));
        }
        if let Some(wanted) = Type::of(&subject.expression) {
            self.check(&other, wanted)?;
        }
        Ok(Test::Equals(other.expression))
    }

    fn test(&mut self, subject: &Operand) -> Parsed<Option<Test>> {
        let substring_tests = [
            ("CONTAINS", Test::Contains as fn(String) -> Test),
            ("STARTSWITH", Test::StartsWith),
            ("ENDSWITH", Test::EndsWith),
        ];
        Ok(Some(if self.take("BETWEEN") {
            self.check(subject, Type::Number)?;
            let low = self.read(Self::sum, Type::Number)?;
            self.require("AND", "AND")?;
            Test::Between(low, self.read(Self::sum, Type::Number)?)
        } else if self.take("IN") {
            self.list(subject)?
        } else if self.take("LIKE") {
            self.check(subject, Type::Text)?;
            Test::Like(self.pattern()?)
        } else if let Some(test) = self.take_one_of(&substring_tests) {
            self.check(subject, Type::Text)?;
            test(self.string()?)
        } else {
            return Ok(None);
        }))
    }

    fn list(&mut self, subject: &Operand) -> Parsed<Test> {
        self.require("(", "`(`")?;
        let first = self.peek();
        let test = if matches!(first.kind, Kind::Text(_)) {
            self.check(subject, Type::Text)?;
            Test::InTexts(self.items(Self::string)?.into_iter().collect())
        } else if first.kind == Kind::Number || first.is("+") || first.is("-") {
            self.check(subject, Type::Number)?;
            Test::InNumbers(self.items(|parser| {
                let negative = parser.signs() == Some(true);
                parser.number(negative)
            })?)
        } else {
            return Err(self.unexpected("a string in single quotes, or a number"));
        };
        self.require(")", "`,` or `)`")?;
        Ok(test)
    }

    fn items<T>(&mut self, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn pattern(&mut self) -> Parsed<Pattern> {
        let (span, pattern) = (self.peek().span(), self.string()?);
        let mut escape = None;
        if self.take("ESCAPE") {
            let (span, text) = (self.peek().span(), self.string()?);
            escape = Some(text.parse().map_err(|_| self.refuse(span, "exactly one character"))?);
        }
        Pattern::new(&pattern, escape).ok_or_else(|| {
            self.refuse(span, "`%`, `_` or the escape character after each escape character")
        })
    }

    fn sum(&mut self) -> Parsed<Operand> {
        self.arithmetic(&SUMS, Self::product)
    }

    fn product(&mut self) -> Parsed<Operand> {
        self.arithmetic(&PRODUCTS, Self::signed)
    }

    fn arithmetic(
        &mut self,
        operators: &[(&str, Operator)],
        term: fn(&mut Self) -> Parsed<Operand>,
    ) -> Parsed<Operand> {
        let (first, mut rest) = (term(self)?, Vec::new());
        while let Some(operator) = self.take_one_of(operators) {
            self.check(&first, Type::Number)?;
            rest.push((operator, self.read(term, Type::Number)?));
        }
        if rest.is_empty() {
            return Ok(first);
        }
        Ok(self.since(first.span.start, Expression::Arithmetic(Box::new(first.expression), rest)))
    }

    fn signed(&mut self) -> Parsed<Operand> {
        let (start, negative) = (self.peek().start, self.signs());
        let expression = if self.peek().kind == Kind::Number {
            Expression::Number(self.number(negative == Some(true))?)
        } else if let Some(negative) = negative {
            let operator = if negative { Operator::Subtract } else { Operator::Add };
            let zero = Box::new(Expression::Number(Number::Exact(0)));
            Expression::Arithmetic(zero, vec![(operator, self.read(Self::atom, Type::Number)?)])
        } else {
            return self.atom();
        };
        Ok(self.since(start, expression))
    }

    /// Takes any signs, and says whether they amount to a minus.
    fn signs(&mut self) -> Option<bool> {
        std::iter::from_fn(|| self.take_one_of(&[("+", false), ("-", true)])).reduce(|a, b| a != b)
    }

    fn atom(&mut self) -> Parsed<Operand> {
        let start = self.peek().start;
        if self.take("(") {
            let inner = self.or()?;
            self.require(")", "an operator or `)`")?;
            return Ok(self.since(start, inner.expression));
        }
        let token = self.peek();
        let expression = match &token.kind {
            Kind::Text(text) => Expression::Text(text.clone()),
            Kind::Name(name) => Expression::Property(name.clone()),
            Kind::Word if token.is("NULL") => Expression::Null,
            Kind::Word if token.is("TRUE") => Expression::Boolean(true),
            Kind::Word if token.is("FALSE") => Expression::Boolean(false),
            Kind::Word if token.text == "TAGS" => Expression::Tag,
            Kind::Word if !RESERVED.iter().any(|keyword| token.is(keyword)) => {
                Expression::Property(token.text.to_owned())
            }
            _ => return Err(self.unexpected("a name, a literal or `(`")),
        };
        self.next += 1;
        Ok(self.since(start, expression))
    }

    fn number(&mut self, negative: bool) -> Parsed<Number> {
        if self.peek().kind != Kind::Number {
            return Err(self.unexpected("a number"));
        }
        let number = Number::from_literal(self.peek().text, negative)
            .map_err(|expected| self.unexpected(expected))?;
        self.next += 1;
        Ok(number)
    }

    fn string(&mut self) -> Parsed<String> {
        let Kind::Text(text) = &self.tokens[self.next].kind else {
            return Err(self.unexpected("a string in single quotes"));
        };
        self.next += 1;
        Ok(text.clone())
    }

    fn read(&mut self, rule: fn(&mut Self) -> Parsed<Operand>, wanted: Type) -> Parsed<Expression> {
        let operand = rule(self)?;
        self.typed(operand, wanted)
    }

    fn typed(&self, operand: Operand, wanted: Type) -> Parsed<Expression> {
        self.check(&operand, wanted).map(|()| operand.expression)
    }

    fn check(&self, operand: &Operand, wanted: Type) -> Parsed<()> {
        match Type::of(&operand.expression) {
            Some(actual) if actual != wanted => {
                Err(self.refuse(operand.span.clone(), wanted.name()))
            }
            _ => Ok(()),
        }
    }

    fn peek(&self) -> &Token<'a> {
        &self.tokens[self.next]
    }

    fn take(&mut self, keyword_or_symbol: &str) -> bool {
        let found = self.peek().is(keyword_or_symbol);
        self.next += usize::from(found);
        found
    }

    fn take_one_of<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(text, _)| self.take(text)).map(|(_, meaning)| *meaning)
    }

    fn require(&mut self, keyword_or_symbol: &str, expected: &'static str) -> Parsed<()> {
        if self.take(keyword_or_symbol) { Ok(()) } else { Err(self.unexpected(expected)) }
    }

    /// Spans from `start` to the last token taken.
    fn since(&self, start: usize, expression: Expression) -> Operand {
        Operand { expression, span: start..self.tokens[self.next - 1].span().end }
    }

    fn unexpected(&self, expected: &'static str) -> FilterError {
        let token = self.peek();
        self.refuse(token.span(), if let Kind::Invalid(own) = token.kind { own } else { expected })
    }

    fn refuse(&self, span: Range<usize>, expected: &'static str) -> FilterError {
        FilterError::invalid(FilterPart::Selector, self.selector, span, expected)
    }
}

fn negate_if(negated: bool, condition: Expression) -> Expression {
    if negated { Expression::Not(Box::new(condition)) } else { condition }
}
