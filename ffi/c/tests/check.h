// What the C tests share: assertions, a pair of connected endpoints, and a runner.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <verbline.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

#define CHECK(condition)                                                                   \
    do {                                                                                   \
        if (!(condition)) {                                                                \
            fprintf(stderr, "%s:%d: not so: %s\nlast error: %s\n", __FILE__, __LINE__,     \
                    #condition, verbline_error_text());                                    \
            exit(1);                                                                       \
        }                                                                                  \
    } while (0)

#define OK(call) CHECK((call) == VERBLINE_OK)

// The text of an earlier failure is replaced first, so that it cannot pass for this one's.
#define FAILS(call, code, phrase)                                                          \
    do {                                                                                   \
        verbline_add_peer(a, "", &(verbline_peer){0});                                     \
        CHECK((call) == VERBLINE_ERROR_##code);                                            \
        CHECK(strstr(verbline_error_text(), phrase));                                      \
    } while (0)

// Each test has two new endpoints. It may close one, and then sets it to null.
static verbline_endpoint *a, *b;
static verbline_peer a_to_b, b_to_a;

static inline verbline_peer introduce(verbline_endpoint *from, verbline_endpoint *to) {
    char address[1024];
    size_t size = sizeof address;
    verbline_peer self, peer;
    OK(verbline_self(to, &self));
    OK(verbline_address(to, self, address, &size));
    OK(verbline_add_peer(from, address, &peer));
    return peer;
}

// The next completion of `a` or `b`, while the other moves data too.
static inline verbline_completion next(verbline_endpoint *endpoint) {
    verbline_endpoint *other = endpoint == a ? b : a;
    verbline_completion done;
    for (;;) {
        if (other) OK(verbline_poll(other, NULL, 0, 0));
        int count = verbline_poll(endpoint, &done, 1, 1);
        CHECK(count == 0 || count == 1);
        if (count == 1) return done;
    }
}

static inline uint64_t counter(verbline_endpoint *endpoint, const char *name) {
    uint64_t value;
    OK(verbline_counter(endpoint, name, &value));
    return value;
}

#define TEST(name) {#name, name}

struct test {
    const char *name;
    void (*run)(void);
};

static inline void run_tests(const struct test *tests, size_t count) {
    for (size_t i = 0; i < count; i++) {
        printf("test %s\n", tests[i].name);
        fflush(stdout);
        OK(verbline_open(NULL, &a));
        OK(verbline_open(NULL, &b));
        a_to_b = introduce(a, b);
        b_to_a = introduce(b, a);
        tests[i].run();
        if (a) OK(verbline_close(a));
        if (b) OK(verbline_close(b));
    }
    printf("test result: ok. %zu passed\n", count);
}
