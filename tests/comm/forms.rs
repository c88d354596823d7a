//! Every call, blocking and not, behind functions on bytes. So each model compiles once, not once
//! for each type.

use std::any::type_name;

use biloba::comm::testing::{check, set_chunk_bytes};
use biloba::comm::{Communicator, MpiType, ReduceOp, Reduction, set_checked};
use biloba::{Error, ErrorKind, Result};
use bytemuck::cast_slice;
use bytemuck::checked::pod_read_unaligned;
use proptest::prelude::*;

use crate::model::{Sample, for_each_type, values};

/// Buffers repeat after this many values, so that the model of a long one costs no more.
pub const PERIOD: usize = 61;

#[derive(Clone, Copy, Debug)]
pub enum Move<'a> {
    /// A message to one rank, and one from another.
    Shift {
        to: usize,
        from: usize,
    },
    Broadcast {
        root: usize,
    },
    Gather {
        root: usize,
    },
    GatherUneven {
        root: usize,
        counts: &'a [usize],
    },
    Scatter {
        root: usize,
    },
    ScatterUneven {
        root: usize,
        counts: &'a [usize],
    },
    AllGather,
    AllGatherUneven {
        counts: &'a [usize],
    },
    AllToAll,
    AllToAllUneven {
        sent: &'a [usize],
        received: &'a [usize],
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Combine<'a> {
    Reduce { root: usize },
    AllReduce,
    AllReduceInPlace,
    ReduceScatter,
    ReduceScatterUneven { counts: &'a [usize] },
    ReduceScatterInPlace { counts: &'a [usize] },
    Scan,
    ExclusiveScan,
}

/// One rank's arguments.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub comm: &'a Communicator,
    pub blocking: bool,
    pub send: &'a [u8],
    pub recv_bytes: usize,
}

type Bytes = Vec<u8>;

/// A type, as a value.
pub struct Subject {
    pub name: &'static str,
    pub bytes: usize,
    /// One period of the input of an operation, from a seed and a stream.
    pub input: fn(ReduceOp, u64, usize) -> Vec<u8>,
    /// The result for the inputs of the first ranks, where it is defined.
    pub model: fn(ReduceOp, &[Bytes]) -> Option<Bytes>,
    /// One value, without what the operation may choose freely.
    pub canonical: fn(ReduceOp, &[u8]) -> Vec<u8>,
    pub moves: fn(Move, Arguments) -> Result<Vec<u8>>,
    pub combines: fn(Combine, Arguments, ReduceOp) -> Result<Vec<u8>>,
}

impl Subject {
    pub fn of<T: Sample>() -> Self {
        Self {
            name: type_name::<T>(),
            bytes: size_of::<T>(),
            input: |op, seed, stream| {
                bytes(&values(seed, stream, PERIOD, |noise| T::input(op, noise)))
            },
            model: |op, inputs| {
                let mut result = Vec::new();
                for start in (0..PERIOD).map(|i| i * size_of::<T>()) {
                    let column = inputs
                        .iter()
                        .map(|input| pod_read_unaligned(&input[start..][..size_of::<T>()]));
                    result.push(T::reduce(op, &column.collect::<Vec<_>>())?);
                }
                Some(bytes(&result))
            },
            canonical: |op, value| bytes(&[pod_read_unaligned::<T>(value).canonical(op)]),
            moves: moves::<T>,
            combines: combines::<T>,
        }
    }

    pub fn built_in() -> Vec<Self> {
        let mut all = Vec::new();
        for_each_type!(|T| all.push(Self::of::<T>()));
        all
    }

    /// `len` values that repeat `period`.
    pub fn tile(&self, period: &[u8], len: usize) -> Vec<u8> {
        let mut all = period.repeat(len.div_ceil(PERIOD));
        all.truncate(len * self.bytes);
        all
    }

    /// Makes `call` in both forms, and notes the first wrong result in `verdict`. It goes on after
    /// one, so that the ranks stay in step.
    pub fn compare(
        &self,
        verdict: &mut Result<()>,
        what: &dyn Fn() -> String,
        op: Option<ReduceOp>,
        want: &[u8],
        call: &dyn Fn(bool) -> Result<Vec<u8>>,
    ) {
        let differ = |(a, b): (&[u8], &[u8])| {
            a != b && op.is_none_or(|op| (self.canonical)(op, a) != (self.canonical)(op, b))
        };
        for blocking in [true, false] {
            let fault = match call(blocking) {
                Ok(got) if got == want => continue,
                Ok(got) if got.len() != want.len() => {
                    format!("{} bytes, not {}", got.len(), want.len())
                }
                Ok(got) => {
                    match got.chunks(self.bytes).zip(want.chunks(self.bytes)).position(differ) {
                        Some(index) => format!("value {index} is wrong"),
                        None => continue,
                    }
                }
                Err(error) => error.to_string(),
            };
            let message = format!("{} of {}, blocking {blocking}: {fault}", what(), self.name);
            *verdict = verdict.clone().and(Err(Error::new(ErrorKind::Application, message)));
        }
    }
}

/// Runs `property`, which takes a length and a seed, for each subject: on short lengths, none, one
/// above MPI's eager limit, some that span chunks, and in checked mode.
pub fn sweep(
    comm: &Communicator,
    subjects: &[Subject],
    property: fn(&Communicator, &Subject, usize, u64) -> Result<()>,
) {
    let each = |stride: usize, seed: u64, len: &dyn Fn(usize) -> usize| {
        let verdicts = subjects.iter().enumerate().step_by(stride).map(|(number, subject)| {
            property(comm, subject, len(subject.bytes), seed.wrapping_add(number as u64))
        });
        comm.agree(verdicts.collect::<Vec<_>>().into_iter().collect::<Result<()>>())
    };
    let cases = if comm.size() > 2 { 2 } else { 8 };
    check(comm, cases, (1..80_usize, any::<u64>()), |(len, seed)| Ok(each(1, seed, &|_| len)?));
    each(3, 0, &|_| 0).unwrap();
    each(1, 1, &|bytes| 32_768 / bytes + 1).unwrap();

    set_chunk_bytes(48);
    each(3, 2, &|bytes| 96_usize.div_ceil(bytes)).unwrap();
    set_chunk_bytes(5000);
    each(7, 3, &|bytes| 32_768 / bytes + 1).unwrap();
    set_chunk_bytes(1 << 30);

    // The switch is for the whole process, which on one rank runs other tests too.
    if comm.size() > 1 {
        set_checked(true);
        each(14, 4, &|_| 15).unwrap();
        set_checked(false);
    }
}

pub fn bytes<T: MpiType>(values: &[T]) -> Vec<u8> {
    cast_slice(values).to_vec()
}

/// Values of `T` with these bytes, by way of a message to oneself.
pub fn typed<T: MpiType>(bytes: &[u8]) -> Vec<T> {
    let alone = Communicator::solo();
    alone.send(bytes, 0, 0).and_then(|()| alone.receive_vec(0, 0)).unwrap()
}

/// The typed input, and room for the result that is not all zero.
fn buffers<T: MpiType>(arguments: Arguments) -> (Vec<T>, Vec<T>) {
    (typed(arguments.send), typed(&vec![1; arguments.recv_bytes]))
}

fn moves<T: MpiType>(call: Move, arguments: Arguments) -> Result<Vec<u8>> {
    let (comm, (mut send, mut recv)) = (arguments.comm, buffers::<T>(arguments));
    if !arguments.blocking {
        let request = match call {
            Move::Shift { to, from } => {
                let receiving = comm.start_receive(recv, from, 5)?;
                assert!(bytes(&comm.start_send(send, to, 5)?.wait()?) == arguments.send);
                Ok(receiving)
            }
            Move::Broadcast { root } => comm.start_broadcast(send, root),
            Move::Gather { root } => comm.start_gather(send, root),
            Move::GatherUneven { root, counts } => comm.start_gather_uneven(send, counts, root),
            Move::Scatter { root } => comm.start_scatter(send, recv.len(), root),
            Move::ScatterUneven { root, counts } => {
                comm.start_scatter_uneven(send, recv.len(), counts, root)
            }
            Move::AllGather => comm.start_all_gather(send),
            Move::AllGatherUneven { counts } => comm.start_all_gather_uneven(send, counts),
            Move::AllToAll => comm.start_all_to_all(send),
            Move::AllToAllUneven { sent, received } => {
                comm.start_all_to_all_uneven(send, sent, received)
            }
        };
        return Ok(bytes(&request?.wait()?));
    }
    match call {
        // One rank sends first, or all would wait.
        Move::Shift { to, from } if comm.rank() == 0 => {
            comm.send(&send, to, 5)?;
            recv = comm.receive_vec(from, 5)?;
        }
        Move::Shift { to, from } => {
            comm.receive(&mut recv, from, 5)?;
            comm.send(&send, to, 5)?;
        }
        Move::Broadcast { root } => {
            comm.broadcast(&mut send, root)?;
            recv = send;
        }
        Move::Gather { root } => comm.gather(&send, &mut recv, root)?,
        Move::GatherUneven { root, counts } => {
            comm.gather_uneven(&send, &mut recv, counts, root)?
        }
        Move::Scatter { root } => comm.scatter(&send, &mut recv, root)?,
        Move::ScatterUneven { root, counts } => {
            comm.scatter_uneven(&send, &mut recv, counts, root)?
        }
        Move::AllGather => comm.all_gather(&send, &mut recv)?,
        Move::AllGatherUneven { counts } => comm.all_gather_uneven(&send, &mut recv, counts)?,
        Move::AllToAll => comm.all_to_all(&send, &mut recv)?,
        Move::AllToAllUneven { sent, received } => {
            comm.all_to_all_uneven(&send, sent, &mut recv, received)?
        }
    }
    Ok(bytes(&recv))
}

pub fn combines<T: MpiType>(
    call: Combine,
    arguments: Arguments,
    op: impl Reduction<T>,
) -> Result<Vec<u8>> {
    let (comm, (mut send, mut recv)) = (arguments.comm, buffers::<T>(arguments));
    if !arguments.blocking {
        let request = match call {
            Combine::Reduce { root } => comm.start_reduce(send, op, root),
            Combine::AllReduce | Combine::AllReduceInPlace => comm.start_all_reduce(send, op),
            Combine::ReduceScatter => comm.start_reduce_scatter(send, op),
            Combine::ReduceScatterUneven { counts } | Combine::ReduceScatterInPlace { counts } => {
                comm.start_reduce_scatter_uneven(send, counts, op)
            }
            Combine::Scan => comm.start_scan(send, op),
            Combine::ExclusiveScan => comm.start_exclusive_scan(send, op),
        };
        return Ok(bytes(&request?.wait()?));
    }
    match call {
        Combine::Reduce { root } => comm.reduce(&send, &mut recv, op, root)?,
        Combine::AllReduce => comm.all_reduce(&send, &mut recv, op)?,
        Combine::AllReduceInPlace => {
            comm.all_reduce_in_place(&mut send, op)?;
            recv = send;
        }
        Combine::ReduceScatter => comm.reduce_scatter(&send, &mut recv, op)?,
        Combine::ReduceScatterUneven { counts } => {
            comm.reduce_scatter_uneven(&send, &mut recv, counts, op)?
        }
        Combine::ReduceScatterInPlace { counts } => {
            return Ok(bytes(comm.reduce_scatter_in_place(&mut send, counts, op)?));
        }
        Combine::Scan => comm.scan(&send, &mut recv, op)?,
        Combine::ExclusiveScan => comm.exclusive_scan(&send, &mut recv, op)?,
    }
    Ok(bytes(&recv))
}
