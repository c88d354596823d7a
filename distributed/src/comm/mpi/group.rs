//! Making a communicator without the ranks that are not in it.

use std::ffi::c_int;
use std::ptr;

use biloba_core::Result;
use mpi::ffi;

use super::link::Link;
use super::permit::Permit;
use super::runtime::call;
use crate::comm::call::MAX_TAG;

impl Link {
    /// Unlike other calls on a link, several threads may make this one at once, for different lists.
    pub fn subset(&self, members: &[usize]) -> Result<Option<Self>> {
        let members: Vec<_> = members.iter().map(|&rank| rank as c_int).collect();
        let permit = Permit::new()?;
        let tag = tag(&permit, &members)?;
        self.meet(&permit, &members, tag)?;
        // SAFETY: the permit allows the calls, the list has the length given, and each group is
        // freed once.
        Self::make(permit, |new| unsafe {
            let (mut all, mut some) = (ffi::RSMPI_GROUP_NULL, ffi::RSMPI_GROUP_NULL);
            call!(MPI_Comm_group(self.raw(), &mut all))?;
            let listed =
                call!(MPI_Group_incl(all, members.len() as c_int, members.as_ptr(), &mut some));
            call!(MPI_Group_free(&mut all)).and(listed)?;
            let made = call!(MPI_Comm_create_group(self.raw(), some, tag, new));
            made.and(call!(MPI_Group_free(&mut some)))
        })
    }

    /// A dissemination barrier of the members. Open MPI makes a process's communicators one at a
    /// time, so a thread that waited for a late member inside it would hold up the other threads.
    fn meet(&self, _: &Permit, members: &[c_int], tag: c_int) -> Result<()> {
        let size = members.len();
        let own = members.iter().position(|&rank| rank as usize == self.rank);
        let own = own.expect("the caller is a member");
        for distance in (0..size.next_power_of_two().ilog2()).map(|round| 1 << round) {
            let (to, from) =
                (members[(own + distance) % size], members[(own + size - distance) % size]);
            // SAFETY: the permit allows the call, and the messages are empty.
            unsafe {
                let (byte, comm, status) =
                    (ffi::RSMPI_UINT8_T, self.raw(), ffi::RSMPI_STATUS_IGNORE);
                let none = ptr::null_mut();
                call!(MPI_Sendrecv(
                    none, 0, byte, to, tag, none, 0, byte, from, tag, comm, status
                ))?;
            }
        }
        Ok(())
    }
}

/// What tells this group from others being built at the same time: a hash (FNV-1a) of the list,
/// over the tags that no message uses.
fn tag(_: &Permit, members: &[c_int]) -> Result<c_int> {
    let (mut bound, mut found) = (ptr::null::<c_int>(), 0);
    // SAFETY: the permit allows the call, and this attribute's value points to an `int`.
    let largest = unsafe {
        let (world, key) = (ffi::RSMPI_COMM_WORLD, ffi::MPI_TAG_UB as c_int);
        call!(MPI_Comm_get_attr(world, key, (&raw mut bound).cast(), &mut found))?;
        bound.as_ref().map_or(i16::MAX.into(), |&bound| bound)
    };
    let mix = |hash: u64, &rank: &c_int| (hash ^ rank as u64).wrapping_mul(0x100_0000_01b3);
    let (first, end) = match largest > 1 << 16 {
        true => (1 << 15, largest),
        false => (c_int::from(MAX_TAG) + 2, super::sparse::TAGS[0]),
    };
    Ok(first + (members.iter().fold(0xcbf2_9ce4_8422_2325, mix) % (end - first) as u64) as c_int)
}
