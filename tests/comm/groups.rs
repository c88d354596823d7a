//! Communicators over some of the ranks: splits and groups.

use biloba::comm::testing::{check, rank_test};
use biloba::comm::{Communicator, Groups, ReduceOp};
use biloba::{ErrorKind, Result, f16};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::model::assert_same;

/// An error unless `part` works, and has the `members` of `comm` in that order.
pub fn has_members(comm: &Communicator, part: &Communicator, members: &[usize]) -> Result<()> {
    let (mut found, mut count) = (vec![0; part.size()], [f16::ONE]);
    part.all_gather(&[comm.rank()], &mut found)?;
    part.all_reduce_in_place(&mut count, ReduceOp::Sum)?;
    assert_same("members", &found, members)?;
    assert_same("own place", &[members[part.rank()]], &[comm.rank()])?;
    assert_same("count", &count, &[f16::from_f32(members.len() as f32)])
}

rank_test!(a_split_orders_each_colour_by_key_and_rank, [1, 2, 3, 4, 7], |comm| {
    // Some are equal in their low 32 bits.
    let colours = select(vec![0, 1 << 32, usize::MAX]);
    let keys = select(vec![i64::MIN, -1, 0, 1 << 32, i64::MAX]);
    check(comm, 12, prop::collection::vec((colours, keys), comm.size()), |given| {
        let (colour, key) = given[comm.rank()];
        let mut members: Vec<_> = (0..comm.size()).filter(|&it| given[it].0 == colour).collect();
        members.sort_by_key(|&it| given[it].1);
        Ok(has_members(comm, &comm.split(colour, key)?, &members)?)
    });
});

rank_test!(a_group_has_the_order_of_its_list, [1, 2, 3, 4, 7], |comm| {
    let groups = Groups::new(comm).unwrap();
    let lists = subsequence(Vec::from_iter(0..comm.size()), 1..=comm.size()).prop_shuffle();
    check(comm, 16, lists, |list| {
        // The others have gone on to a collective of all ranks, so they cannot be helping.
        if list.contains(&comm.rank()) {
            let group = groups.get(&list)?;
            let backwards = Groups::new(&group)?.get(&Vec::from_iter((0..list.len()).rev()))?;
            let reversed: Vec<_> = list.iter().copied().rev().collect();
            has_members(comm, &group, &list).and(has_members(comm, &backwards, &reversed))?;
        }
        Ok(())
    });
});

rank_test!(a_group_is_built_once_and_outlives_its_cache, [3, 2], |comm| {
    let groups = Groups::new(comm).unwrap();
    let all = Vec::from_iter(0..comm.size());
    groups.get(&all).unwrap().close().unwrap();
    if comm.rank() == 0 {
        // This would wait for the others if it were built again.
        assert_eq!(groups.get(&all).unwrap().size(), comm.size());
    }
    let group = groups.get(&all).unwrap();
    drop(groups);
    comm.duplicate().unwrap();
    has_members(comm, &group, &all).unwrap();
});

rank_test!(a_wrong_list_is_an_error, [2], |comm| {
    let groups = Groups::new(comm).unwrap();
    let (own, size) = (comm.rank(), comm.size());
    let others: Vec<_> = (0..size).filter(|&rank| rank != own).collect();
    for (list, cause) in [
        (&[own, own][..], format!("rank {own} is in the group twice")),
        (&[own, size], format!("{size} is not one of the {size} ranks")),
        (&[own, usize::MAX], "is not one of".into()),
        (&others, format!("rank {own} is not in the group")),
        (&[], format!("rank {own} is not in the group")),
    ] {
        let error = groups.get(list).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(&cause), "{error}");
    }
    has_members(comm, &groups.get(&[own]).unwrap(), &[own]).unwrap();
});
