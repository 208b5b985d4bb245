/* What the provider's tests share. They reach it only through libfabric, as a program would. */
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Each test runs in a process of its own. */
#define TEST(name) \
    static void name(void); \
    __attribute__((constructor)) static void add_##name(void) { add_test(#name, name); } \
    static void name(void)
void add_test(const char *name, void (*run)(void));

#define EQ(found, wanted) expect_equal((long long)(found), (long long)(wanted), #found, __FILE__, __LINE__)
#define CHECK(condition) EQ(!!(condition), 1)
#define OK(call) EQ(call, 0)
/* For the calls that may ask to be repeated. */
#define RETRY(call) \
    do { \
        ssize_t returned; \
        while ((returned = (call)) == -FI_EAGAIN) drive(); \
        expect_equal(returned, 0, #call, __FILE__, __LINE__); \
    } while (0)
void expect_equal(long long found, long long wanted, const char *what, const char *file, int line);

#define ID(number) ((void *)(uintptr_t)(number))
#define ANY FI_ADDR_UNSPEC
#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)
enum { NAME_SIZE = 64, INJECT_LIMIT = 2048, LARGE = 300000 };

/* An endpoint with a domain of its own. Its one counter counts everything. */
struct node {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_cntr *counter;
    struct fid_ep *ep;
    char name[NAME_SIZE];
};

/* Zeros give every capability, thread safety, virtual addresses and tagged entries. */
struct options {
    uint64_t without_caps, bind_flags, tx_flags;
    enum fi_threading threading;
    enum fi_cq_format format;
    enum fi_av_type av_type;
    enum fi_wait_obj wait;
    /* To listen at. */
    const char *port;
    bool offsets, unbound;
};

/* The error entry of interface 1.20 and later, whichever headers are installed. */
struct failure {
    struct fi_cq_err_entry entry;
    fi_addr_t room_for_source;
};

struct fi_info *hints_for(uint64_t caps);
#define OPEN(...) open_node((struct options){.unbound = false, __VA_ARGS__})
struct node *open_node(struct options options);
void close_node(struct node *node);
fi_addr_t insert(struct node *at, const void *name);
/* Opens two nodes. Each is address 0 to the other. */
#define PAIR(a, b, ...) \
    struct node *a = OPEN(__VA_ARGS__), *b = OPEN(__VA_ARGS__); \
    EQ(insert(a, b->name), 0); \
    EQ(insert(b, a->name), 0)

/* Polls every node once, and takes no entry. */
void drive(void);
/* The next entry must be a success, or an error with this number, of the operation `id`. */
#define NEXT(node, id) next_entry(node, ID(id), __FILE__, __LINE__)
#define FAILED(node, id, code) next_failure(node, ID(id), code, __FILE__, __LINE__)
/* Polls for a while, in which no entry may come. */
#define QUIET(node) EQ(read_for_a_while(node), -FI_EAGAIN)
struct fi_cq_tagged_entry next_entry(struct node *node, void *context, const char *file, int line);
struct fi_cq_err_entry next_failure(struct node *node, void *context, int code, const char *file, int line);
ssize_t read_for_a_while(struct node *node);

/* `len` bytes that differ for each `id`, and a check for them. Neither is ever freed. */
char *pattern(int id, size_t len);
bool is_pattern(const void *bytes, int id, size_t len);
char *zeros(size_t len);
struct fid_mr *expose(struct node *node, void *start, size_t len, uint64_t access);
ssize_t send_with(struct node *from, uint64_t tag, void *bytes, size_t len, int id, uint64_t flags);
ssize_t receive_with(struct node *at, fi_addr_t from, uint64_t tag, void *bytes, size_t len, int id, uint64_t flags);

/* Another process, with one node that polls for ever and one region. Start it before any node. */
struct stranger {
    pid_t pid;
    char name[NAME_SIZE];
    uint64_t address, key;
};
struct stranger start_stranger(void);
/* Returns once the signal has taken effect. */
void signal_stranger(const struct stranger *stranger, int signal);

/* How often this thread has called the allocator. */
extern __thread long allocations;
/* If set, the next `malloc` of this thread calls it, once. */
extern __thread void (*in_malloc)(void);
