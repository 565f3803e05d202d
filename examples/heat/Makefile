# make            the program, linked with the library in place of heat.f90
# make resident   the same with its arrays kept on the device
# make ranks      the MPI version
FORTILE = fortile
FORTILE_FLAGS = --auto
FC = gfortran
FFLAGS = -O3
export FFLAGS

main resident ranks: %: %.f90 lib/libfortile_heat.a
	$(FC) $(FFLAGS) $< @lib/fortile_heat.flags -o $@

ranks: private FC = mpif90

lib/libfortile_heat.a: heat.f90
	$(FORTILE) build heat.f90 $(FORTILE_FLAGS) -o lib

# Names the files that heat.f90 includes.
-include lib/fortile_heat.d
