/* Conditions, and the classes and messages of errors, for programs that are built on check.h. */
#pragma once
#include "check.h"

#define require(...) expect_at(__LINE__, #__VA_ARGS__, (__VA_ARGS__), true)

static inline void return_errors(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
}

static inline int class_of(int code) {
    int class;
    expect(MPI_Error_class(code, &class), MPI_SUCCESS);
    return class;
}

/* Whether an error's message holds `phrase`. If not, the message is printed. */
static inline bool says(int code, const char *phrase) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, text, &length);
    expect(length, strlen(text));
    if (!strstr(text, phrase)) fprintf(stderr, "the message is: %s\n", text);
    return strstr(text, phrase);
}
