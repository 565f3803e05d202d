cmake_minimum_required(VERSION 3.20)
project(heat Fortran C)

include(../../cmake/Fortile.cmake)
set(FORTILE_FLAGS --auto CACHE STRING "Flags of fortile build")
fortile_add_library(heat SOURCES heat.f90 OPTIONS ${FORTILE_FLAGS})

add_executable(main main.f90)
target_link_libraries(main heat)
