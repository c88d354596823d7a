! -u'' = 1 on the unit interval, with each rank's rows as CSR.
program poisson
  use, intrinsic :: iso_fortran_env, only: error_unit, real64
  use biloba
  use mpi
  implicit none
  integer, parameter :: rows = 1000
  integer :: rank, ranks, failure, i, row, column, entries = 0, offsets(rows + 1) = 1, columns(3*rows)
  real(real64) :: h, values(3*rows), b(rows), x(rows) = 0, at(rows)
  type(biloba_context) :: context
  type(biloba_matrix) :: a
  type(biloba_solver) :: solver
  type(biloba_report) :: report

  call MPI_Init(failure)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, failure)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, failure)
  h = 1.0_real64/(ranks*rows + 1)
  do i = 1, rows
    row = rank*rows + i
    do column = max(row - 1, 1), min(row + 1, ranks*rows)
      entries = entries + 1
      columns(entries) = column
      values(entries) = merge(2, -1, column == row)
    end do
    offsets(i + 1) = entries + 1
    at(i) = h*row
  end do
  b = h*h

  call check(biloba_context_create(MPI_COMM_WORLD, 0, context))
  call check(biloba_matrix_create(context, offsets, columns(:entries), values(:entries), a))
  call check(biloba_solver_create(a, "rtol = 1e-8", solver))
  call check(biloba_solver_solve(solver, b, x, report))
  call biloba_destroy(solver)
  call biloba_destroy(a)
  call biloba_destroy(context)

  if (rank == 0) print '(i0, " iterations, residual ", es7.1)', report%iterations, report%residual
  if (.not. maxval(abs(x - at*(1 - at)/2)) < 1e-8) error stop "the solution is wrong"
  call MPI_Finalize(failure)
contains
  subroutine check(status)
    integer, intent(in) :: status
    if (status == BILOBA_OK) return
    write (error_unit, '(a)') biloba_error_message()
    error stop
  end subroutine
end program
