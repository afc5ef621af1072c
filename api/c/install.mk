# The C and Fortran libraries and their headers. For a quicker build of less: `make install ABIS=standard FORTRAN=`.
ABIS ?= standard mpich openmpi
FORTRAN ?= gfortran
HAS_FORTRAN := $(if $(FORTRAN),$(shell command -v $(FORTRAN)))
CXX_ABIS := $(filter-out standard,$(ABIS))

CRATES += weft-c-generator $(ABIS:%=weft-c-%)
PACKAGES += gfortran
INSTALL_STEPS += install-loader $(ABIS:%=install-c-%) $(if $(FORTRAN),$(ABIS:%=install-fortran-%)) $(CXX_ABIS:%=install-cxx-%)

LIBRARY_standard = libmpi_abi.so.1
LIBRARY_mpich = libmpi.so.12
LIBRARY_openmpi = libmpi.so.40
FORTRAN_standard = libmpifort_abi.so.1
FORTRAN_mpich = libmpifort.so.12
FORTRAN_openmpi = libmpi_mpifh.so.40
CXX_mpich = libmpicxx.so.12
CXX_openmpi = libmpi_cxx.so.40
# The standard ABI has include/ and lib/ themselves. Each other one has a folder in them, for its headers and for `-l`.
FOLDER_mpich = /mpich
FOLDER_openmpi = /openmpi

C_FLAGS = -O1 -fPIC -fexceptions -Wall -Wextra -Werror
# $(call link-library,NAME,INPUTS) links $@ under the name that programs will ask for.
link-library = $(CC) -shared -o $@ -Wl,-soname,$(1),-z,defs,-z,nodelete,--gc-sections,-rpath,'$$ORIGIN' $(2)
# $(call install-library,NAME,SHORT...) installs $<, and lets `-lSHORT` find it among the libraries of the ABI $*. That is
# a linker script and not a link: `dlopen("libmpi.so")` must not get the standard ABI, and a wheel holds no links.
install-library = install -D $< "$(DEST)/lib/$(1)" && for short in $(2); do \
	echo '/* GNU ld script */ INPUT($(if $(FOLDER_$*),../)$(1))' | \
	install -D -m 644 /dev/stdin "$(DEST)/lib$(FOLDER_$*)/lib$$short.so"; done

$(OUT)/weft-c-generator $(ABIS:%=$(OUT)/libweft_c_%.a): build ;

# The generator leaves a file alone if it would not change, so its stamp is a separate one.
$(OUT)/c/%/generated: $(OUT)/weft-c-generator
	$< $* $(@D)
	@touch $@

$(OUT)/c/%/c.so: $(OUT)/libweft_c_%.a $(OUT)/c/%/generated api/c/exports.map
	$(call link-library,$(LIBRARY_$*),-Xlinker --version-script=api/c/exports.map $(@D)/aliases.ld -fPIC $(@D)/objects.c $< \
		-Xlinker --strip-debug -lm -ldl -lpthread)

# Its name records the compiler, so that the modules are made anew for another one. The rule names its targets, since
# make does not miss a file that only a pattern leads to.
FORTRAN_ARCHIVE = fortran-$(notdir $(HAS_FORTRAN)).a
$(ABIS:%=$(OUT)/c/%/$(FORTRAN_ARCHIVE)): $(OUT)/c/%/$(FORTRAN_ARCHIVE): $(OUT)/c/%/generated $(wildcard api/c/fortran/*)
	rm -f $(@D)/*.a $(@D)/*.o
	cd $(@D) && $(CC) -c $(C_FLAGS) -I. -I"$(CURDIR)/api/c/fortran" fortran.c descriptors.c foreign.c "$(CURDIR)"/api/c/fortran/*.c
	$(if $(HAS_FORTRAN),cd $(@D) && $(FORTRAN) -c -O1 -fPIC foreign.f90 modules.f90)
	cd $(@D) && $(AR) rc $(@F) *.o

$(OUT)/c/%/fortran.so: $(OUT)/c/%/$(FORTRAN_ARCHIVE) $(OUT)/c/%/c.so
	$(call link-library,$(FORTRAN_$*),$(@D)/fortran.ld -Xlinker --whole-archive $< -Xlinker --no-whole-archive $(@D)/c.so -ldl)

$(OUT)/c/%/blocks.so: api/c/fortran/blocks.h $(OUT)/c/%/generated
	$(CC) -shared -o $@ $(C_FLAGS) -I$(@D) -xc $<

# Programs built with MPICH's mpicxx ask for this library. Those that call only the C API need nothing from it.
$(OUT)/c/mpich/cxx.so: $(OUT)/c/mpich/c.so
	$(call link-library,$(CXX_mpich),-Xlinker --no-as-needed $<)

$(OUT)/c/openmpi/cxx.so: api/c/openmpi/cxx.c $(OUT)/c/openmpi/c.so
	$(call link-library,$(CXX_openmpi),$(C_FLAGS) -I$(@D) $^)

LOADER_HELPERS = $(OUT)/c/announce.so $(OUT)/c/redirect.so
$(LOADER_HELPERS): $(OUT)/c/%.so: api/c/loader/%.c
	mkdir -p $(@D)
	$(CC) -shared -o $@ -O1 -fPIC -Wall -Wextra -Werror -ffreestanding -fno-stack-protector -nostdlib -Wl,-z,defs $<

.PRECIOUS: $(OUT)/c/%/generated

install-loader: $(LOADER_HELPERS)
	install -D -t "$(DEST)/lib/weft" $(LOADER_HELPERS)

$(ABIS:%=install-c-%): install-c-%: $(OUT)/c/%/c.so
	$(call install-library,$(LIBRARY_$*),mpi)
	$(if $(FOLDER_$*),,ln -sf $(LIBRARY_$*) "$(DEST)/lib/libmpi_abi.so")
	install -D -m 644 -t "$(DEST)/include$(FOLDER_$*)" $(<D)/mpi.h api/c/spec/mpi-ext.h

$(ABIS:%=install-fortran-%): install-fortran-%: $(OUT)/c/%/fortran.so $(OUT)/c/%/blocks.so
	$(call install-library,$(FORTRAN_$*),mpifort $(if $(filter openmpi,$*),mpi_mpifh))
	$(if $(FOLDER_$*),,ln -sf $(FORTRAN_$*) "$(DEST)/lib/libmpifort_abi.so")
	install -D $(<D)/blocks.so "$(DEST)/lib/weft/blocks-$*.so"
	install -D -m 644 -t "$(DEST)/include$(FOLDER_$*)" $(<D)/mpif.h api/c/spec/mpif-ext.h \
		$(if $(HAS_FORTRAN),$(patsubst %,$(<D)/%.mod,mpi mpi_f08 mpi_ext mpi_f08_ext))
	$(if $(HAS_FORTRAN),,@echo "Fortran's modules for the $* ABI are left out: install gfortran for them.")

$(CXX_ABIS:%=install-cxx-%): install-cxx-%: $(OUT)/c/%/cxx.so
	$(call install-library,$(CXX_$*),$(patsubst lib%,%,$(basename $(basename $(CXX_$*)))))
