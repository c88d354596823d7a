! What the module adds to the C interface: types, shapes, strings and counting from 1. It runs without MPI.
program test
  use, intrinsic :: iso_fortran_env, only: int64, real32, real64
  use biloba
  implicit none
  integer, parameter :: offsets(5) = [1, 3, 6, 9, 11], columns(10) = [1, 2, 1, 2, 3, 2, 3, 4, 3, 4]
  real(real64), parameter :: chain(10) = [1, -1, -1, 2, -1, -1, 2, -1, -1, 1], load(4) = [1, 0, 0, -1]
  real(real64) :: x(4) = 0, both(2, 4) = 0, shifted(10)
  complex(real32) :: z(4) = 0
  type(biloba_context) :: context
  type(biloba_matrix) :: a, missing
  type(biloba_solver) :: solver

  call ok(biloba_context_create_local(1, context))
  call ok(biloba_matrix_create(context, offsets, columns, chain, a))
  call ok(biloba_matrix_set_null_space(a, reshape([1, 1, 1, 1]*2.0_real64, [4, 1])))
  call ok(biloba_solver_create(a, "solver = 'cg'"//new_line('a')//"precond.type = 'jacobi'   ", solver))
  call ok(biloba_solver_solve(solver, load, x))
  call expect(maxval(abs(x - [1.5, 0.5, -0.5, -1.5])) < 1e-7, "the solution of the singular system")
  call expect(index(biloba_solver_view(solver), "null space of dimension 1") > 0, "the view")
  call refused(biloba_solver_solve(solver, load, x(:3)), "does not fit")
  call refused(biloba_solver_solve(solver, load, both(1, :)), "has gaps")
  call refused(biloba_solver_solve(solver, cmplx(load, kind=real32), z), "complex f32")
  call refused(biloba_matrix_set_values(a, offsets, columns, chain(:9)), "does not fit")
  call refused(biloba_matrix_set_values(a, offsets, int(columns, int64), chain), "does not fit")
  call refused(biloba_matrix_set_values(a, offsets, columns - 1, chain), "column 0 of row 1")
  call refused(biloba_matrix_set_block_size(missing, 2), "null pointer")
  call biloba_destroy(solver)
  call biloba_destroy(a)

  shifted = merge(chain + 1, chain, chain > 0)
  call ok(biloba_matrix_create(context, int(offsets, int64), int(columns, int64), cmplx(shifted, kind=real32), a))
  call ok(biloba_matrix_set_fields(a, [1, 1, 2, 2]))
  call ok(biloba_matrix_set_schur(a, [1, 2, 3], [1, 2], cmplx([2, 2], kind=real32)))
  call ok(biloba_solver_create(a, "precond.type = 'field-split'", solver))
  call ok(biloba_matrix_set_values(a, offsets, columns, cmplx(0, shifted, real32)))
  call ok(biloba_solver_update(solver, a, BILOBA_UPDATE_REFRESH))
  call ok(biloba_solver_solve(solver, cmplx([1, 1, 1, 1], kind=real32), z))
  call expect(maxval(abs(z - (0, -1))) < 1e-2, "the complex solution")
  call ok(biloba_solver_solve(solver, cmplx([1, 1, 1, 1], kind=real32), z, transposition=BILOBA_ADJOINT))
  call expect(maxval(abs(z - (0, 1))) < 1e-2, "the adjoint solution")
  call ok(biloba_matrix_add_prolongation(a, [1, 2, 3, 4, 5], [1, 1, 2, 2], [1, 1, 1, 1]*1.0_real64, 2))
  call refused(biloba_matrix_add_prolongation(a, [1, 2], [1], [1.0_real64], 1), "needs 2 rows")
  call ok(biloba_matrix_set_block_size(a, 2))
  call ok(biloba_matrix_set_coordinates(a, reshape([0, 0, 1, 0]*1.0_real64, [2, 2])))
  call refused(biloba_matrix_set_coordinates(a, both), "coordinates of 4 nodes")
  call biloba_destroy(context)
  call biloba_destroy(solver)
  call biloba_destroy(a)
contains
  subroutine expect(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (holds) return
    print '(a)', "wrong: "//what, biloba_error_message()
    error stop
  end subroutine

  subroutine ok(status)
    integer, intent(in) :: status
    call expect(status == BILOBA_OK, "a call that should succeed")
  end subroutine

  subroutine refused(status, words)
    integer, intent(in) :: status
    character(*), intent(in) :: words
    character(:), allocatable :: message
    message = biloba_error_message()
    call expect(status == BILOBA_INVALID_INPUT .and. index(message, words) > 0, words)
  end subroutine
end program
