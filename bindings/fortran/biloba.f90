! biloba for Fortran. Each procedure is the function of biloba.h that has its name, where offsets, columns and
! fields count from 1. Values are real or complex, in single or double precision, and indices have 4 or 8 bytes.
module biloba
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: biloba_error_message, biloba_context_create, biloba_context_create_local, biloba_matrix_create, &
            biloba_matrix_set_values, biloba_matrix_set_block_size, biloba_matrix_set_coordinates, &
            biloba_matrix_set_null_space, biloba_matrix_set_near_null_space, biloba_matrix_set_fields, &
            biloba_matrix_set_schur, biloba_matrix_set_gradient, biloba_matrix_add_prolongation, &
            biloba_solver_create, biloba_solver_update, biloba_solver_solve, biloba_solver_view, biloba_destroy

  integer, parameter, public :: BILOBA_OK = 0, BILOBA_INVALID_INPUT = 1, BILOBA_NOT_CONVERGED = 2, &
                                BILOBA_NUMERICAL = 3, BILOBA_LIMIT = 4, BILOBA_COMMUNICATION = 5, BILOBA_INTERNAL = 6
  integer, parameter, public :: BILOBA_UPDATE_AUTO = 0, BILOBA_UPDATE_KEEP = 1, BILOBA_UPDATE_REFRESH = 2, &
                                BILOBA_UPDATE_REBUILD = 3
  integer, parameter, public :: BILOBA_PLAIN = 0, BILOBA_TRANSPOSED = 1, BILOBA_ADJOINT = 2
  integer, parameter, public :: BILOBA_REASON_CONVERGED = 0, BILOBA_REASON_LIMIT = 1, BILOBA_REASON_STOPPED = 2, &
                                BILOBA_REASON_STAGNATED = 3, BILOBA_REASON_BREAKDOWN = 4, &
                                BILOBA_REASON_INDEFINITE = 5, BILOBA_REASON_NOT_FINITE = 6, &
                                BILOBA_REASON_ROUNDING_FLOOR = 7

  type, public :: biloba_context
    type(c_ptr), private :: handle = c_null_ptr
  end type
  type, public :: biloba_matrix
    type(c_ptr), private :: handle = c_null_ptr
  end type
  type, public :: biloba_solver
    type(c_ptr), private :: handle = c_null_ptr
  end type
  type, public, bind(c) :: biloba_report
    integer(c_int) :: reason
    integer(c_int64_t) :: iterations
    real(c_double) :: residual, backward_error, error_estimate
  end type

  type, bind(c) :: csr
    integer(c_int) :: scalar, index_bytes, base
    integer(c_int64_t) :: rows, entries
    type(c_ptr) :: offsets, columns, values
  end type

  ! Where an array starts, and its scalar type or the bytes of its integers. Both are zero unless it has such a type.
  type :: located
    type(c_ptr) :: start = c_null_ptr
    integer(c_int) :: scalar = 0, index_bytes = 0
  end type

  interface biloba_destroy
    module procedure destroy_context, destroy_matrix, destroy_solver
  end interface

  abstract interface
    subroutine c_destroy(handle) bind(c)
      import
      type(c_ptr), intent(inout) :: handle
    end subroutine
    integer(c_int) function c_set_rows(matrix, rows) bind(c)
      import
      type(c_ptr), value :: matrix
      type(csr), intent(in) :: rows
    end function
    integer(c_int) function c_set_space(matrix, scalar, rows, count, vectors) bind(c)
      import
      type(c_ptr), value :: matrix, vectors
      integer(c_int), value :: scalar, count
      integer(c_int64_t), value :: rows
    end function
  end interface
  procedure(c_destroy), bind(c, name='biloba_context_destroy') :: c_context_destroy
  procedure(c_destroy), bind(c, name='biloba_matrix_destroy') :: c_matrix_destroy
  procedure(c_destroy), bind(c, name='biloba_solver_destroy') :: c_solver_destroy
  procedure(c_set_rows), bind(c, name='biloba_matrix_set_values') :: c_set_values
  procedure(c_set_rows), bind(c, name='biloba_matrix_set_schur') :: c_set_schur
  procedure(c_set_space), bind(c, name='biloba_matrix_set_null_space') :: c_set_null_space
  procedure(c_set_space), bind(c, name='biloba_matrix_set_near_null_space') :: c_set_near_null_space

  interface
    integer(c_size_t) function c_strlen(text) bind(c, name='strlen')
      import
      type(c_ptr), value :: text
    end function
    type(c_ptr) function c_error_message() bind(c, name='biloba_error_message')
      import
    end function
    integer(c_int) function c_context_create(comm, threads, context) bind(c, name='biloba_context_create_f')
      import
      integer(c_int), value :: comm, threads
      type(c_ptr), intent(out) :: context
    end function
    integer(c_int) function c_context_create_local(threads, context) bind(c, name='biloba_context_create_local')
      import
      integer(c_int), value :: threads
      type(c_ptr), intent(out) :: context
    end function
    integer(c_int) function c_matrix_create(context, rows, matrix) bind(c, name='biloba_matrix_create')
      import
      type(c_ptr), value :: context
      type(csr), intent(in) :: rows
      type(c_ptr), intent(out) :: matrix
    end function
    integer(c_int) function c_set_block_size(matrix, size) bind(c, name='biloba_matrix_set_block_size')
      import
      type(c_ptr), value :: matrix
      integer(c_int), value :: size
    end function
    integer(c_int) function c_set_coordinates(matrix, nodes, axes, values) bind(c, name='biloba_matrix_set_coordinates')
      import
      type(c_ptr), value :: matrix
      integer(c_int64_t), value :: nodes
      integer(c_int), value :: axes
      real(c_double), intent(in) :: values(*)
    end function
    integer(c_int) function c_set_fields(matrix, rows, fields) bind(c, name='biloba_matrix_set_fields')
      import
      type(c_ptr), value :: matrix
      integer(c_int64_t), value :: rows
      integer(c_int), intent(in) :: fields(*)
    end function
    integer(c_int) function c_set_gradient(matrix, rows, nodes, axes, values) bind(c, name='biloba_matrix_set_gradient')
      import
      type(c_ptr), value :: matrix
      type(csr), intent(in) :: rows
      integer(c_int64_t), value :: nodes
      integer(c_int), value :: axes
      real(c_double), intent(in) :: values(*)
    end function
    integer(c_int) function c_add_prolongation(matrix, rows, columns) bind(c, name='biloba_matrix_add_prolongation')
      import
      type(c_ptr), value :: matrix
      type(csr), intent(in) :: rows
      integer(c_int64_t), value :: columns
    end function
    integer(c_int) function c_solver_create(a, source, options, solver) bind(c, name='biloba_solver_create')
      import
      type(c_ptr), value :: a, source
      character(kind=c_char), intent(in) :: options(*)
      type(c_ptr), intent(out) :: solver
    end function
    integer(c_int) function c_solver_update(solver, a, source, how) bind(c, name='biloba_solver_update')
      import
      type(c_ptr), value :: solver, a, source
      integer(c_int), value :: how
    end function
    integer(c_int) function c_solver_solve(solver, transposition, scalar, rows, columns, b, x, report) &
      bind(c, name='biloba_solver_solve_as')
      import
      type(c_ptr), value :: solver, b, x
      integer(c_int), value :: transposition, scalar, columns
      integer(c_int64_t), value :: rows
      type(biloba_report), intent(out), optional :: report
    end function
    type(c_ptr) function c_solver_view(solver) bind(c, name='biloba_solver_view')
      import
      type(c_ptr), value :: solver
    end function
  end interface

contains

  function biloba_error_message() result(message)
    character(:), allocatable :: message
    message = string(c_error_message())
  end function

  ! `comm` is a communicator of the module mpi, or the MPI_VAL of one of mpi_f08.
  integer function biloba_context_create(comm, threads, context) result(status)
    integer, intent(in) :: comm, threads
    type(biloba_context), intent(out) :: context
    status = c_context_create(int(comm, c_int), int(threads, c_int), context%handle)
  end function

  integer function biloba_context_create_local(threads, context) result(status)
    integer, intent(in) :: threads
    type(biloba_context), intent(out) :: context
    status = c_context_create_local(int(threads, c_int), context%handle)
  end function

  integer function biloba_matrix_create(context, offsets, columns, values, a) result(status)
    type(biloba_context), intent(in) :: context
    class(*), intent(in), target :: offsets(:), columns(:), values(:)
    type(biloba_matrix), intent(out) :: a
    status = c_matrix_create(context%handle, rows_of(offsets, columns, values), a%handle)
  end function

  integer function biloba_matrix_set_values(a, offsets, columns, values) result(status)
    type(biloba_matrix), intent(in) :: a
    class(*), intent(in), target :: offsets(:), columns(:), values(:)
    status = c_set_values(a%handle, rows_of(offsets, columns, values))
  end function

  integer function biloba_matrix_set_block_size(a, size) result(status)
    type(biloba_matrix), intent(in) :: a
    integer, intent(in) :: size
    status = c_set_block_size(a%handle, int(size, c_int))
  end function

  ! With a column for each node.
  integer function biloba_matrix_set_coordinates(a, points) result(status)
    type(biloba_matrix), intent(in) :: a
    real(c_double), intent(in) :: points(:, :)
    status = c_set_coordinates(a%handle, size(points, 2, c_int64_t), size(points, 1, c_int), points)
  end function

  ! With a column for each vector. No columns stand for the constants.
  integer function biloba_matrix_set_null_space(a, vectors) result(status)
    type(biloba_matrix), intent(in) :: a
    class(*), intent(in), target :: vectors(:, :)
    status = set_space(c_set_null_space, a, vectors)
  end function

  integer function biloba_matrix_set_near_null_space(a, vectors) result(status)
    type(biloba_matrix), intent(in) :: a
    class(*), intent(in), target :: vectors(:, :)
    status = set_space(c_set_near_null_space, a, vectors)
  end function

  integer function biloba_matrix_set_fields(a, fields) result(status)
    type(biloba_matrix), intent(in) :: a
    integer, intent(in) :: fields(:)
    status = c_set_fields(a%handle, size(fields, 1, c_int64_t), int(fields - 1, c_int))
  end function

  integer function biloba_matrix_set_schur(a, offsets, columns, values) result(status)
    type(biloba_matrix), intent(in) :: a
    class(*), intent(in), target :: offsets(:), columns(:), values(:)
    status = c_set_schur(a%handle, rows_of(offsets, columns, values))
  end function

  integer function biloba_matrix_set_gradient(a, offsets, columns, values, points) result(status)
    type(biloba_matrix), intent(in) :: a
    class(*), intent(in), target :: offsets(:), columns(:), values(:)
    real(c_double), intent(in) :: points(:, :)
    status = c_set_gradient(a%handle, rows_of(offsets, columns, values), size(points, 2, c_int64_t), &
                            size(points, 1, c_int), points)
  end function

  integer function biloba_matrix_add_prolongation(a, offsets, columns, values, width) result(status)
    type(biloba_matrix), intent(in) :: a
    class(*), intent(in), target :: offsets(:), columns(:), values(:)
    integer, intent(in) :: width
    status = c_add_prolongation(a%handle, rows_of(offsets, columns, values), int(width, c_int64_t))
  end function

  integer function biloba_solver_create(a, options, solver, source) result(status)
    type(biloba_matrix), intent(in) :: a
    character(*), intent(in) :: options
    type(biloba_solver), intent(out) :: solver
    type(biloba_matrix), intent(in), optional :: source
    status = c_solver_create(a%handle, handle_of(source), options//c_null_char, solver%handle)
  end function

  integer function biloba_solver_update(solver, a, how, source) result(status)
    type(biloba_solver), intent(in) :: solver
    type(biloba_matrix), intent(in) :: a
    integer, intent(in) :: how
    type(biloba_matrix), intent(in), optional :: source
    status = c_solver_update(solver%handle, a%handle, handle_of(source), int(how, c_int))
  end function

  integer function biloba_solver_solve(solver, b, x, report, transposition) result(status)
    type(biloba_solver), intent(in) :: solver
    class(*), intent(in), target :: b(:)
    class(*), intent(inout), target :: x(:)
    type(biloba_report), intent(out), optional :: report
    integer, intent(in), optional :: transposition
    type(located) :: from, to
    integer(c_int) :: form
    form = BILOBA_PLAIN
    if (present(transposition)) form = transposition
    from = locate(b)
    to = locate(x)
    if (to%scalar /= from%scalar .or. size(x, 1, c_int64_t) /= size(b, 1, c_int64_t)) to = located()
    status = c_solver_solve(solver%handle, form, from%scalar, size(b, 1, c_int64_t), 1, from%start, to%start, report)
  end function

  function biloba_solver_view(solver) result(view)
    type(biloba_solver), intent(in) :: solver
    character(:), allocatable :: view
    view = string(c_solver_view(solver%handle))
  end function

  subroutine destroy_context(context)
    type(biloba_context), intent(inout) :: context
    call c_context_destroy(context%handle)
  end subroutine

  subroutine destroy_matrix(a)
    type(biloba_matrix), intent(inout) :: a
    call c_matrix_destroy(a%handle)
  end subroutine

  subroutine destroy_solver(solver)
    type(biloba_solver), intent(inout) :: solver
    call c_solver_destroy(solver%handle)
  end subroutine

  type(c_ptr) function handle_of(a)
    type(biloba_matrix), intent(in), optional :: a
    handle_of = c_null_ptr
    if (present(a)) handle_of = a%handle
  end function

  ! An array with gaps gets no start. Like one that does not fit the others, it is then refused on all ranks.
  type(located) function locate(array) result(found)
    class(*), intent(in), target :: array(:)
    type(c_ptr) :: first, second
    integer :: next
    found = located()
    first = c_null_ptr
    second = c_null_ptr
    next = min(2, size(array))
    select type (array)
    type is (real(c_double))
      found%scalar = 1
      if (next > 0) call set(c_loc(array(1)), c_loc(array(next)))
    type is (real(c_float))
      found%scalar = 2
      if (next > 0) call set(c_loc(array(1)), c_loc(array(next)))
    type is (complex(c_double_complex))
      found%scalar = 3
      if (next > 0) call set(c_loc(array(1)), c_loc(array(next)))
    type is (complex(c_float_complex))
      found%scalar = 4
      if (next > 0) call set(c_loc(array(1)), c_loc(array(next)))
    type is (integer(c_int32_t))
      found%index_bytes = 4
      if (next > 0) call set(c_loc(array(1)), c_loc(array(next)))
    type is (integer(c_int64_t))
      found%index_bytes = 8
      if (next > 0) call set(c_loc(array(1)), c_loc(array(next)))
    end select
    if (distance(first, second) == (next - 1)*storage_size(array)/8) found%start = first
  contains
    subroutine set(one, other)
      type(c_ptr), intent(in) :: one, other
      first = one
      second = other
    end subroutine
  end function

  integer(c_intptr_t) function distance(from, to)
    type(c_ptr), intent(in) :: from, to
    distance = transfer(to, distance) - transfer(from, distance)
  end function

  type(csr) function rows_of(offsets, columns, values) result(rows)
    class(*), intent(in), target :: offsets(:), columns(:), values(:)
    type(located) :: found(3)
    found = [locate(offsets), locate(columns), locate(values)]
    if (found(2)%index_bytes /= found(1)%index_bytes) found(2)%start = c_null_ptr
    if (size(values, 1, c_int64_t) /= size(columns, 1, c_int64_t)) found(3)%start = c_null_ptr
    rows = csr(found(3)%scalar, found(1)%index_bytes, 1, size(offsets, 1, c_int64_t) - 1, size(columns, 1, c_int64_t), &
               found(1)%start, found(2)%start, found(3)%start)
  end function

  integer function set_space(set, a, vectors) result(status)
    procedure(c_set_space) :: set
    type(biloba_matrix), intent(in) :: a
    class(*), intent(in), target :: vectors(:, :)
    class(*), allocatable, target :: joined(:)
    type(located) :: found
    select type (vectors)
    type is (real(c_double))
      allocate (joined, source=[vectors])
    type is (real(c_float))
      allocate (joined, source=[vectors])
    type is (complex(c_double_complex))
      allocate (joined, source=[vectors])
    type is (complex(c_float_complex))
      allocate (joined, source=[vectors])
    end select
    if (allocated(joined)) found = locate(joined)
    status = set(a%handle, found%scalar, size(vectors, 1, c_int64_t), size(vectors, 2, c_int), found%start)
  end function

  function string(text)
    type(c_ptr), intent(in) :: text
    character(:), allocatable :: string
    character(kind=c_char), pointer :: letters(:)
    call c_f_pointer(text, letters, [c_strlen(text)])
    allocate (character(size(letters)) :: string)
    if (size(letters) > 0) string = transfer(letters, string)
  end function
end module
