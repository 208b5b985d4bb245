/* Closing, and peers that close, die or were never there. */
#include "harness.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

TEST(closing_delivers_what_was_sent) {
    enum { COUNT = 200 };
    PAIR(a, b);
    RETRY(fi_tinject(a->ep, pattern(0, 1000), 1000, 0, 1));
    for (int id = 1; id < COUNT; id++) OK(send_with(a, 1, pattern(id, 1000), 1000, id, FI_INJECT));
    close_node(a);
    for (int id = 0; id < COUNT; id++) {
        OK(receive_with(b, 0, 1, zeros(1000), 1000, 1, 0));
        CHECK(is_pattern(NEXT(b, 1).buf, id, 1000));
    }
}

TEST(closing_delivers_a_write_whose_key_is_not_yet_looked_up) {
    struct stranger stranger = start_stranger();
    struct node *a = OPEN(), *b = OPEN();
    char *room = zeros(8);
    RETRY(fi_inject_write(a->ep, pattern(1, 8), 8, insert(a, stranger.name), stranger.address, stranger.key));
    close_node(a);
    OK(fi_read(b->ep, room, 8, NULL, insert(b, stranger.name), stranger.address, stranger.key, ID(1)));
    NEXT(b, 1);
    CHECK(is_pattern(room, 1, 8));
}

static void *continue_later(void *stranger) {
    /* The longer time is past the default `connect_timeout` too. */
    sleep(getenv("RDMA_TEST_LONG") ? 35 : 12);
    signal_stranger(stranger, SIGCONT);
    return NULL;
}

static void *close_now(void *node) { return close_node(node), NULL; }

/* The target is stopped for longer than closing waits for what it may drop. The nodes close side by side. */
TEST(closing_outwaits_a_stopped_target_for_what_was_injected_and_under_an_mpi_for_all) {
    struct stranger to = start_stranger();
    struct node *writer = OPEN(), *adder = OPEN(), *reader = OPEN();
    setenv("PMI_RANK", "0", 1);
    struct node *rank = OPEN();
    uint64_t values[] = {5, 6, 7}, found[3];
    pthread_t threads[3];
    signal_stranger(&to, SIGSTOP);
    OK(fi_inject_write(writer->ep, &values[0], 8, insert(writer, to.name), to.address, to.key));
    OK(fi_inject_atomic(adder->ep, &values[1], 1, insert(adder, to.name), to.address + 8, to.key, FI_UINT64, FI_SUM));
    OK(fi_write(rank->ep, &values[2], 8, NULL, insert(rank, to.name), to.address + 16, to.key, NULL));
    OK(pthread_create(&threads[0], NULL, continue_later, &to));
    OK(pthread_create(&threads[1], NULL, close_now, writer));
    OK(pthread_create(&threads[2], NULL, close_now, adder));
    close_node(rank);
    for (int thread = 0; thread < 3; thread++) OK(pthread_join(threads[thread], NULL));
    OK(fi_read(reader->ep, found, sizeof found, NULL, insert(reader, to.name), to.address, to.key, ID(1)));
    NEXT(reader, 1);
    CHECK(!memcmp(found, values, sizeof found));
}

TEST(a_close_timeout_that_is_set_applies_and_fails_the_close) {
    struct stranger to = start_stranger();
    setenv("FI_VERBLINE_CLOSE_TIMEOUT", "0.1", 1), setenv("PMI_RANK", "0", 1);
    struct node *writer = OPEN(), *sender = OPEN();
    insert(writer, to.name), insert(sender, to.name);
    OK(send_with(sender, 1, NULL, 0, 1, FI_DELIVERY_COMPLETE));
    NEXT(sender, 1);
    signal_stranger(&to, SIGSTOP);
    OK(fi_inject_write(writer->ep, pattern(1, 8), 8, 0, to.address, to.key));
    OK(send_with(sender, 1, pattern(1, LARGE), LARGE, 2, 0));
    EQ(fi_close(&writer->ep->fid), -FI_ETIMEDOUT);
    EQ(fi_close(&sender->ep->fid), -FI_ETIMEDOUT);
}

TEST(closing_ends_when_the_target_of_an_injected_write_dies) {
    struct stranger to = start_stranger();
    struct node *a = OPEN();
    insert(a, to.name);
    OK(send_with(a, 1, NULL, 0, 1, FI_DELIVERY_COMPLETE));
    NEXT(a, 1);
    signal_stranger(&to, SIGSTOP);
    OK(fi_inject_write(a->ep, pattern(1, 8), 8, 0, to.address, to.key));
    signal_stranger(&to, SIGKILL);
    close_node(a);
}

TEST(a_goodbye_fails_sends_and_leaves_receives_to_be_cancelled) {
    PAIR(a, b);
    OK(send_with(a, 1, NULL, 0, 1, FI_DELIVERY_COMPLETE));
    NEXT(a, 1);
    OK(receive_with(a, 0, 1, NULL, 0, 2, 0));
    close_node(b);
    OK(send_with(a, 1, NULL, 0, 3, 0));
    FAILED(a, 3, FI_ESHUTDOWN);
    OK(receive_with(a, 0, 1, NULL, 0, 4, FI_PEEK));
    FAILED(a, 4, FI_ENOMSG);
    QUIET(a);
    OK(receive_with(a, 0, 1, NULL, 0, 5, 0));
    for (int id = 5; id >= 2; id -= 3) {
        OK(fi_cancel(&a->ep->fid, ID(id)));
        FAILED(a, id, FI_ECANCELED);
    }
}

TEST(a_goodbye_is_remembered_of_a_peer_that_has_only_connected) {
    PAIR(a, b);
    RETRY(fi_tinject(b->ep, NULL, 0, 0, 1));
    close_node(b);
    EQ(fi_tinject(a->ep, NULL, 0, 0, 1), -FI_ESHUTDOWN);
}

/* Takes an error for each of the operations 1 to `count`, in any order. */
static void expect_failures(struct node *at, int count, int code) {
    for (int seen = 0; seen != (2 << count) - 2;) {
        struct fi_cq_tagged_entry entry;
        struct failure failure = {0};
        EQ(fi_cq_sread(at->cq, &entry, 1, NULL, -1), -FI_EAVAIL);
        EQ(fi_cq_readerr(at->cq, &failure.entry, 0), 1);
        EQ(failure.entry.err, code);
        CHECK(strstr(fi_cq_strerror(at->cq, code, failure.entry.err_data, NULL, 0), "peer "));
        int bit = 1 << (uintptr_t)failure.entry.op_context;
        CHECK(!(seen & bit));
        seen |= bit;
    }
}

static void post_one_of_each(struct node *a, const struct stranger *to) {
    static uint64_t one = 1;
    OK(receive_with(a, 0, 1, zeros(8), 8, 1, 0));
    OK(send_with(a, 1, pattern(1, LARGE), LARGE, 2, 0));
    OK(send_with(a, 1, NULL, 0, 3, FI_DELIVERY_COMPLETE));
    OK(fi_read(a->ep, zeros(8), 8, NULL, 0, to->address, to->key + 1, ID(4)));
    OK(fi_write(a->ep, pattern(1, 8), 8, NULL, 0, to->address, to->key, ID(5)));
    OK(fi_atomic(a->ep, &one, 1, NULL, 0, to->address, to->key, FI_UINT64, FI_SUM, ID(6)));
    OK(fi_atomic(a->ep, &one, 1, NULL, 0, to->address, to->key, FI_UINT64, FI_SUM, ID(7)));
}

static ssize_t inject_until_refused(struct node *a) {
    ssize_t returned;
    while ((returned = fi_tinject(a->ep, NULL, 0, 0, 1)) == 0 || returned == -FI_EAGAIN) drive();
    return returned;
}

TEST(a_killed_peer_fails_all_that_names_it_and_nothing_else) {
    struct stranger stranger = start_stranger();
    struct node *a = OPEN(), *b = OPEN();
    insert(a, stranger.name), insert(b, a->name);
    OK(fi_write(a->ep, pattern(1, 8), 8, NULL, 0, stranger.address, stranger.key, ID(1)));
    NEXT(a, 1);
    OK(receive_with(a, ANY, 1, NULL, 0, 20, 0));
    signal_stranger(&stranger, SIGSTOP);
    post_one_of_each(a, &stranger);
    signal_stranger(&stranger, SIGKILL);
    EQ(inject_until_refused(a), -FI_ECONNRESET);
    expect_failures(a, 7, FI_ECONNRESET);
    post_one_of_each(a, &stranger);
    OK(receive_with(a, 0, 1, NULL, 0, 8, FI_PEEK));
    expect_failures(a, 8, FI_ECONNRESET);
    RETRY(fi_tinject(b->ep, NULL, 0, 0, 1));
    NEXT(a, 20);
    close_node(a);
}

TEST(a_peer_that_is_gone_before_the_first_send_fails_it_in_time) {
    setenv("VERBLINE_CONNECT_TIMEOUT", "500ms", 1);
    struct stranger stranger = start_stranger();
    signal_stranger(&stranger, SIGKILL);
    struct node *a = OPEN();
    insert(a, stranger.name);
    post_one_of_each(a, &stranger);
    /* Whether it counts as refusing or as silent depends on how far the last attempt got. */
    ssize_t refusal = inject_until_refused(a);
    CHECK(refusal == -FI_ECONNREFUSED || refusal == -FI_EHOSTUNREACH);
    expect_failures(a, 7, -refusal);
}

enum { ENDPOINTS = 4 };

/* Each endpoint sends to each of the other process's. `seed` decides how far that gets before they
 * close, and in which order they do. */
static void talk_and_close(int line, unsigned seed) {
    struct node *nodes[ENDPOINTS];
    char name[NAME_SIZE];
    for (int i = 0; i < ENDPOINTS; i++) EQ(write(line, (nodes[i] = OPEN())->name, NAME_SIZE), NAME_SIZE);
    for (int to = 0; to < ENDPOINTS; to++) {
        EQ(recv(line, name, NAME_SIZE, MSG_WAITALL), NAME_SIZE);
        for (int i = 0; i < ENDPOINTS; i++) {
            OK(fi_trecv(nodes[i]->ep, NULL, 0, NULL, ANY, 1, 0, NULL));
            OK(fi_tsend(nodes[i]->ep, NULL, 0, NULL, insert(nodes[i], name), 1, NULL));
        }
    }
    for (int i = 0; i < ENDPOINTS; i++) {
        uint64_t wanted = rand_r(&seed) % 2 * ENDPOINTS;
        while (fi_cntr_read(nodes[i]->counter) + fi_cntr_readerr(nodes[i]->counter) < wanted) drive();
    }
    for (int left = ENDPOINTS; left > 0; left--) {
        int next = rand_r(&seed) % left;
        close_node(nodes[next]);
        nodes[next] = nodes[left - 1];
    }
}

/* The processes end by `exit`, which unloads the provider. */
TEST(two_processes_close_four_endpoints_each_in_any_order) {
    setenv("VERBLINE_CONNECT_TIMEOUT", "500ms", 1);
    for (int round = 0; round < 3; round++) {
        int ends[2], status;
        OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
        for (int side = 0; side < 2; side++) {
            if (fork() != 0) continue;
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            fprintf(stderr, "seed %d\n", getpid());
            talk_and_close(ends[side], getpid());
            exit(0);
        }
        for (int side = 0; side < 2; side++) CHECK(wait(&status) > 0 && status == 0);
    }
}
