#include "convert.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *allocate(ptrdiff_t count, size_t size) {
    void *memory = calloc(count > 0 ? count : 1, size);
    if (!memory) {
        fprintf(stderr, "weft: no memory to convert the %td elements of a Fortran argument\n", count);
        PMPI_Abort(MPI_COMM_WORLD, MPI_ERR_NO_MEM);
    }
    return memory;
}

void free_pointee(void *pointer) { free(*(void **)pointer); }

char *string_in(const char *text, size_t length, bool keep_leading_blanks) {
    while (length && text[length - 1] == ' ') length--;
    while (length && *text == ' ' && !keep_leading_blanks) text++, length--;
    return memcpy(allocate(length + 1, 1), text, length);
}

void string_out(char *text, size_t length, const char *c_text) {
    memcpy(memset(text, ' ', length), c_text, strnlen(c_text, length));
}

void count_from_one(int *indices, int count, int error) {
    if (error != MPI_SUCCESS && error != MPI_ERR_IN_STATUS && count != 1) return;
    for (int i = 0; i < count; i++) indices[i] += indices[i] != MPI_UNDEFINED;
}

int peers(int comm) {
    int is_inter = 0, size = 0;
    if (PMPI_Comm_test_inter(TO_C(MPI_Comm, comm), &is_inter) != MPI_SUCCESS) return 0;
    (is_inter ? PMPI_Comm_remote_size : PMPI_Comm_size)(TO_C(MPI_Comm, comm), &size);
    return size;
}

int degree(int handle, bool outgoing) {
    MPI_Comm comm = TO_C(MPI_Comm, handle);
    int topology = MPI_UNDEFINED, in = 0, out = 0, other;
    PMPI_Topo_test(comm, &topology);
    if (topology == MPI_CART) {
        PMPI_Cartdim_get(comm, &in);
        return 2 * in;
    }
    if (topology == MPI_GRAPH) {
        PMPI_Comm_rank(comm, &other);
        PMPI_Graph_neighbors_count(comm, other, &in);
        return in;
    }
    if (topology == MPI_DIST_GRAPH) PMPI_Dist_graph_neighbors_count(comm, &in, &out, &other);
    return outgoing ? out : in;
}
