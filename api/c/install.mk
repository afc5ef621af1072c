# The C and Fortran libraries and their headers. For a quicker build of less: `make install ABIS=standard FORTRAN=`.
ABIS ?= standard mpich
FORTRAN ?= gfortran
HAS_FORTRAN := $(if $(FORTRAN),$(shell command -v $(FORTRAN)))

CRATES += weft-c-generator $(ABIS:%=weft-c-%)
PACKAGES += gfortran
INSTALL_STEPS += $(ABIS:%=install-c-%) $(if $(FORTRAN),$(ABIS:%=install-fortran-%)) $(if $(filter mpich,$(ABIS)),install-cxx)

LIBRARY_standard = libmpi_abi.so.1
LIBRARY_mpich = libmpi.so.12
FORTRAN_standard = libmpifort_abi.so.1
FORTRAN_mpich = libmpifort.so.12
HEADERS_standard = include
HEADERS_mpich = include/mpich

# $(call link-library,NAME,INPUTS) links $@ under the name that programs will ask for.
link-library = $(CC) -shared -o $@ -Wl,-soname,$(1),-z,defs,-z,nodelete,--gc-sections,-rpath,'$$ORIGIN' $(2)
# $(call install-library,FILE,NAME) also gives it the name without a version, which `-l` looks for.
install-library = install -D $(1) "$(DEST)/lib/$(2)" && ln -sf $(2) "$(DEST)/lib/$(basename $(2))"

$(OUT)/weft-c-generator $(ABIS:%=$(OUT)/libweft_c_%.a): build ;

# The generator leaves a file alone if it would not change, so its stamp is a separate one.
$(OUT)/c/%/generated: $(OUT)/weft-c-generator
	$< $* $(@D)
	@touch $@

$(OUT)/c/%/c.so: $(OUT)/libweft_c_%.a $(OUT)/c/%/generated api/c/exports.map
	$(call link-library,$(LIBRARY_$*),-Xlinker --version-script=api/c/exports.map $(@D)/aliases.ld $< -Xlinker --strip-debug -lm -ldl -lpthread)

# Its name records the compiler, so that the modules are made anew for another one. The rule names its targets, since
# make does not miss a file that only a pattern leads to.
FORTRAN_ARCHIVE = fortran-$(notdir $(HAS_FORTRAN)).a
$(ABIS:%=$(OUT)/c/%/$(FORTRAN_ARCHIVE)): $(OUT)/c/%/$(FORTRAN_ARCHIVE): $(OUT)/c/%/generated $(wildcard api/c/fortran/*)
	rm -f $(@D)/*.a $(@D)/*.o
	cd $(@D) && $(CC) -c -O1 -fPIC -Wall -Wextra -Werror -I. -I"$(CURDIR)/api/c/fortran" fortran.c f08.c "$(CURDIR)"/api/c/fortran/*.c
	$(if $(HAS_FORTRAN),cd $(@D) && $(FORTRAN) -c -O1 -fPIC modules.f90)
	cd $(@D) && $(AR) rc $(@F) *.o

$(OUT)/c/%/fortran.so: $(OUT)/c/%/$(FORTRAN_ARCHIVE) $(OUT)/c/%/c.so
	$(call link-library,$(FORTRAN_$*),$(@D)/fortran.ld -Xlinker --whole-archive $< -Xlinker --no-whole-archive $(@D)/c.so)

# Programs built with MPICH's mpicxx ask for this library. Those that call only the C API need nothing from it.
$(OUT)/c/mpich/cxx.so: $(OUT)/c/mpich/c.so
	$(call link-library,libmpicxx.so.12,-Xlinker --no-as-needed $<)

.PRECIOUS: $(OUT)/c/%/generated
.PHONY: $(ABIS:%=install-c-%) $(ABIS:%=install-fortran-%) install-cxx missing-functions

$(ABIS:%=install-c-%): install-c-%: $(OUT)/c/%/c.so
	$(call install-library,$<,$(LIBRARY_$*))
	install -D -m 644 -t "$(DEST)/$(HEADERS_$*)" $(<D)/mpi.h

$(ABIS:%=install-fortran-%): install-fortran-%: $(OUT)/c/%/fortran.so
	$(call install-library,$<,$(FORTRAN_$*))
	install -D -m 644 -t "$(DEST)/$(HEADERS_$*)" $(<D)/mpif.h $(if $(HAS_FORTRAN),$(<D)/mpi.mod $(<D)/mpi_f08.mod)
	$(if $(HAS_FORTRAN),,@echo "Fortran's modules for the $* ABI are left out: install gfortran for them.")

install-cxx: $(OUT)/c/mpich/cxx.so
	$(call install-library,$<,libmpicxx.so.12)

missing-functions:
	page=$$($(CARGO) run -q -p weft-c-generator missing api/c/src) && echo "$$page" > docs/missing-functions.md
