/* Runs each test in a process of its own: all of them, or those whose name has the argument in it. */
#include "harness.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { MAX_TESTS = 128, MAX_NODES = 8, PATIENCE_SECONDS = 60 };

static struct {
    const char *name;
    void (*run)(void);
} tests[MAX_TESTS];
static int test_count;
static struct node *nodes[MAX_NODES];

__thread long allocations;
__thread void (*in_malloc)(void);
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return allocations++, __libc_realloc(old, size); }

void *malloc(size_t size) {
    void (*hook)(void) = in_malloc;
    in_malloc = NULL;
    if (hook) hook();
    return allocations++, __libc_malloc(size);
}

void expect_equal(long long found, long long wanted, const char *what, const char *file, int line) {
    if (found == wanted) return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, what, found, wanted);
    _exit(1);
}

void add_test(const char *name, void (*run)(void)) {
    CHECK(test_count < MAX_TESTS);
    tests[test_count].name = name;
    tests[test_count++].run = run;
}

struct fi_info *hints_for(uint64_t caps) {
    struct fi_info *hints = fi_allocinfo();
    hints->caps = caps;
    hints->fabric_attr->prov_name = strdup("verbline");
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    return hints;
}

struct node *open_node(struct options options) {
    uint64_t all = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE;
    struct node *node = calloc(1, sizeof *node);
    struct fi_info *hints = hints_for(all & ~options.without_caps);
    hints->domain_attr->threading = options.threading;
    hints->tx_attr->op_flags = options.tx_flags;
    if (options.offsets) hints->domain_attr->mr_mode &= ~FI_MR_VIRT_ADDR;
    OK(fi_getinfo(fi_version(), NULL, options.port, options.port ? FI_SOURCE : 0, hints, &node->info));
    fi_freeinfo(hints);

    struct fi_av_attr av = {.type = options.av_type};
    struct fi_cq_attr cq = {.format = options.format ?: FI_CQ_FORMAT_TAGGED, .wait_obj = options.wait ?: FI_WAIT_UNSPEC};
    struct fi_cntr_attr counter = {.wait_obj = cq.wait_obj};
    OK(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
    OK(fi_domain(node->fabric, node->info, &node->domain, NULL));
    OK(fi_av_open(node->domain, &av, &node->av, NULL));
    OK(fi_cq_open(node->domain, &cq, &node->cq, NULL));
    OK(fi_cntr_open(node->domain, &counter, &node->counter, NULL));
    OK(fi_endpoint(node->domain, node->info, &node->ep, NULL));
    size_t len = NAME_SIZE;
    OK(fi_getname(&node->ep->fid, node->name, &len));
    if (!options.unbound) {
        OK(fi_ep_bind(node->ep, &node->av->fid, 0));
        OK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV | options.bind_flags));
        OK(fi_ep_bind(node->ep, &node->counter->fid, FI_SEND | FI_RECV | FI_READ | FI_WRITE));
        OK(fi_enable(node->ep));
    }
    int place = 0;
    while (nodes[place]) CHECK(++place < MAX_NODES);
    return nodes[place] = node;
}

void close_node(struct node *node) {
    for (int place = 0; place < MAX_NODES; place++)
        if (nodes[place] == node) nodes[place] = NULL;
    OK(fi_close(&node->ep->fid));
    OK(fi_close(&node->counter->fid));
    OK(fi_close(&node->cq->fid));
    OK(fi_close(&node->av->fid));
    OK(fi_close(&node->domain->fid));
    OK(fi_close(&node->fabric->fid));
    fi_freeinfo(node->info);
    free(node);
}

fi_addr_t insert(struct node *at, const void *name) {
    fi_addr_t address;
    EQ(fi_av_insert(at->av, name, 1, &address, 0, NULL), 1);
    return address;
}

void drive(void) {
    for (int place = 0; place < MAX_NODES; place++)
        if (nodes[place]) fi_cq_read(nodes[place]->cq, NULL, 0);
}

static ssize_t await_entry(struct node *node, struct fi_cq_tagged_entry *entry) {
    ssize_t count;
    while ((count = fi_cq_read(node->cq, entry, 1)) == -FI_EAGAIN) drive();
    return count;
}

struct fi_cq_tagged_entry next_entry(struct node *node, void *context, const char *file, int line) {
    struct fi_cq_tagged_entry entry;
    memset(&entry, 0xff, sizeof entry);
    expect_equal(await_entry(node, &entry), 1, "what fi_cq_read returns", file, line);
    expect_equal((intptr_t)entry.op_context, (intptr_t)context, "the entry's context", file, line);
    return entry;
}

struct fi_cq_err_entry next_failure(struct node *node, void *context, int code, const char *file, int line) {
    struct fi_cq_tagged_entry entry;
    struct failure failure = {0};
    expect_equal(await_entry(node, &entry), -FI_EAVAIL, "what fi_cq_read returns", file, line);
    expect_equal(fi_cq_readerr(node->cq, &failure.entry, 0), 1, "what fi_cq_readerr returns", file, line);
    expect_equal((intptr_t)failure.entry.op_context, (intptr_t)context, "the error's context", file, line);
    expect_equal(failure.entry.err, code, "the error", file, line);
    return failure.entry;
}

ssize_t read_for_a_while(struct node *node) {
    for (int round = 0; round < 30; round++) {
        drive();
        usleep(1000);
    }
    return fi_cq_read(node->cq, NULL, 0);
}

static char byte_of(int id, size_t place) { return (char)(id * 37 + place + place / 251 + 1); }

char *zeros(size_t len) { return memset(malloc(len + 1), 0, len + 1); }

char *pattern(int id, size_t len) {
    char *bytes = zeros(len);
    for (size_t place = 0; place < len; place++) bytes[place] = byte_of(id, place);
    return bytes;
}

bool is_pattern(const void *bytes, int id, size_t len) {
    for (size_t place = 0; place < len; place++)
        if (((const char *)bytes)[place] != byte_of(id, place)) return false;
    return true;
}

struct fid_mr *expose(struct node *node, void *start, size_t len, uint64_t access) {
    struct fid_mr *mr;
    OK(fi_mr_reg(node->domain, start, len, access, 0, 0, 0, &mr, NULL));
    return mr;
}

ssize_t send_with(struct node *from, uint64_t tag, void *bytes, size_t len, int id, uint64_t flags) {
    struct iovec iov = {bytes, len};
    struct fi_msg_tagged msg = {.msg_iov = &iov, .iov_count = 1, .tag = tag, .context = ID(id), .data = 99};
    return fi_tsendmsg(from->ep, &msg, flags);
}

ssize_t receive_with(struct node *at, fi_addr_t from, uint64_t tag, void *bytes, size_t len, int id, uint64_t flags) {
    struct iovec iov = {bytes, len};
    struct fi_msg_tagged msg = {.msg_iov = &iov, .iov_count = 1, .addr = from, .tag = tag, .context = ID(id)};
    return fi_trecvmsg(at->ep, &msg, flags);
}

struct stranger start_stranger(void) {
    struct stranger stranger = {0};
    int ends[2];
    OK(pipe(ends));
    if (fork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        struct node *node = OPEN();
        char *memory = zeros(LARGE);
        stranger = (struct stranger){getpid(), {0}, (uintptr_t)memory, fi_mr_key(expose(node, memory, LARGE, REMOTE))};
        memcpy(stranger.name, node->name, NAME_SIZE);
        EQ(write(ends[1], &stranger, sizeof stranger), sizeof stranger);
        for (struct fi_cq_tagged_entry entry;;) fi_cq_sread(node->cq, &entry, 1, NULL, -1);
    }
    close(ends[1]);
    EQ(read(ends[0], &stranger, sizeof stranger), sizeof stranger);
    return stranger;
}

void signal_stranger(const struct stranger *stranger, int signal) {
    OK(kill(stranger->pid, signal));
    EQ(waitpid(stranger->pid, NULL, WUNTRACED | WCONTINUED), stranger->pid);
}

/* What a test writes to standard error is shown only if it fails, since many provoke warnings. */
static bool passes(void (*run)(void)) {
    FILE *log = fdopen(memfd_create("log", 0), "w+");
    int status;
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        dup2(fileno(log), STDERR_FILENO);
        alarm(PATIENCE_SECONDS);
        run();
        _exit(0);
    }
    EQ(waitpid(child, &status, 0), child);
    puts(status == 0 ? "ok" : WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "FAILED");
    rewind(log);
    for (int byte; status != 0 && (byte = getc(log)) != EOF;) putchar(byte);
    fclose(log);
    return status == 0;
}

int main(int count, char **arguments) {
    int passed = 0, failed = 0;
    /* Stock providers take long to start, and some replace the allocator. */
    setenv("FI_PROVIDER", "verbline", 1);
    printf("libfabric %d.%d\n", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
    for (int test = 0; test < test_count; test++) {
        if (count > 1 && !strstr(tests[test].name, arguments[1])) continue;
        printf("test %s ... ", tests[test].name);
        passes(tests[test].run) ? passed++ : failed++;
    }
    printf("test result: %s. %d passed; %d failed\n", failed ? "FAILED" : "ok", passed, failed);
    return failed > 0;
}
