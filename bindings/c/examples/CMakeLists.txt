cmake_minimum_required(VERSION 3.16)
project(poisson C Fortran)
find_package(MPI REQUIRED)
find_package(biloba REQUIRED)

add_executable(poisson_c poisson.c)
target_link_libraries(poisson_c biloba::biloba MPI::MPI_C m)

add_executable(poisson_fortran poisson.f90)
target_link_libraries(poisson_fortran biloba::fortran MPI::MPI_Fortran)
