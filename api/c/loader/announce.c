/* Tells Weft of each library that is loaded, where Weft's own library is not in the global scope, as under Python.
 *
 * Weft loads this file into that scope in its place, which keeps MPI's names out of it. src/accelerator.rs has the rest. */

void (*weft_library_loaded)(void);

void __gmon_start__(void) {
    if (weft_library_loaded) weft_library_loaded();
}
