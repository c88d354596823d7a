//! Wire forms, and the choice between predefined and owned operations.

use std::any::type_name;

use biloba::comm::testing::on_ranks;
use biloba::comm::{MpiType, OpManager, ReduceOp, WireForm};
use biloba::{Complex, ErrorKind, bf16, f16};

use crate::model::for_each_type;

#[test]
fn half_types_travel_as_unsigned_words() {
    assert_eq!([f16::WIRE.form(), bf16::WIRE.form()], [WireForm::Unsigned(2); 2]);
    let complex = [Complex::<f16>::WIRE.form(), Complex::<bf16>::WIRE.form()];
    assert_eq!(complex, [WireForm::Unsigned(4); 2]);
}

#[test]
fn operations_are_predefined_only_where_mpi_is_right() {
    let predefined = |op| {
        let mut types = Vec::new();
        for_each_type!(|T| if OpManager::<T>::new(op).is_ok_and(|op| op.is_predefined()) {
            types.push(type_name::<T>().replace("num_complex::", ""));
        });
        types.join(" ")
    };
    let floats = "f32 f64 Complex<f32> Complex<f64>";
    assert_eq!(predefined(ReduceOp::Sum), format!("bool i32 i64 isize u32 u64 usize {floats}"));
    assert_eq!(
        predefined(ReduceOp::Product),
        format!("bool i8 i16 i32 i64 isize u8 u16 u32 u64 usize {floats}")
    );
    assert_eq!(predefined(ReduceOp::Min), "bool i8 i16 i32 i64 isize");
    assert_eq!(predefined(ReduceOp::Max), "bool i8 i16 i32 i64 isize");
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs the feature `mpi`")]
fn bytes_that_are_no_bool_are_refused() {
    on_ranks(&[2], |comm| {
        if comm.rank() == 0 {
            return comm.broadcast(&mut [1_u8, 2], 0).unwrap();
        }
        let mut flags = [true; 2];
        assert_eq!(comm.broadcast(&mut flags, 0).unwrap_err().kind(), ErrorKind::Communication);
        assert_eq!(flags, [false; 2]);
    });
}
