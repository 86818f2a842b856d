//! Arithmetic, comparison and logic.

use hcl::edit::expr::{BinaryOperator, UnaryOperator};

use crate::schema::value::{Number, Value};

pub(super) fn unary(operator: UnaryOperator, value: &Value) -> Result<Value, String> {
    match operator {
        UnaryOperator::Not => Ok(Value::Bool(!value.to_bool()?)),
        UnaryOperator::Neg => binary(&Value::count(0), BinaryOperator::Minus, value),
    }
}

pub(super) fn binary(
    left: &Value,
    operator: BinaryOperator,
    right: &Value,
) -> Result<Value, String> {
    use BinaryOperator as Op;
    let order = || Ok::<_, String>(left.to_number()?.compare(right.to_number()?));
    let arithmetic = |whole: fn(i128, i128) -> Option<i128>, fractional: fn(f64, f64) -> f64| {
        let (a, b) = (left.to_number()?, right.to_number()?);
        if let (Number::Int(a), Number::Int(b)) = (a, b)
            && let Some(exact) = whole(a, b)
        {
            return Ok(Value::Number(Number::Int(exact)));
        }
        let result = Number::from_f64(fractional(a.as_f64(), b.as_f64()));
        result
            .map(Value::Number)
            .ok_or_else(|| format!("{a} {} {b} is not a finite number", operator.as_str()))
    };
    Ok(Value::Bool(match operator {
        Op::Eq => left == right,
        Op::NotEq => left != right,
        Op::Less => order()?.is_lt(),
        Op::LessEq => order()?.is_le(),
        Op::Greater => order()?.is_gt(),
        Op::GreaterEq => order()?.is_ge(),
        Op::And => left.to_bool()? & right.to_bool()?,
        Op::Or => left.to_bool()? | right.to_bool()?,
        Op::Plus => return arithmetic(i128::checked_add, |a, b| a + b),
        Op::Minus => return arithmetic(i128::checked_sub, |a, b| a - b),
        Op::Mul => return arithmetic(i128::checked_mul, |a, b| a * b),
        Op::Div => return arithmetic(|a, b| (a.checked_rem(b)? == 0).then(|| a / b), |a, b| a / b),
        Op::Mod => return arithmetic(i128::checked_rem, |a, b| a % b),
    }))
}
