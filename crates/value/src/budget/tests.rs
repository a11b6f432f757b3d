use std::assert_matches;
use std::rc::Rc;

use super::*;
use crate::{Expr, Type, Zone};

const MEGABYTE: usize = 1 << 20;

fn build_like(pattern: &str) -> Expr {
    Expr::new_column(0, Type::text()).build_like(Expr::new_string(pattern), Some('\\')).unwrap()
}

/// A budget whose step is canceled at the yield after `max_yield_count`.
fn create_yielding_budget(quota: &Arc<Quota>, max_yield_count: usize) -> (Budget, Rc<Cell<usize>>) {
    let yield_count = Rc::new(Cell::new(0));
    let counter = yield_count.clone();
    let budget = Budget::new(1000, quota).with_yield_callback(move || {
        counter.update(|count| count + 1);
        match counter.get() > max_yield_count {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    });
    (budget, yield_count)
}

#[test]
fn child_quota_distinguishes_its_own_limit_from_a_full_parent() {
    let root = Quota::new(100);
    let (first, second) = (root.create_child(75), root.create_child(75));
    assert_matches!(first.reserve(76), Err(BudgetError::MemoryLimitExceeded(75)));
    let reservation = first.reserve(70).unwrap();
    assert_matches!(second.reserve(40), Err(BudgetError::OutOfMemory));
    assert_eq!((root.get_used_amount(), second.get_used_amount()), (70, 0));
    drop(reservation);
    assert_eq!((root.get_used_amount(), first.get_used_amount()), (0, 0));
}

#[test]
fn failed_charge_discards_the_result_and_ends_with_the_step() {
    let quota = Quota::new(MEGABYTE / 2);
    let result = Budget::new(u32::MAX, &quota).run(|| {
        assert_eq!(charge_bytes(MEGABYTE / 2), Ok(()));
        assert!(quota.get_used_amount() > 0);
        assert!(charge_bytes(MEGABYTE / 3).is_err() && charge_work(0).is_err());
    });
    assert_eq!((result, quota.get_used_amount()), (Err(BudgetError::OutOfMemory), 0));
    assert_eq!(charge_bytes(100 * MEGABYTE), Ok(()), "a thread with no budget has no limit");
}

#[test]
fn like_without_single_character_wildcards_takes_linear_work() {
    let (quota, text) = (Quota::new(MEGABYTE), "a".repeat(MEGABYTE));
    let run = "a".repeat(4000);
    let patterns = [
        format!("%{run}b"),
        format!("%{run}b%"),
        format!("%{run}\\_%"),
        format!("{}%b%", "%a".repeat(2000)),
    ];
    for pattern in patterns {
        let like = build_like(&pattern);
        let result = Budget::new(2 << 20, &quota).run(|| like.is_true(&[Some(text.as_bytes())]));
        assert_eq!(result, Ok(false));
    }
}

#[test]
fn quadratic_like_yields_and_can_be_canceled() {
    let (quota, text) = (Quota::new(MEGABYTE), "a".repeat(MEGABYTE));
    let like = build_like(&format!("%{}b%", "a_".repeat(2000)));
    let evaluate = || like.is_true(&[Some(text.as_bytes())]);
    assert_eq!(Budget::new(1000, &quota).run(evaluate), Err(BudgetError::WorkExhausted));
    let (budget, yield_count) = create_yielding_budget(&quota, 2);
    assert_eq!((budget.run(evaluate), yield_count.get()), (Err(BudgetError::Canceled), 3));
}

#[test]
fn cast_that_multiplies_the_size_of_a_constant_is_refused_before_it_allocates() {
    let array_type = Type::from_sql_name("bpchar").unwrap().to_array_type().unwrap();
    let cast = Expr::new_parameter(0, Type::text()).cast_to(&array_type.with_typmod(2004)).unwrap();
    let literal = format!("{{{}a}}", "a,".repeat(100_000));
    let (budget, _) = create_yielding_budget(&Quota::new(16 * MEGABYTE), usize::MAX);
    let result = budget.run(|| cast.bind(&[Some(literal.as_bytes())], &Zone::new_utc()).is_ok());
    assert_eq!(result, Err(BudgetError::MemoryLimitExceeded(16 * MEGABYTE)));
}
