//! Decides which member each slot belongs with.

/// Assigns every slot to one of `members` members, evenly and with the fewest moves. `holders` has
/// the member that each slot is with, if that member is live.
///
/// Carrying out any part of the plan leaves the plan as it was. Members that have read up to
/// different points of a hand-over therefore still agree on who takes what.
pub fn plan(holders: &[Option<usize>], members: usize) -> Vec<usize> {
    if members == 0 {
        return Vec::new();
    }
    let share = holders.len() / members;
    let left_over = holders.len() % members;
    let mut held = vec![0; members];
    for holder in holders.iter().flatten() {
        held[*holder] += 1;
    }

    let mut quota = vec![share; members];
    let mut by_claim: Vec<usize> = (0..members).collect();
    by_claim.sort_by_key(|member| held[*member] <= share);
    for member in &by_claim[..left_over] {
        quota[*member] += 1;
    }

    let mut keep = |holder: usize| {
        quota[holder] = quota[holder].checked_sub(1)?;
        Some(holder)
    };
    let kept: Vec<Option<usize>> = holders.iter().map(|holder| keep((*holder)?)).collect();
    let mut takers = quota.iter().enumerate().flat_map(|(member, quota)| std::iter::repeat_n(member, *quota));
    kept.into_iter().filter_map(|keeper| keeper.or_else(|| takers.next())).collect()
}
